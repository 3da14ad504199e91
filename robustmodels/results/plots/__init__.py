"""The plots of a fit. matplotlib is optional, so it is imported only when one is drawn."""
