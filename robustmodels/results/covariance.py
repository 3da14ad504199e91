"""The results of `Covariance`."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.results.multivariate import PRINTED_ACROSS, MultivariateResults, shortened
from robustmodels.results.text.summary import Table


class CovarianceResults(MultivariateResults):
    """A robust mean and covariance.

    `distances` are Mahalanobis distances. If the covariance is singular they are taken within its
    plane, and a row off the plane has a vast one.
    """

    _title = "Robust Covariance Results"
    _subject = "the mean and covariance"

    @cached_property
    def covariance(self) -> Any:
        """The estimated covariance, of shape (p, p)."""
        names = self.problem.labels.columns
        return self._labelled(self.fit_.params[1:].copy(), names, names)

    @cached_property
    def correlation(self) -> Any:
        """The estimated correlations; NaN for a constant column."""
        names, deviations = self.problem.labels.columns, self._deviations
        deviations = np.where(deviations > 0, deviations, np.nan)
        correlation = (self.fit_.params[1:] / deviations / deviations[:, None]).clip(-1, 1)
        return self._labelled(correlation, names, names)

    @cached_property
    def rank(self) -> int:
        """The dimension of the plane that the kept rows span."""
        return self.fit_.shape.whitening.rank

    @property
    def _deviations(self) -> Array:
        return np.sqrt(self.fit_.params[1:].diagonal().clip(0))

    def _facts(self) -> dict[str, str]:
        return {"Rank": str(self.rank)} | super()._facts()

    def _tables(self) -> list[Table]:
        names = self.problem.labels.columns
        margins = pd.DataFrame(
            {"location": self.fit_.params[0], "std dev": self._deviations}, names
        )
        tables = [shortened(Table(margins), "location")]
        if 1 < len(names) <= PRINTED_ACROSS:
            frame = pd.DataFrame(np.asarray(self.correlation), names, names)
            tables.append(Table(frame, "Correlations", dict.fromkeys(names, ".3f")))
        return tables

    def _notes(self) -> list[str]:
        notes, width = super()._notes(), len(self.problem.labels.columns)
        if self.rank < width:
            notes.append(
                f"The covariance has rank {self.rank} of {width}: in the rows that are kept, some "
                "columns are constant or follow exactly from the others."
            )
        return notes
