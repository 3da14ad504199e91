"""The outlier maps of a multivariate fit: one distance against another, with their cut-offs."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.results.plots import drawing


def against_classical(results: Any, ax: Any) -> None:
    """Draw robust against classical distances; rows at the top left were masked."""
    drawing.describe(
        ax, "Robust against classical distance", "classical distance", "robust distance"
    )
    classical = results.classical
    distances = np.array([classical.distances, results.distances])
    _map(results, ax, distances, classical.cutoff, results.cutoff)


def against_scores(results: Any, ax: Any) -> None:
    """Draw orthogonal against score distances; bad leverage is at the top right."""
    drawing.describe(ax, "Outlier map", "score distance", "orthogonal distance")
    distances = np.array([results.score_distances, results.distances])
    _map(results, ax, distances, results.score_cutoff, results.cutoff)


def _map(results: Any, ax: Any, distances: Array, across: float, up: float) -> None:
    drawing.stretch(ax, "x", distances[0], across)
    drawing.stretch(ax, "y", distances[1], up)
    drawing.guides(ax, [across], [up])
    ax.update_datalim([(0, 0), (across, up)])
    severity = np.maximum(distances[0] / across, distances[1] / up)
    labels = results.problem.labels.rows
    drawing.scatter_rows(ax, distances[0], distances[1], results.fit_.kept, labels, severity)
