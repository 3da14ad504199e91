"""Find clusters whose rows are unremarkable one by one.

A row 5 standard deviations out in one direction of 20 has an ordinary Mahalanobis distance. A
calibration that went by distance alone would let a few such rows in, they would stretch the
covariance towards the others, and those would follow.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaln

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.backends.matrix import DataMatrix
from robustmodels.core.outlyingness import DIRECTIONS, MOST_OUTLYING

# A bound on the probability that normal data is found to hold a cluster.
FALSE_CLUSTER = 0.01
MOST_CLUSTERS = 3
# From a row's own direction, this many steps reach a cluster's in some tens of columns.
CLIMBING_STEPS = 12
# A row's pull on a direction grows between these many standard deviations along it. A cluster
# inflates that deviation, so one of a tenth to two fifths of the rows lies between 1 and 3.
PULL_RANGE = 0.5, 2.0


class Cluster(NamedTuple):
    """The rows whose position in `direction` is beyond `border`."""

    direction: Array
    border: float

    def weigh(self, matrix: DataMatrix) -> Array:
        """Return 0 for the rows in the cluster, and 1 for the others."""
        return 1.0 * (Design(matrix.rows).times(self.direction) <= self.border)


def find_clusters(
    points: Array, near: Array, rng: np.random.Generator
) -> tuple[list[Cluster], Array]:
    """Split groups off the near rows.

    Returns those that a valley parts from the rest, and a score for each row, above 1 in any group.
    """
    clusters, scores = [], np.zeros(len(points))
    for _ in range(MOST_CLUSTERS):
        rest = points[near & (scores <= 1)]
        most = len(rest) - int((1 - MOST_OUTLYING) * len(points))
        if most < 2 or (split := _best_split(rest, most, rng)) is None:
            break
        direction, size = split
        core, group = np.split(np.sort(rest @ direction), [-size])
        centre, spread, cut = core.mean(), core.std(), (core[-1] + group[0]) / 2
        scores = np.maximum(scores, (points @ direction - centre) / (cut - centre))
        # The border is as many deviations from each, though a heap is given some width. As in
        # discriminant analysis, it then moves away from the one with more rows.
        gap = group.mean() - centre
        border = centre + gap / (1 + max(group.std() / spread, 0.5))
        border += spread**2 / gap * np.log(len(core) / size)
        # A long tail has no valley there. The few rows added stop chance from making one.
        if np.sum(np.abs(rest @ direction - border) < spread) + 3 < size / 2:
            clusters.append(Cluster(direction, border))
    return clusters, scores


def _best_split(points: Array, most: int, rng: np.random.Generator) -> tuple[Array, int] | None:
    """Find the direction and size of the likeliest cluster, if chance could not have made it."""
    n, offsets = len(points), points - points.mean(axis=0)
    root = Design(offsets).root(np.full(n, 1 / n))
    whitened, rank = offsets @ root, root.shape[1]
    if not 0 < rank < n - 2:
        return None
    lines = whitened[rng.permutation(n)[:DIRECTIONS]]
    for _ in range(CLIMBING_STEPS):
        lines = (_unit(lines) @ whitened.T).clip(*PULL_RANGE) @ whitened

    # Wilks's test: for given rows of normal data, the variance left once their mean is fitted
    # apart is a Beta variable. Multiplying by the number of such sets allows for the search.
    sizes = np.arange(1, most + 1)
    log_sets = -np.log(n + 1) - betaln(sizes + 1, n - sizes + 1)
    along = _unit(lines) @ whitened.T
    top = np.sort(along)[:, : -most - 1 : -1]
    left = (1 - top.cumsum(axis=1) ** 2 / (sizes * (n - sizes))).clip(1e-15)
    costs = log_sets + (n - rank - 1) / 2 * np.log(left)
    # One row is no cluster, and its distance will judge it.
    costs[:, 0] = np.inf
    best, last = np.unravel_index(costs.argmin(), costs.shape)
    tail = betainc((n - rank - 1) / 2, rank / 2, left[best, last])
    # Where the probability underflows, the leading term of its logarithm stands in.
    log_bound = np.log(tail) + log_sets[last] if tail > 0 else costs[best, last]
    if not log_bound < np.log(FALSE_CLUSTER / most):
        return None
    return root @ ((along[best] >= top[best, last]) @ whitened), int(last) + 1


def _unit(lines: Array) -> Array:
    return lines / np.maximum(np.linalg.norm(lines, axis=1), 1e-300)[:, None]
