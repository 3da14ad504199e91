"""From the search's bulk to the reported fit, by a second run of the same driver."""
