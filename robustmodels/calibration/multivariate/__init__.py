"""Calibration by distances, for rows with no response. It begins in `distances`."""
