"""The ordinary results of any rows under a fit, from which each lazy collection is taken."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robustmodels.fitting.settings import Settings
from robustmodels.inference.cov_type import CovarianceRequest
from robustmodels.models.regression import Regression
from robustmodels.partitioned.judges import Judge, Judged
from robustmodels.partitioned.partitions import stacked
from robustmodels.partitioned.reading import Reader
from robustmodels.results import results_class

# A summary can list this many of the down-weighted rows.
MOST_LISTED = 100


class Tally(NamedTuple):
    """How many rows are down-weighted, and the worst of them as the user gave them."""

    outliers: int
    worst: pd.DataFrame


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
            return self._results(problem, self.judge(problem, frame))

    def values(self, frame: pd.DataFrame, getter: Callable[[Any], Any], empty: Any) -> Any:
        """Get something from a partition's results, or `empty` if it has no usable rows."""
        rows = self.reader.usable(frame) if len(frame) else frame
        return getter(self.results(rows)) if len(rows) else empty

    def tally(self, frame: pd.DataFrame, judged: Judged) -> Tally:
        """Count and rank the down-weighted rows of a partition."""
        rejected = np.flatnonzero(~replace(self.fit, weights=judged.weights).kept)
        return Tally(len(rejected), self._worst(frame.take(rejected)))

    def merge(self, parts: Sequence[Tally]) -> Tally:
        """Join the tallies of consecutive partitions."""
        worst = self._worst(stacked([part.worst for part in parts]))
        return Tally(sum(part.outliers for part in parts), worst)

    def _worst(self, frame: pd.DataFrame) -> pd.DataFrame:
        if not len(frame):
            return frame
        return frame.take(self.results(frame.reset_index(drop=True)).outliers.index[:MOST_LISTED])

    def _results(self, problem: Any, judged: Judged) -> Any:
        fit = replace(self.fit, weights=judged.weights, inestimable=np.zeros(0, bool))
        if isinstance(problem, Regression):
            fields = {name: judged.fields.get(name) for name in ("leverage", "high_leverage")}
            fit = replace(fit, eta=problem.predictor(fit.params), **fields)
        settings = replace(self.settings, covariance=CovarianceRequest())
        return results_class(problem, None)(problem, fit, settings)
