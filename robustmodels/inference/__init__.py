"""Standard errors, and what the data cannot determine."""
