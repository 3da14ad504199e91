"""Results of `Covariance` and `PCA`, and the registration of these and of `Location`."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from robustmodels.arrays import Array
from robustmodels.backends.cloud import Cloud
from robustmodels.problems.covariance import Covariance
from robustmodels.problems.location import Location
from robustmodels.problems.pca import PCA
from robustmodels.reading import MatrixEncoder
from robustmodels.remoteness import FAR_TAIL
from robustmodels.results import distance_plots
from robustmodels.results.base import results_for
from robustmodels.results.cloud import CloudResults, shortened
from robustmodels.results.location import LocationResults
from robustmodels.results.summary import Table

# A wider matrix does not fit across a summary.
PRINTED_ACROSS = 6


class CovarianceResults(CloudResults):
    """A robust mean and covariance.

    `distances` are Mahalanobis distances. If the covariance is singular they are taken within its
    plane, and a row off the plane has a vast one.
    """

    _title = "Robust Covariance Results"

    @cached_property
    def covariance(self) -> Any:
        """The estimated covariance, of shape (p, p)."""
        names = self.problem.labels.columns
        return self._as_table(self.fit_.params[1:].copy(), names, names)

    @cached_property
    def correlation(self) -> Any:
        """The estimated correlations; NaN for a constant column."""
        names, deviations = self.problem.labels.columns, self._deviations
        deviations = np.where(deviations > 0, deviations, np.nan)
        correlation = (self.fit_.params[1:] / deviations / deviations[:, None]).clip(-1, 1)
        return self._as_table(correlation, names, names)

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


class PCAResults(CloudResults):
    """Robust principal components.

    `distances` are the `orthogonal_distances`. The ``kind`` of each of the `outliers` is "good
    leverage" if it is far only within the subspace, "orthogonal" if it is far only from it, and
    "bad leverage" if both.
    """

    _title = "Robust Principal Components"

    @cached_property
    def components(self) -> Any:
        """The (k, p) components, by falling variance, each with its largest entry positive."""
        return self._as_table(self.fit_.params[1:].copy(), self._axes, self.problem.labels.columns)

    @cached_property
    def explained_variance(self) -> Any:
        """The clean rows' variance along each component; uncentred, their mean square."""
        variances = self.fit_.shape.variances[: len(self._axes)].copy()
        return pd.Series(variances, self._axes) if self.problem.labels.pandas else variances

    @cached_property
    def explained_variance_ratio(self) -> Any:
        """Each component's share of the clean rows' total variance."""
        return self.explained_variance / (self.fit_.shape.variances.sum() or 1.0)

    @cached_property
    def scores(self) -> Any:
        """The (n, k) coordinates of the fitted rows on the components."""
        self._require_unchanged()
        return self._as_table(
            self._scores(self.problem.cloud), self.problem.labels.rows, self._axes
        )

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
        return float(self.fit_.shape.cutoffs(FAR_TAIL)[1])

    def plot_distances(self, ax: Any = None) -> Any:
        """Plot orthogonal against score distances, on `ax` if given; return the figure."""
        return self._draw(distance_plots.against_scores, ax)

    def score_distances_of(self, data: Any) -> Any:
        """Return the score distances of new rows; see `distances_of`."""
        measure = self.fit_.shape.distances
        return self._for_new_rows(data, lambda cloud: measure(cloud)[1], "score distance")

    def transform(self, data: Any) -> Any:
        """Return the (m, k) coordinates of rows on the components; see `distances_of`."""
        return self._for_new_rows(data, self._scores, self._axes)

    def inverse_transform(self, scores: Any) -> Any:
        """Return the (m, p) points of the subspace that have these (m, k) coordinates."""
        labels, params = self.problem.labels, self.fit_.params
        scores, index = MatrixEncoder(self._axes, labels.pandas).exog(scores)
        points = params[0] + scores @ params[1:]
        return points if index is None else pd.DataFrame(points, index, labels.columns)

    @property
    def _axes(self) -> list[str]:
        return [f"PC{j + 1}" for j in range(self.problem.n_components)]

    def _scores(self, cloud: Cloud) -> Array:
        return cloud.project(self.fit_.params[0], self.fit_.params[1:])[0].T

    def _severity(self, rows: Array) -> Array:
        return (self._measured[:, rows].T / self.fit_.shape.cutoffs(FAR_TAIL)).max(axis=1)

    def _describe(self, rows: Array) -> dict[str, Any]:
        # The tests, unlike the distances, allow for the subspace's error far from its centre.
        cloud = Cloud(self._values(rows), self.problem.cloud.anchor)
        with np.errstate(all="ignore"):
            tests = self.fit_.shape.tests(cloud, self.fit_.weights[rows])
            outside, inside = (test.normal_scores() for test in tests)
        # A row can be down-weighted short of both cut-offs, and then the nearer one names it.
        cutoff = -ndtri(FAR_TAIL)
        off, far = outside > inside.clip(max=cutoff), inside > cutoff
        return {
            "score distance": self._measured[1, rows],
            "orthogonal distance": self._measured[0, rows],
            "weight": self.fit_.weights[rows],
            "kind": np.where(off, np.where(far, "bad leverage", "orthogonal"), "good leverage"),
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


results_for.register(Location, LocationResults)
results_for.register(Covariance, CovarianceResults)
results_for.register(PCA, PCAResults)
