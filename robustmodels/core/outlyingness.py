"""Find the rows of high leverage, by robust distances and Stahel–Donoho outlyingness.

A search can be captured by an outlying cluster that it fits exactly, so it leaves such rows out.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtri

from robustmodels.arrays import Array, Matrix
from robustmodels.backends.design import Design, embedded
from robustmodels.backends.storage import column_blocks, dense
from robustmodels.core.fit import RobustDistance, beyond_cutoff
from robustmodels.core.problem import no_distance

# One normal row in a thousand passes the cut-off. That costs little: calibration readmits it.
CUTOFF_TAIL = 0.001
# A cluster of a tenth of the rows is missed by this many random rows once in two hundred.
DIRECTIONS = 50
# A direction is drawn to the mean of the top rows along it; these suit small and large clusters.
TOP_SHARES = np.array([0.05, 0.1, 0.15, 0.2])
DIRECTION_STEPS = 3
# The widest budget in use, so that one robust distance serves every search.
MOST_OUTLYING = 0.4
CONCENTRATION_STEPS = 3
# Concentration keeps the rows inside this quantile, which is wide enough to be stable.
CONCENTRATION_TAIL = 0.025
# The normal quantile of `CUTOFF_TAIL`.
ONE_WAY_CUTOFF = 3.09
# The best of many directions finds a few normal rows past that cut-off by chance.
LEAST_CLUSTER, LEAST_CLUSTER_SHARE = 3, 0.01
# With fewer rows than this, chance alone puts many rows past it in some direction.
ROWS_PER_COLUMN = 10
MAD_OF_NORMAL = 0.6744898


@dataclass(frozen=True)
class Ellipsoid:
    """Scores a row by its squared distance from the centre, in units of the cut-off.

    Towards a known cluster the cut-off is that of a single direction, which is much nearer.
    """

    centre: Array
    root: Array
    towards_cluster: Array | None

    def __call__(self, problem: Any) -> Array:
        scores = problem.design.squared_norms(self.root, self.centre)
        if self.towards_cluster is None:
            return scores
        along = problem.design.times(self.towards_cluster) - self.centre @ self.towards_cluster
        return np.maximum(scores, along.clip(0) ** 2, out=scores)


def covariate_distance(exog: Matrix, rng: np.random.Generator) -> RobustDistance:
    """Fit an ellipsoid to the continuous columns of the rows that hide in no outlying cluster."""
    columns = continuous_columns(exog)
    points = dense(exog[:, columns])
    if not 0 < 2 * len(columns) < len(points):
        return no_distance
    outlying = outlyingness(points, rng)
    if len(points) >= ROWS_PER_COLUMN * len(columns):
        # Outlyingness is in units of a cut-off for all directions; one direction's is nearer.
        outlying *= chdtri(len(columns), CUTOFF_TAIL) / ONE_WAY_CUTOFF**2
    inside = ~beyond_cutoff(outlying, MOST_OUTLYING, None)
    for _ in range(CONCENTRATION_STEPS):
        centre = points[inside].mean(axis=0)
        centred = Design(points - centre)
        root = centred.root(1.0 * inside)
        distances, rank = centred.squared_norms(root), root.shape[1]
        unit = _medians(distances) / chdtri(rank, 0.5)
        if not unit > 0:
            return no_distance
        inside &= distances < unit * chdtri(rank, CONCENTRATION_TAIL)
    embed = partial(embedded, columns=columns, ncols=exog.shape[1])
    root = root / np.sqrt(unit)
    towards = _cluster_direction(centred.exog[~inside] @ root, len(points))
    return Ellipsoid(
        embed(centre),
        embed(root) / np.sqrt(chdtri(rank, CUTOFF_TAIL)),
        None if towards is None else embed(root) @ towards / ONE_WAY_CUTOFF,
    )


def _cluster_direction(outside: Array, nobs: int) -> Array | None:
    """Return the direction in which these whitened rows gather, if chance cannot explain it."""
    # Unit rows, so that a few gross ones do not set the direction.
    units = outside / np.linalg.norm(outside, axis=1, keepdims=True).clip(1)
    gathered = np.ones(len(outside), bool)
    for _ in range(DIRECTION_STEPS):
        direction = gathered @ units
        direction /= max(float(np.linalg.norm(direction)), 1e-300)
        gathered = outside @ direction > ONE_WAY_CUTOFF
    return direction if gathered.sum() > LEAST_CLUSTER + LEAST_CLUSTER_SHARE * nobs else None


def continuous_columns(exog: Matrix) -> Array:
    """List the columns with many values, none of which fills half the rows."""
    return np.flatnonzero(np.hstack([_are_continuous(block) for _, block in column_blocks(exog)]))


def _are_continuous(columns: Array) -> Array:
    ordered, n = np.sort(columns.T, axis=1), len(columns)
    values = 1 + np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1)
    half = (n - 1) // 2
    filled = (ordered[:, half:] == ordered[:, : n - half]).any(axis=1)
    return (values > min(10, n / 3)) & ~filled


def outlyingness(points: Array, rng: np.random.Generator) -> Array:
    """Return each row's squared Stahel–Donoho outlyingness, in units of its cut-off.

    A tight cluster in many columns inflates the covariance along one direction, and so hides
    from every distance. Along that direction a median and a MAD still see it.
    """
    n = len(points)
    offsets = points - _medians(points.T)
    design = Design(np.column_stack([np.ones(n), offsets]))
    whitened = (design.exog @ design.root(np.ones(n)))[:, 1:]
    if not whitened.size:
        return np.zeros(n)
    # Each line pairs a row with a top share. A tiny sample has fewer pairs than lines.
    lines = np.arange(min(DIRECTIONS, n * len(TOP_SHARES)))
    along = whitened[rng.permutation(n)[lines % n]] @ whitened.T
    ranks = n - np.ceil(n * TOP_SHARES[(lines % n + lines // n) % len(TOP_SHARES)]).astype(int)
    for _ in range(DIRECTION_STEPS):
        top = along >= np.sort(along)[lines, ranks, None]
        along = (top @ whitened) @ whitened.T
    # The columns themselves expose gross rows, which squeeze the others in whitened data.
    along = np.abs(np.vstack([along - _medians(along)[:, None], offsets.T]))
    spread = _medians(along) / MAD_OF_NORMAL
    scores = (along[spread > 0] / spread[spread > 0, None]).max(axis=0, initial=0)
    return scores**2 / chdtri(whitened.shape[1], CUTOFF_TAIL)


def _medians(values: Array) -> Array:
    """Find the medians along the last axis; to sort is several times faster than `numpy.median`."""
    ordered, n = np.sort(values), values.shape[-1]
    return ordered[..., (n - 1) // 2] / 2 + ordered[..., n // 2] / 2
