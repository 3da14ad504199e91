"""Fit data larger than memory, on Dask. Only this package imports it.

No statistic is defined here. The client holds a weighted sample of bounded size, and the code for
data in memory fits it. Each pass over the partitions sums the terms of that fit's equations, and
the sample's weights are adjusted until it has the same sums. Where the fit stops moving, it solves
the equations of all the rows.
"""

from robustmodels.partitioned.model import PartitionedModel

__all__ = ["PartitionedModel"]
