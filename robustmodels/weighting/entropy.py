"""The entropy-constrained rule of Osama, Zachariah and Stoica (2020)."""

import math
from typing import Any

import numpy as np
from scipy.special import xlogy

from robustmodels.arrays import Array, counted, mean_of, quantile, total
from robustmodels.weighting.rule import (
    HUGE_LOSS,
    Program,
    Rule,
    Weighting,
    compressed,
    least_gap,
    normalised,
)

# The driver stops when the objective fails to fall, so the constraint must hold almost exactly.
ENTROPY_TOLERANCE = 1e-11
MAX_NEWTON_STEPS = 200


class Entropy(Rule):
    """Minimise the weighted loss while the weights keep the entropy of (1 - eps)·n rows.

    The solution is w ∝ exp(-loss / T), at the temperature T that makes the constraint bind.
    Shifting or scaling the losses changes nothing.

    Parameters
    ----------
    eps : float
        An upper bound on the share of contaminated rows.
    solver : str, optional
        A cvxpy solver, such as ``"ECOS"``, to use in place of the closed form.
    constraints : callable, optional
        Takes the cvxpy vector of weights, whose mean is one, and returns further constraints.

    Examples
    --------
    >>> Entropy(0.25).weights([1.0, 1.0, 1.0, 50.0]).round(2)
    array([1.33, 1.33, 1.33, 0.  ])
    """

    def _closed_form(
        self, losses: Array, excess: Array, counts: Array | None, last: Weighting | None
    ) -> Weighting:
        if self.eps == 0:
            return Weighting(np.ones_like(excess), temperature=math.inf)
        guess = max(quantile(excess, 1 - self.eps, counts), self.floor)
        if guess == 0:  # Enough rows tie at the least loss.
            return Weighting(normalised(1.0 * (excess == 0), counts), temperature=0.0)

        # Newton's method on log T, within a shrinking bracket. The entropy rises with T.
        rows = total(len(excess), counts)
        target, coldest = math.log((1 - self.eps) * rows), math.log(self.floor or 1 / HUGE_LOSS)
        log_t, low, high, reach = max(math.log(guess), coldest), -math.inf, math.inf, 2.0
        copies = np.ones(len(excess)) if counts is None else counts
        for _ in range(MAX_NEWTON_STEPS):
            # The cap changes no weight, and keeps zero times infinity out of the sums.
            exponents = np.maximum(excess * -math.exp(-log_t), -1e3)
            weights = np.exp(exponents)
            partition, terms = float(weights.dot(copies)), counted(exponents, counts)
            mean = float(weights.dot(terms)) / partition
            surplus = math.log(partition) - mean - target
            if abs(surplus) < ENTROPY_TOLERANCE or (surplus > 0 and log_t == coldest):
                break
            low, high = (low, log_t) if surplus > 0 else (log_t, high)
            slope = max(float(terms.dot(weights * exponents)) / partition - mean**2, 1e-300)
            step = -math.copysign(min(abs(surplus) / slope, reach), surplus)
            trial, reach = max(log_t + step, coldest), min(2 * reach, 50)
            log_t = trial if low < trial < high else (low + high) / 2
        temperature = self.floor if log_t == coldest else math.exp(log_t)
        return Weighting(weights * (rows / partition), temperature=temperature)

    def _convex_form(self, w: Any, shares: Array, excess: Array, closed: Weighting) -> Program:
        import cvxpy

        if self.eps == 0:
            return 0, [w == 1]
        unit = closed.temperature or least_gap(excess)
        surplus = shares @ cvxpy.entr(w) - math.log(1 - self.eps)
        cost = (shares * compressed(excess / unit)) @ w - self.floor / unit * surplus
        return cost, [surplus >= 0]

    def _objective(
        self, mean_loss: float, weights: Array, counts: Array | None, temperature: float
    ) -> float:
        if not self.floor or temperature > self.floor:
            return mean_loss
        entropy = -mean_of(xlogy(weights, weights), counts)
        return mean_loss - self.floor * (entropy - math.log(1 - self.eps))
