"""From the search's bulk to the reported fit, by a second run of the same driver.

A row's weight becomes the chance that it is clean. `regression` and `multivariate` turn each row
into a normal score, which `mixture` weighs; `labels` fits accounts of how labels were flipped.
"""
