"""Calibration by flip rates, for class labels. It begins in `mislabelling`."""
