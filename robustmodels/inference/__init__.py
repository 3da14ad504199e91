"""Standard errors, tests and intervals on plain arrays, and what the data cannot determine."""
