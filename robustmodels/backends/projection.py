"""Newton steps that stay inside a convex set. The program has p variables and no rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import null_space

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.backends.newton import NewtonStep

if TYPE_CHECKING:
    from robustmodels.backends.region import Region

# A direction that the rows cannot see moves this much more freely than one that they can. The
# square of its inverse is the share of a step that it holds back, and the next step makes up.
UNSEEN_FREEDOM = 1e3


class ProjectedStep(NewtonStep):
    """The free step, projected onto the region in the metric of the Hessian.

    The root spans what the equalities leave free. Inequalities do not narrow it, so standard
    errors take no credit for a bound that other data might not have reached.
    """

    def __init__(self, design: Design, curvature: Array, region: Region) -> None:
        super().__init__(design, curvature)
        self.region, self._free_root = region, self.root
        self._span = np.hstack([self.root, _unseen(design, curvature, self.root)])
        normals = region.rows[region.is_equality] @ self._span
        if len(normals):
            lengths = np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
            self.root = self._span @ null_space(normals / lengths)

    def step(self, scores: Array, params: Array) -> Array:
        free = params + self._free_root @ (self.design.sums(scores) @ self._free_root)
        return self.region.project(free, self._span, params) - params


def _unseen(design: Design, curvature: Array, root: Array) -> Array:
    """Return the directions that change no weighted row, which constraints may still need."""
    lost = np.flatnonzero(~root.any(axis=1))
    if not len(lost):
        return np.empty((design.ncols, 0))
    columns = design.exog[:, lost]
    directions = -root @ (root.T @ ((columns.T * curvature) @ design.exog).T)
    directions[lost, np.arange(len(lost))] = 1
    sizes = np.sqrt(curvature.sum() * np.mean(columns**2, axis=0))
    return directions * (UNSEEN_FREEDOM / np.where(sizes > 0, sizes, 1))
