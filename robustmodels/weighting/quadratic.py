"""The quadratically regularised rule of Vainsencher, Mannor and Xu (2017)."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np

from robustmodels.arrays import Array, mean_of, pick, quantile
from robustmodels.weighting.rule import (
    DEFAULT_EPS,
    HUGE_LOSS,
    Program,
    Rule,
    Weighting,
    compressed,
    least_gap,
    normalised,
)


class Quadratic(Rule):
    """Minimise mean(w·loss) + beta·mean((w - 1)²).

    The solution is w = max(a - loss / (2·beta), 0), a projection on the simplex.

    Parameters
    ----------
    beta : float or "mean", optional
        How strongly the weights are held to one. ``"mean"`` is the paper's rule of thumb, the
        mean loss of the classical fit, which grows with the outliers. The default is the range
        of the smallest 1 - eps of the losses, on a schedule that never rises.
    eps : float
        An upper bound on the share of contaminated rows.
    solver : str, optional
        A cvxpy solver, such as ``"ECOS"``, to use in place of the closed form.
    constraints : callable, optional
        Takes the cvxpy vector of weights, whose mean is one, and returns further constraints.

    Examples
    --------
    >>> Quadratic(beta=1.0).weights([0.0, 1.0, 50.0])
    array([1.75, 1.25, 0.  ])
    """

    def __init__(
        self,
        beta: float | str | None = None,
        eps: float = DEFAULT_EPS,
        solver: str | None = None,
        constraints: Callable[[Any], Any] | None = None,
    ) -> None:
        named = beta is None or (isinstance(beta, str) and beta == "mean")
        if not named and not (isinstance(beta, Real) and 0 <= beta < np.inf):
            raise ValueError(f'beta must be a number of at least 0, "mean" or None; got {beta!r}')
        self.beta = beta
        super().__init__(eps, solver, constraints)

    def for_problem(self, classical_losses: Callable[[], Array], counts: Array | None) -> Self:
        if self.beta != "mean":
            return self
        return self.adjusted(beta=_mean_loss(classical_losses(), counts))

    def _closed_form(
        self, losses: Array, excess: Array, counts: Array | None, last: Weighting | None
    ) -> Weighting:
        if self.beta is None:
            beta = min(quantile(excess, 1 - self.eps, counts), last.temperature if last else np.inf)
        elif self.beta == "mean":
            beta = last.temperature if last else _mean_loss(losses, counts)
        else:
            beta = float(self.beta)
        beta = max(beta, self.floor)
        if beta == 0:
            return Weighting(normalised(1.0 * (excess == 0), counts), temperature=0.0)
        scaled, order = np.minimum(excess / (2 * beta), HUGE_LOSS), np.argsort(excess)
        copies = np.ones(len(excess)) if counts is None else counts[order]
        # Sharing all the weight among the k best rows bounds a from above, and one k attains it.
        level = np.min((copies.sum() + np.cumsum(copies * scaled[order])) / np.cumsum(copies))
        return Weighting(np.maximum(level - scaled, 0), temperature=beta)

    def _convex_form(self, w: Any, shares: Array, excess: Array, closed: Weighting) -> Program:
        import cvxpy

        if closed.temperature == 0:
            return (shares * compressed(excess / least_gap(excess))) @ w, []
        scaled = compressed(excess / (2 * closed.temperature), 2 * closed.weights.max() + 2)
        spread = cvxpy.sum_squares(cvxpy.multiply(np.sqrt(shares), w - 1))
        return (shares * scaled) @ w + spread / 2, []

    def _objective(
        self, mean_loss: float, weights: Array, counts: Array | None, temperature: float
    ) -> float:
        return mean_loss + temperature * mean_of((weights - 1) ** 2, counts)


def _mean_loss(losses: Array, counts: Array | None) -> float:
    finite = np.isfinite(losses)
    mean = mean_of(losses[finite], pick(counts, finite))
    return float(mean - min(losses.min(), 0))
