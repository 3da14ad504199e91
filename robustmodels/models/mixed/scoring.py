"""Maximise the restricted likelihood by Fisher scoring, over the positive semidefinite matrices.

Each step minimises a quadratic model over that cone, so a variance reaches zero exactly and can
leave it again.
"""

from functools import partial

import numpy as np
from scipy.linalg import block_diag

from robustmodels.arrays import Array
from robustmodels.backends.newton import MAX_NEWTON_STEPS, backtrack
from robustmodels.models.mixed.likelihood import Solution, Weighted, spectral

# In `Coordinates` the information is near one. A curvature is believed within this factor of that.
MOST_CURVATURE = 50.0
PROJECTION_STEPS = 100


class Coordinates:
    """A basis for the free entries of Θ, in which the information is near the identity.

    The change of basis is a congruence, Θ = TΦT, so that Φ is semidefinite when Θ is.
    """

    def __init__(self, solution: Solution) -> None:
        free = solution.rows.problem.free
        sums = [
            each.information.sum(axis=0) / np.sqrt(len(each.scores)) for each in solution.levels
        ]
        information = block_diag(*sums) * free
        # A column that the kept rows lack has no information, and any unit will do.
        self.unit = free * spectral(information, lambda v: np.where(v > 1e-14, v, 1) ** -0.5)
        rows, columns = np.nonzero(np.triu(free))
        self.basis = np.zeros((len(rows), *free.shape))
        entries, size = np.arange(len(rows)), np.where(rows == columns, 1, np.sqrt(0.5))
        self.basis[entries, rows, columns] = self.basis[entries, columns, rows] = size
        self.directions = self.unit @ self.basis @ self.unit

    def of(self, ratios: Array) -> Array:
        """Return the coordinates of Θ."""
        return self.vector(np.linalg.solve(self.unit, np.linalg.solve(self.unit, ratios).T))

    def slopes(self, gradient: Array) -> Array:
        """Express a derivative in Θ as one in the coordinates."""
        return np.einsum("kab,ab->k", self.directions, gradient)

    def ratios(self, vector: Array) -> Array:
        """Return Θ at these coordinates."""
        return self.unit @ self.matrix(vector) @ self.unit

    def matrix(self, vector: Array) -> Array:
        """Return Φ at these coordinates."""
        return np.einsum("kab,k->ab", self.basis, vector)

    def vector(self, matrix: Array) -> Array:
        """Return the coordinates of Φ."""
        return np.einsum("kab,ab->k", self.basis, matrix)


def maximise(rows: Weighted, ratios: Array | None, tol: float) -> Solution:
    """Go from a first Θ, if there is one, until the deviance can fall by less than `tol`."""
    solution = Solution(rows, np.eye(len(rows.problem.free)) if ratios is None else ratios)
    last = None
    for _ in range(MAX_NEWTON_STEPS):
        step, fall = _step(solution, last)
        if not fall > tol:
            break
        better = backtrack(partial(_attempt, solution, step), solution.deviance)
        # Θ may be at its ceiling, where the rows leave no noise.
        if better is None or better.deviance > solution.deviance - tol / MOST_CURVATURE:
            return better or solution
        last, solution = (solution.ratios, solution.gradient), better
    return solution


def _attempt(solution: Solution, step: Array, length: float) -> tuple[float, Solution]:
    trial = Solution(solution.rows, solution.ratios + length * step)
    return trial.deviance, trial


def _step(solution: Solution, last: tuple[Array, Array] | None) -> tuple[Array, float]:
    """Return the step in Θ, and the fall that it predicts, given the last Θ and gradient."""
    axes = Coordinates(solution)
    here, slopes = axes.of(solution.ratios), axes.slopes(solution.gradient)
    curvature = _information(solution, axes)
    if last:
        # The information leaves out how groupings compete, which the last step has shown.
        moved, turned = here - axes.of(last[0]), slopes - axes.slopes(last[1])
        expected = curvature @ moved
        if 1 / MOST_CURVATURE < turned @ moved / (expected @ moved) < MOST_CURVATURE:
            curvature += np.outer(turned, turned) / (turned @ moved)
            curvature -= np.outer(expected, expected) / (expected @ moved)

    target = here - np.linalg.solve(curvature, slopes)
    if np.linalg.eigvalsh(axes.matrix(target))[0] < 0:
        target, rate = here, 1 / np.linalg.eigvalsh(curvature)[-1]
        for _ in range(PROJECTION_STEPS):
            before, downhill = target, target - rate * (slopes + curvature @ (target - here))
            target = axes.vector(spectral(axes.matrix(downhill), partial(np.maximum, 0)))
            if np.sum((target - before) ** 2) <= 1e-6 * np.sum((target - here) ** 2):
                break
    return axes.ratios(target - here), float(slopes @ (here - target))


def _information(solution: Solution, axes: Coordinates) -> Array:
    """Return the expected curvature, level by level, with σ² profiled out."""
    size = len(axes.basis)
    curvature = np.zeros((size, size))
    for levels, span in zip(solution.levels, solution.rows.problem.spans, strict=True):
        blocks, directions = levels.restricted, axes.directions[:, span, span]
        products = np.tensordot(blocks, blocks, (0, 0))
        own = np.einsum("kab,ab->k", directions, blocks.sum(axis=0))
        curvature += np.einsum("abcd,kbc->kad", products, directions).reshape(size, -1) @ (
            directions.reshape(size, -1).T
        )
        curvature -= np.outer(own, own) / solution.rows.df
    return spectral(curvature, partial(np.maximum, 1 / MOST_CURVATURE))
