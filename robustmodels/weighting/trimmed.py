"""Least trimmed loss."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array, counted, mean_of, quantile, total
from robustmodels.weighting.rule import Program, Rule, Weighting, compressed, least_gap


class Trimmed(Rule):
    """Minimise the weighted loss with no weight above 1 / (1 - eps).

    The share eps of the rows with the largest losses get weight zero. Rows that tie at the
    cut-off share what is left.

    Parameters
    ----------
    eps : float
        The share of the rows to trim.
    solver : str, optional
        A cvxpy solver, such as ``"ECOS"``, to use in place of the closed form.
    constraints : callable, optional
        Takes the cvxpy vector of weights, whose mean is one, and returns further constraints.

    Examples
    --------
    >>> Trimmed(0.2).weights([3.0, 1.0, 50.0, 2.0, 4.0])
    array([1.25, 1.25, 0.  , 1.25, 1.25])
    """

    def _closed_form(
        self, losses: Array, excess: Array, counts: Array | None, last: Weighting | None
    ) -> Weighting:
        within_noise = mean_of(losses <= self.floor, counts) if self.floor else 0.0
        share = max(1 - self.eps, within_noise)
        cutoff = quantile(excess, share, counts)
        kept, tied = 1.0 * (excess < cutoff), excess == cutoff
        left = share * total(len(excess), counts) - counted(kept, counts).sum()
        kept[tied] = min(left / counted(tied, counts).sum(), 1)
        return Weighting(kept / share, temperature=cutoff, state=share)

    def _convex_form(self, w: Any, shares: Array, excess: Array, closed: Weighting) -> Program:
        # The solver must tell apart the rows on either side of the cut-off, so they set the unit.
        gaps = np.abs(excess - closed.temperature)
        unit = quantile(gaps, 0.25) or least_gap(gaps)
        costs = np.copysign(compressed(gaps / unit), excess - closed.temperature)
        return (shares * costs) @ w, [w <= 1 / closed.state]

    def _objective(
        self, mean_loss: float, weights: Array, counts: Array | None, temperature: float
    ) -> float:
        if not self.floor:
            return mean_loss
        # Each row kept beyond the quota is credited with the floor, so keeping it is optimal.
        return self.floor + (mean_loss - self.floor) / (weights.max() * (1 - self.eps))
