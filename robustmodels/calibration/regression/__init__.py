"""Calibration by residuals, for every response but a label. It begins in `residuals`."""
