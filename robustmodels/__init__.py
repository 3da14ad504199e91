"""Robust fitting."""
