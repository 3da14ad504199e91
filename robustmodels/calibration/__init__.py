"""From the search's bulk to the reported fit, by a second run of the same driver.

A row's weight becomes the probability that it is not an error. `residuals` and `distances` turn
each row into a normal score, which `tails` weighs; `crossfit` does so with held-out residuals;
`labels` fits models of how labels go wrong. Each has a `calibrate`, which learns from some
thousands of rows, and an `extend`, which carries that over to any number.
"""
