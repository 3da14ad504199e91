"""The weight problems stated in cvxpy: a check on the closed forms, and room for constraints."""

from collections.abc import Callable
from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.conic import as_constraints, minimise

# An interior-point solver takes about ten seconds a step at this size.
MAX_ROWS = 100_000
SUBJECT = "the constraints on the weights"


class WeightProgram:
    """Weights w ≥ 0 of mean one, and the expressions that the rules are made of."""

    def __init__(
        self,
        nobs: int,
        counts: Array | None,
        solver: str | None,
        constraints: Callable[[Any], Any] | None,
    ) -> None:
        if nobs > MAX_ROWS:
            raise ValueError(
                f"weights are solved in cvxpy for at most {MAX_ROWS:,} rows; got {nobs:,}. "
                "Leave out solver= and constraints= to use the closed form."
            )
        import cvxpy

        self.counts = counts
        self.w = cvxpy.Variable(nobs, nonneg=True)
        # Side constraints see only w, and a group's share must count frequency weights.
        vars(self.w)["counts"] = np.ones(nobs) if counts is None else counts
        self._cvxpy = cvxpy
        self._shares = np.full(nobs, 1 / nobs) if counts is None else counts / counts.sum()
        self._solver = solver
        self._side = constraints

    def mean_loss(self, losses: Array) -> Any:
        """mean(w·loss)."""
        return (self._shares * losses) @ self.w

    def entropy(self) -> Any:
        """-mean(w·log w): the entropy of w / n, less log n."""
        return self._shares @ self._cvxpy.entr(self.w)

    def spread(self) -> Any:
        """mean((w - 1)²)."""
        return self._cvxpy.sum_squares(self._cvxpy.multiply(np.sqrt(self._shares), self.w - 1))

    def solve(self, cost: Any, constraints: list[Any]) -> Array:
        """Minimise `cost` under the rule's constraints and the user's."""
        side = as_constraints(self._side(self.w), SUBJECT) if self._side else []
        nobs = len(self._shares)
        # Sums, not means: the solvers' tolerances are absolute.
        constraints = [(nobs * self._shares) @ self.w == nobs, *constraints, *side]
        minimise(nobs * cost, constraints, self._solver, SUBJECT)
        weights = np.asarray(self.w.value).clip(0)
        return weights / (self._shares @ weights)
