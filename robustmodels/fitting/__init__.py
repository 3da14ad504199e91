"""The order of the work: search, calibrate, infer and review, on ever more rows."""
