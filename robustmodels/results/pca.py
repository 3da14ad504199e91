"""The results of `PCA`."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from robustmodels.arrays import Array
from robustmodels.backends.matrix import DataMatrix
from robustmodels.core.outlyingness import CUTOFF_TAIL
from robustmodels.data import MatrixEncoder
from robustmodels.results.base import labelled
from robustmodels.results.multivariate import PRINTED_ACROSS, MultivariateResults, shortened
from robustmodels.results.plots.diagnostics import outlier_map
from robustmodels.results.plots.drawing import axes
from robustmodels.results.text.summary import Table


class PCAResults(MultivariateResults):
    """Robust principal components.

    `distances` are the `orthogonal_distances`. The ``kind`` of each of the `outliers` is "good
    leverage" if it is far only within the subspace, "orthogonal" if it is far only from it, and
    "bad leverage" if both.
    """

    _title = "Robust Principal Components"
    _subject = "the principal components"

    @cached_property
    def components(self) -> Any:
        """The (k, p) components, by falling variance, each with its largest entry positive."""
        return self._labelled(self.fit_.params[1:].copy(), self._axes, self.problem.labels.columns)

    @cached_property
    def explained_variance(self) -> Any:
        """The clean rows' variance along each component; uncentred, their mean square."""
        return self._labelled(self.fit_.shape.variances[: len(self._axes)].copy(), self._axes)

    @cached_property
    def explained_variance_ratio(self) -> Any:
        """Each component's share of the clean rows' total variance."""
        return self.explained_variance / (self.fit_.shape.variances.sum() or 1.0)

    @cached_property
    def scores(self) -> Any:
        """The (n, k) coordinates of the fitted rows on the components."""
        self._require_unchanged()
        return self._by_row(self._scores(self.problem.matrix), self._axes)

    @property
    def orthogonal_distances(self) -> Any:
        """Each row's Euclidean distance from the subspace."""
        return self.distances

    @cached_property
    def score_distances(self) -> Any:
        """Each row's Mahalanobis distance from the centre, within the subspace."""
        return self._by_row(self._measured[1].copy(), "score distance")

    @property
    def score_cutoff(self) -> float:
        """The score distance that one clean row in a thousand exceeds."""
        return float(self.fit_.shape.cutoffs(CUTOFF_TAIL)[1])

    def plot_distances(self, ax: Any = None) -> Any:
        """Plot orthogonal against score distances, on `ax` if given; return the figure."""
        ax = axes(ax, "Outlier map", "score distance", "orthogonal distance")
        return outlier_map(self, ax, self.score_distances, self.score_cutoff)

    _panels = (plot_distances,)

    def score_distances_of(self, data: Any) -> Any:
        """Return the score distances of new rows; see `distances_of`."""
        measure = self.fit_.shape.distances
        return self._for_new_rows(data, lambda matrix: measure(matrix)[1], "score distance")

    def transform(self, data: Any) -> Any:
        """Return the (m, k) coordinates of rows on the components; see `distances_of`."""
        return self._for_new_rows(data, self._scores, self._axes)

    def inverse_transform(self, scores: Any) -> Any:
        """Return the (m, p) points of the subspace that have these (m, k) coordinates."""
        labels, params = self.problem.labels, self.fit_.params
        scores, index = MatrixEncoder(self._axes, labels.pandas).exog(scores)
        return labelled(params[0] + scores @ params[1:], index, labels.columns)

    @property
    def _axes(self) -> list[str]:
        return [f"PC{j + 1}" for j in range(self.problem.n_components)]

    def _scores(self, matrix: DataMatrix) -> Array:
        return matrix.project(self.fit_.params[0], self.fit_.params[1:])[0].T

    def _severity(self, rows: Array) -> Array:
        return (self._measured[:, rows].T / self.fit_.shape.cutoffs(CUTOFF_TAIL)).max(axis=1)

    def _describe(self, rows: Array) -> dict[str, Any]:
        # The tests, unlike the distances, allow for the subspace's error far from its centre.
        matrix = DataMatrix(self._values(rows), self.problem.matrix.anchor)
        with np.errstate(all="ignore"):
            tests = self.fit_.shape.tests(matrix, self.fit_.weights[rows])
            outside, inside = (test.normal_scores() for test in tests)
        # A row can be down-weighted short of both cut-offs, and then the nearer one names it.
        cutoff = -ndtri(CUTOFF_TAIL)
        off, extreme = outside > inside.clip(1, cutoff), inside > cutoff
        return {
            "score distance": self._measured[1, rows],
            "orthogonal distance": self._measured[0, rows],
            "weight": self.fit_.weights[rows],
            "kind": np.where(off, np.where(extreme, "bad leverage", "orthogonal"), "good leverage"),
        }

    def _facts(self) -> dict[str, str]:
        centred = "yes" if self.problem.center else "no"
        return {"No. Components": str(len(self._axes)), "Centred": centred} | super()._facts()

    def _tables(self) -> list[Table]:
        shares = np.asarray(self.explained_variance_ratio)
        columns = {"variance": np.asarray(self.explained_variance), "share": shares}
        variances = pd.DataFrame(columns | {"cumulative": shares.cumsum()}, self._axes)
        loadings = pd.DataFrame(
            self.fit_.params.T, self.problem.labels.columns, ["location", *self._axes]
        ).iloc[:, :PRINTED_ACROSS]
        return [
            Table(variances, formats=dict.fromkeys(["share", "cumulative"], ".3f")),
            shortened(Table(loadings, "Loadings", dict.fromkeys(self._axes, ".3f")), "components"),
        ]

    def _notes(self) -> list[str]:
        notes, shape = super()._notes(), self.fit_.shape
        rank = int(np.sum(shape.variances > shape.floor))
        if rank < len(self._axes):
            notes.append(
                f"The rows that are kept have rank {rank}, so the later components are arbitrary."
            )
        elif rank == len(self._axes) < len(self.problem.labels.columns):
            notes.append(f"The rows that are kept lie exactly in this subspace of rank {rank}.")
        return notes
