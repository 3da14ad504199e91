"""What the results of location, covariance and principal components have in common."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.matrix import DataMatrix
from robustmodels.core.outlyingness import CUTOFF_TAIL
from robustmodels.data import MatrixEncoder
from robustmodels.fitting.settings import Settings
from robustmodels.results.base import RobustResults, labelled
from robustmodels.results.plots.diagnostics import outlier_map
from robustmodels.results.plots.drawing import axes
from robustmodels.results.text.summary import Table
from robustmodels.threads import row_threads

# A summary is meant to be read, so it shows this many of the data's columns.
PRINTED_COLUMNS = 20
# A wider matrix does not fit across a summary.
PRINTED_ACROSS = 6


class MultivariateResults(RobustResults):
    """A fit to rows with no response, which measures and weighs them and new ones."""

    _overwritten = "the data has been changed since the fit; fit again, or pass a copy"

    def __init__(self, problem: Any, fit: Any, settings: Settings) -> None:
        super().__init__(problem, fit, settings)
        # Taken now, since the user may overwrite the data.
        self._measured, self._rejected = self._measure_data(), self.problem.data[~self.fit_.kept]

    @cached_property
    def location(self) -> Any:
        """The estimated centre, of shape (p,)."""
        centre = np.atleast_2d(self.fit_.params)[0].copy()
        return self._labelled(centre, self.problem.labels.columns, "location")

    @cached_property
    def distances(self) -> Any:
        """Each row's distance from the fit, not squared. The class says which distance."""
        return self._by_row(self._measured[0].copy(), "distance")

    @property
    def cutoff(self) -> float:
        """The distance that one clean row in a thousand exceeds."""
        return float(self.fit_.shape.cutoffs(CUTOFF_TAIL)[0])

    def plot_distances(self, ax: Any = None) -> Any:
        """Plot robust against classical distances, on `ax` if given; return the figure."""
        names = "Robust against classical distance", "classical distance", "robust distance"
        classical = self.classical
        return outlier_map(self, axes(ax, *names), classical.distances, classical.cutoff)

    _panels: Any = (plot_distances,)

    def distances_of(self, data: Any) -> Any:
        """Measure new rows as `distances` does the fitted ones.

        Parameters
        ----------
        data : array_like or DataFrame of shape (m, p)
            Columns are matched by name if both tables have names.

        Returns
        -------
        ndarray or Series of shape (m,)
            NaN where a row has a missing value.
        """
        measure = self.fit_.shape.distances
        return self._for_new_rows(data, lambda matrix: measure(matrix)[0], "distance")

    def weights_of(self, data: Any) -> Any:
        """Return the probability that each new row is clean; under one half marks an outlier.

        A new row is judged as a fitted one is, by the fit to the other rows. `data` and the
        result are as for `distances_of`.
        """
        if not self.fit_.calibrated:
            raise ValueError(
                "only a calibrated fit, with eps above 0, can weigh new rows; use distances_of"
            )
        return self._for_new_rows(data, self.fit_.calibration.weigh, "weight")

    def _measure_data(self) -> Array:
        with np.errstate(all="ignore"), row_threads():
            return self.fit_.shape.distances(self.problem.as_judged(self.problem.matrix))

    def _is_unchanged(self) -> bool:
        return np.allclose(self._measure_data(), self._measured)

    def _for_new_rows(self, data: Any, compute: Callable[[DataMatrix], Array], names: Any) -> Any:
        """Apply `compute` to new rows. A list of `names` heads a table, and one name a Series."""
        rows, index = MatrixEncoder.of(self.problem.labels).exog(data)
        with np.errstate(all="ignore"):
            values = compute(self.problem.as_judged(DataMatrix(rows, self.problem.matrix.anchor)))
        values[np.isnan(rows).any(axis=1)] = np.nan
        return labelled(values, index, names)

    def _facts(self) -> dict[str, str]:
        return {"No. Columns": str(len(self.problem.labels.columns))} | super()._facts()

    def _severity(self, rows: Array) -> Array:
        return self._measured[0, rows]

    def _values(self, rows: Array) -> Array:
        """Return some of the down-weighted rows, as they were when fitted."""
        return self._rejected[np.cumsum(~self.fit_.kept)[rows] - 1]

    def _describe(self, rows: Array) -> dict[str, Any]:
        values = self._values(rows)
        worst = np.abs(self.problem.columns.standardise(values)).argmax(axis=1)
        return {
            "distance": self._measured[0, rows],
            "weight": self.fit_.weights[rows],
            "most extreme in": np.array(self.problem.labels.columns)[worst],
            "value": values[np.arange(len(rows)), worst],
        }


def shortened(table: Table, attribute: str) -> Table:
    """Cut a table with one row per column of the data down to what a summary should print."""
    rest = len(table.frame) - PRINTED_COLUMNS
    footer = f"... and {rest} more columns; all are in `{attribute}`." if rest > 0 else ""
    return Table(table.frame.head(PRINTED_COLUMNS), table.title, table.formats, footer)
