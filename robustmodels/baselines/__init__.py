"""The methods that the papers compare with. They take the same models as `RobustModel`."""

from robustmodels.baselines.clipping import huber, outlier_correction
from robustmodels.baselines.comparison import classical, compare
from robustmodels.baselines.filtering import sever
from robustmodels.baselines.results import BaselineResults

__all__ = ["BaselineResults", "classical", "compare", "huber", "outlier_correction", "sever"]
