"""Weighted solves. Nothing here knows where its weights came from."""
