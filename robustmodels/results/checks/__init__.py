"""Checks on a finished fit: its path over eps, and the summary's notes on the outliers."""
