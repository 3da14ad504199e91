"""Linear mixed models: the problem, its restricted likelihood, and the maximum of that."""
