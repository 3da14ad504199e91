"""One account of how labels were flipped, fitted by penalised likelihood."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, blocks
from robustmodels.backends.newton import backtrack
from robustmodels.calibration.labels import Labelled
from robustmodels.weighting import Weighting

# A rate must stay inside (0, 1) for its log-likelihood to have a slope.
LEAST_RATE, MOST_RATE = 1e-7, 0.999
LEAST_CHANCE = 1e-14
# Of the log of a Beta(2, 2) density, at its mode.
FAR_PRIOR_CURVATURE = 8.0
# Past this cost the prior on the slopes grows only as a logarithm, so that it stops them from
# diverging without hiding a truly sharp boundary.
PRIOR_TAIL = 2.0


class Channel(NamedTuple):
    """One way in which labels go wrong, at a rate to be estimated.

    Attributes
    ----------
    flow : ndarray of shape (K, K)
        Per unit of rate, the chance that true class j (column) gains or loses label k (row).
    rows : ndarray of shape (n,)
        Marks the rows that it applies to.
    cost : float
        The log-likelihood that it pays per unit of rate.
    is_far : bool
        Whether it serves far rows, whose rate has a Beta(2, 2) prior in place of a cost.
    """

    flow: Array
    rows: Array
    cost: float
    is_far: bool = False


@dataclass(frozen=True)
class Point:
    """Parameters and rates, with the penalised log-likelihood and its derivatives there.

    Attributes
    ----------
    clean : ndarray of shape (n,)
        The chance that each label was not flipped.
    scores, curvature : ndarrays of shape (J, n) and (J, J, n)
        The gradient and the information in each row's predictors.
    rate_scores, cross, rate_information : ndarrays of shape (M, n), (M, J, n) and (M, M)
        The same for the rates, and the information that they share with the predictors.
    move : float
        The length of the step that led here, in standard errors.
    """

    params: Array
    rates: Array
    value: float
    clean: Array
    scores: Array
    curvature: Array
    rate_scores: Array
    cross: Array
    rate_information: Array
    move: float = 0.0


class FlipModel:
    """The observed label has chances P = (I + Σ rate·flow)·mu, where mu are the clean model's.

    It is both halves of the alternation. The weight is the posterior chance that a label is the
    true one, and the solve is a scoring step on the likelihood that gives those posteriors:
    EM itself would need hundreds of steps, since a flip hides most of a row's information.
    """

    def __init__(self, labels: Labelled, channels: list[Channel], shrinkage: Array | None) -> None:
        self.labels, self.channels, self.shrinkage = labels, channels, shrinkage
        self.counts = labels.mass
        self.costs = np.array([channel.cost for channel in channels])
        self.is_far = np.array([channel.is_far for channel in channels], dtype=float)

    def loss(self, point: Point) -> Array:
        return 1 - point.clean

    def reweight(self, losses: Array, counts: Array | None, last: Weighting | None) -> Weighting:
        return Weighting(1 - losses)

    def change(self, old: Point, new: Point) -> float:
        return new.move

    def solve(self, weights: Array, start: Point) -> Point:
        labels, rates = self.labels, start.rates
        model, gradient, cross, information, free = self.linearise(start)
        # Eliminate the coefficients to step the rates, then step the coefficients given that.
        rate_step = np.zeros(len(rates))
        if free.any():
            drag = cross @ (labels.step(model, start.scores, start.params))
            rate_step[free] = np.linalg.solve(information, (gradient - drag)[free])
            rate_step = (rates + rate_step).clip(
                np.maximum(rates / 10, LEAST_RATE), MOST_RATE
            ) - rates
        scores = (
            start.scores - np.tensordot(rate_step, start.cross, 1) if free.any() else start.scores
        )
        step = labels.step(model, scores, start.params)
        # Each coefficient moves, on average, by this many of its standard errors.
        move = np.sqrt(abs(labels.gradient(scores) @ step) / len(step))

        def attempt(length: float) -> tuple[float, Point]:
            point = self.at(start.params + length * step, rates + length * rate_step, length * move)
            return -point.value, point

        return backtrack(attempt, -start.value) or self.at(start.params, rates)

    def far_charge(self, point: Point) -> float:
        """Return Occam's charge for the far rates: the log of how far the data narrows the prior."""
        narrowing = point.rate_information.diagonal() / FAR_PRIOR_CURVATURE
        return float(self.is_far @ np.log1p(narrowing) / 2)

    def linearise(self, point: Point) -> tuple[Any, Array, Array, Array, Array]:
        """Factor the information in the coefficients, and profile that in the free rates.

        Returns the factor, the rates' gradient, their information shared with the coefficients,
        their own information net of the coefficients', and which of them are off their bounds.
        """
        rates, model = point.rates, self.labels.linearise(point.curvature, point.params)
        gradient = point.rate_scores.sum(axis=1) - self.costs
        gradient += self.is_far * (1 / rates - 1 / (1 - rates))
        free = ~((rates <= LEAST_RATE) & (gradient < 0) | (rates >= MOST_RATE) & (gradient > 0))
        cross = self.labels.gradient(point.cross)
        shared = cross[free] @ model.root
        own = point.rate_information + np.diag(self.is_far * (rates**-2 + (1 - rates) ** -2))
        own = own[np.ix_(free, free)]
        information = own + np.diag(1e-9 * own.diagonal() + 1e-9) - shared @ shared.T
        return model, gradient, cross, information, free

    def at(self, params: Array, rates: Array, move: float = 0.0) -> Point:
        """Evaluate the likelihood and its derivatives."""
        labels, eta = self.labels, self.labels.predictor(params)
        (width, nobs), nrates = eta.shape, len(rates)
        chance, clean = np.empty(nobs), np.empty(nobs)
        scores, information = np.empty((width + nrates, nobs)), np.zeros((nrates, nrates))
        curvature = np.empty((width + nrates, width, nobs))
        for rows in blocks(nobs, 2 * labels.nclasses):
            chances, slopes, unflipped = self._chances(eta[:, rows], rates, rows)
            seen = labels.classes[rows] * chances.shape[1] + np.arange(chances.shape[1])
            chance[rows] = chances.ravel()[seen]
            clean[rows] = unflipped.ravel()[seen] if nrates else 1.0
            relative = slopes * (labels.mass[rows] / chances)
            scores[:, rows] = relative.reshape(len(slopes), -1)[:, seen]
            np.einsum("akn,bkn->abn", relative, slopes[:width], out=curvature[..., rows])
            if nrates:
                flat = (nrates, -1)
                information += relative[width:].reshape(flat) @ slopes[width:].reshape(flat).T

        value = labels.mass @ np.log(chance) - self.costs @ rates
        value += self.is_far @ np.log(4 * rates * (1 - rates))
        value -= labels.mass.sum() * labels.problem.penalty(params) / 2
        if self.shrinkage is not None:
            shrunk = labels.shrunk(eta)
            strain = np.sum(self.shrinkage * shrunk**2) / (2 * PRIOR_TAIL)
            value -= PRIOR_TAIL * np.log1p(strain)
            scores[:width] -= self.shrinkage / (1 + strain) * shrunk
            curvature[range(width), range(width)] += self.shrinkage / (1 + strain)
        # Rates that add up to more than one give negative chances.
        value = value if clean.min() >= 0 else -np.inf
        return Point(
            params, rates, value, clean.clip(0, 1), scores[:width], curvature[:width],
            scores[width:], curvature[width:], information, move,
        )  # fmt: skip

    def _chances(self, eta: Array, rates: Array, rows: slice) -> tuple[Array, Array, Array]:
        """Return each label's chance (K, n), its slopes (J + M, K, n), and its unflipped share."""
        mu, mu_slopes = self.labels.probabilities(eta)
        chances, slopes, kept, rate_slopes = mu, mu_slopes, 1.0, []
        for channel, rate in zip(self.channels, rates, strict=True):
            applies = channel.rows[rows]
            rate_slopes.append((channel.flow @ mu) * applies)
            chances = chances + rate * rate_slopes[-1]
            slopes = slopes + (rate * channel.flow @ mu_slopes) * applies
            kept = kept + rate * channel.flow.diagonal()[:, None] * applies
        chances = np.maximum(chances, LEAST_CHANCE)
        if not self.channels:
            return chances, slopes, chances
        return (
            chances,
            np.concatenate([slopes, rate_slopes]),
            kept * np.maximum(mu, LEAST_CHANCE) / chances,
        )
