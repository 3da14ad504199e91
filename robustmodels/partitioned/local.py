"""The ordinary results of any rows under a fit, from which each lazy collection is taken."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.fitting.settings import Settings
from robustmodels.inference.cov_type import CovarianceRequest
from robustmodels.models.regression import Regression
from robustmodels.partitioned.judges import Judge
from robustmodels.partitioned.partitions import stacked
from robustmodels.partitioned.reading import Reader
from robustmodels.results import results_class

# A summary can list this many of the down-weighted rows.
MOST_LISTED = 100


class Tally(NamedTuple):
    """How many rows are down-weighted, and the worst of them as the user gave them.

    The lower a row's key, the worse it is.
    """

    outliers: int
    worst: pd.DataFrame
    keys: Array

    @classmethod
    def of(cls, fit: Any, frame: pd.DataFrame, weights: Array, severity: Array) -> "Tally":
        """Count and rank the down-weighted rows of a partition."""
        rows = np.flatnonzero(~replace(fit, weights=weights).kept)
        keys = np.where(weights[rows] > 0, weights[rows], -severity[rows])
        worst = _lowest(keys)
        return cls(len(rows), frame.take(rows[worst]), keys[worst])

    @classmethod
    def merge(cls, parts: Sequence["Tally"]) -> "Tally":
        """Join the tallies of consecutive partitions."""
        counts, frames, keys = zip(*parts, strict=True)
        worst = _lowest(every := np.concatenate(keys))
        return cls(sum(counts), stacked(frames).take(worst), every[worst])


@dataclass(frozen=True)
class Local:
    """Reports the rows that `judge` weighs, under the parameters of `fit`."""

    reader: Reader
    judge: Judge
    fit: Any
    settings: Settings

    def results(self, frame: pd.DataFrame) -> Any:
        """Return the results of these usable rows."""
        with np.errstate(all="ignore"):
            problem = self.reader.problem(frame)
            fields = self.judge.fields(self.judge(problem, frame))
            if isinstance(problem, Regression):
                fields["eta"] = problem.predictor(self.fit.params)
            fit = replace(self.fit, inestimable=np.zeros(0, bool), **fields)
            settings = replace(self.settings, covariance=CovarianceRequest())
            return results_class(problem, None)(problem, fit, settings)

    def values(self, frame: pd.DataFrame, getter: Callable[[Any], Any], empty: Any) -> Any:
        """Get something from a partition's results, or `empty` if it has no usable rows."""
        rows = self.reader.usable(frame) if len(frame) else frame
        return getter(self.results(rows)) if len(rows) else empty


def _lowest(keys: Array) -> Array:
    # Some to spare, since the results of a table rank its rows a little differently.
    return pd.Series(keys).nsmallest(4 * MOST_LISTED).index.to_numpy()
