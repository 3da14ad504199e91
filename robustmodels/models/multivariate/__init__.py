"""Models of rows with no response: a location, a covariance and principal components."""
