"""A user's own `Problem`, with its answers checked."""

from typing import Any, Self

import numpy as np

from robustmodels.arrays import Array
from robustmodels.core.problem import BaseProblem, Problem


class Custom(BaseProblem):
    """Forwards `nobs`, `loss` and `solve`, and `take` and `dimension` where they exist."""

    def __init__(self, problem: Problem) -> None:
        self.problem: Any = problem
        self.name = type(problem).__name__
        self.nobs = int(problem.nobs)
        self.divisible = hasattr(problem, "take")
        # Without a hint, random starts fit ten rows or so: few, yet enough for most small models.
        self.dimension = getattr(problem, "dimension", min(8, self.nobs // 3))

    def loss(self, params: Any) -> Array:
        losses = np.asarray(self.problem.loss(params), dtype=float)
        if losses.shape != (self.nobs,):
            raise ValueError(
                f"{self.name}.loss must return one loss per row, of shape ({self.nobs},); "
                f"got shape {losses.shape}"
            )
        if np.isnan(losses).any():
            raise ValueError(f"{self.name}.loss returned NaN for row {np.isnan(losses).argmax()}")
        return losses

    def solve(self, weights: Array, start: Any = None) -> Any:
        return self.problem.solve(weights.copy(), start)

    def take(self, rows: Array) -> Self:
        return type(self)(self.problem.take(rows))
