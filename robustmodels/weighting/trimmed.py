"""Least trimmed loss."""

import numpy as np

from robustmodels.arrays import Array, counted, mean_of, quantile, total
from robustmodels.weighting.program import WeightProgram
from robustmodels.weighting.rule import Rule, Weighting, compressed, least_gap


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

    def _setting(
        self, losses: Array, excess: Array, counts: Array | None, last: Weighting | None
    ) -> float:
        """Return the share of the rows to keep."""
        within_noise = mean_of(losses <= self.floor, counts) if self.floor else 0.0
        return max(1 - self.eps, within_noise)

    def _closed_form(
        self, excess: Array, counts: Array | None, setting: float
    ) -> tuple[Array, float]:
        cutoff = quantile(excess, setting, counts)
        kept, tied = 1.0 * (excess < cutoff), excess == cutoff
        left = setting * total(len(excess), counts) - counted(kept, counts).sum()
        kept[tied] = min(left / counted(tied, counts).sum(), 1)
        return kept / setting, cutoff

    def _convex_form(
        self, program: WeightProgram, excess: Array, setting: float
    ) -> tuple[Array, float]:
        cutoff = quantile(excess, setting, program.counts)
        # The solver must tell apart the rows on either side of the cut-off, so they set the unit.
        gaps = np.abs(excess - cutoff)
        unit = quantile(gaps, 0.25) or least_gap(gaps)
        cost = program.mean_loss(np.copysign(compressed(gaps / unit), excess - cutoff))
        return program.solve(cost, [program.w <= 1 / setting]), cutoff

    def _objective(
        self, mean_loss: float, weights: Array, counts: Array | None, temperature: float
    ) -> float:
        if not self.floor:
            return mean_loss
        # Each row kept beyond the quota is credited with the floor, so keeping it is optimal.
        return self.floor + (mean_loss - self.floor) / (weights.max() * (1 - self.eps))
