"""One account of how labels were flipped, fitted by penalised likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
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
# On many rows one factor of the information serves until the predictors' moves span this range,
# which leaves the standard errors within about 1%.
MANY_ROWS, STALE_DRIFT = 5000, 0.3
# Under this many rows a second block costs more in overhead than it saves.
FEW_ROWS = 500
# Past this cost per coefficient the prior grows only as a logarithm, so that it stops slopes from
# diverging without hiding a truly sharp boundary.
PRIOR_TAIL = 1.0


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
    eta: Array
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
        self._flows = np.array([channel.flow for channel in channels])
        self._parts = list(self._divide_rows())
        self._factors: tuple[Array, Any, Array] | None = None

    def loss(self, point: Point) -> Array:
        return 1 - point.clean

    def reweight(self, losses: Array, counts: Array | None, last: Weighting | None) -> Weighting:
        return Weighting(1 - losses)

    def change(self, old: Point, new: Point) -> float:
        return new.move

    def solve(self, weights: Array, start: Point) -> Point:
        labels, rates = self.labels, start.rates
        model, gradient, cross, information, free = self.linearise(start)
        step = labels.step(model, start.scores, start.params)
        # Eliminate the coefficients to step the rates, then step the coefficients given that.
        scores, rate_step = start.scores, np.zeros(len(rates))
        if free.any():
            rate_step[free] = np.linalg.solve(information, (gradient - cross @ step)[free])
            least = np.maximum(rates / 10, LEAST_RATE)
            rate_step = (rates + rate_step).clip(least, MOST_RATE) - rates
            scores = scores - (rate_step @ start.cross.reshape(len(rates), -1)).reshape(
                scores.shape
            )
            step = labels.step(model, scores, start.params)

        def attempt(length: float) -> tuple[float, Point]:
            point = self.at(start.params + length * step, rates + length * rate_step)
            return -point.value, point

        point = backtrack(attempt, -start.value) or start
        # Each coefficient moves, on average, by this many of its standard errors.
        move = np.sqrt(abs(np.vdot(scores, point.eta - start.eta)) / len(step))
        return replace(point, move=move)

    def far_charge(self, point: Point) -> float:
        """Return the far rates' Occam charge: how far, in logs, the data narrows their prior."""
        narrowing = point.rate_information.diagonal() / FAR_PRIOR_CURVATURE
        return float(self.is_far @ np.log1p(narrowing) / 2)

    def linearise(self, point: Point) -> tuple[Any, Array, Array, Array, Array]:
        """Factor the information in the coefficients, and profile that in the free rates.

        Returns the factor, the rates' gradient, their information shared with the coefficients,
        their own information net of the coefficients', and which of them are off their bounds.
        """
        labels, rates = self.labels, point.rates
        reusable = labels.problem.is_free and len(labels.mass) > MANY_ROWS
        if not (reusable and self._factors and np.ptp(point.eta - self._factors[0]) < STALE_DRIFT):
            factor = labels.linearise(point.curvature, point.params)
            self._factors = point.eta, factor, labels.gradient(point.cross)
        _, model, cross = self._factors
        gradient = point.rate_scores.sum(axis=1) - self.costs
        gradient += self.is_far * (1 / rates - 1 / (1 - rates))
        free = ~((rates <= LEAST_RATE) & (gradient < 0) | (rates >= MOST_RATE) & (gradient > 0))
        shared = cross[free] @ model.root
        own = point.rate_information + np.diag(self.is_far * (rates**-2 + (1 - rates) ** -2))
        own = own[np.ix_(free, free)]
        information = own + np.diag(1e-9 * own.diagonal() + 1e-9) - shared @ shared.T
        return model, gradient, cross, information, free

    def at(self, params: Array, rates: Array) -> Point:
        """Evaluate the likelihood and its derivatives."""
        labels, eta = self.labels, self.labels.predictor(params)
        (width, nobs), nrates = eta.shape, len(rates)
        value, clean, information = 0.0, np.ones(nobs), np.zeros((nrates, nrates))
        scores, curvature = (
            np.zeros((width + nrates, nobs)),
            np.zeros((width + nrates, width, nobs)),
        )
        for rows, mass, acting, applies in self._parts:
            chances, slopes, unflipped = self._chances(eta[:, rows], rates, acting, applies)
            seen = labels.classes[rows] * len(mass) + np.arange(len(mass))
            value += mass @ np.log(chances.take(seen))
            relative = slopes * (mass / chances)
            row_scores = relative.reshape(len(slopes), -1).take(seen, axis=1)
            row_curvature = np.einsum("akn,bkn->abn", relative, slopes[:width])
            for number, place in enumerate([*range(width), *(width + acting)]):
                scores[place, rows] = row_scores[number]
                curvature[place][:, rows] = row_curvature[number]
            if len(acting):
                clean[rows], flat = unflipped.take(seen), (len(acting), -1)
                shared = relative[width:].reshape(flat) @ slopes[width:].reshape(flat).T
                information[acting[:, None], acting] += shared

        value += self.is_far @ np.log(4 * rates * (1 - rates)) - self.costs @ rates
        value -= labels.mass.sum() * labels.problem.penalty(params) / 2
        if self.shrinkage is not None:
            pull = self.shrinkage * (shrunk := labels.shrunk(eta))
            tail = PRIOR_TAIL * len(params)
            strain = np.vdot(pull, shrunk) / (2 * tail)
            value -= tail * np.log1p(strain)
            scores[:width] -= pull / (1 + strain)
            for place in range(width):
                curvature[place, place] += self.shrinkage / (1 + strain)
        # Rates that add up to more than one give negative chances.
        value = value if clean.min() >= 0 else -np.inf
        return Point(
            params, rates, eta, value, clean, scores[:width], curvature[:width],
            scores[width:], curvature[width:], information,
        )  # fmt: skip

    def _chances(
        self, eta: Array, rates: Array, acting: Array, applies: Array | None
    ) -> tuple[Array, Array, Array]:
        """Return each label's chance (K, n), its slopes (J + M, K, n), and its unflipped share."""
        mu, slopes = self.labels.probabilities(eta)
        mu = np.maximum(mu, LEAST_CHANCE)
        if not len(acting):
            return mu, slopes, mu
        flows, rates = self._flows[acting], rates[acting]
        if applies is None:
            mixing = np.eye(len(mu)) + (flows.T @ rates).T
            chances, slopes, rate_slopes = mixing @ mu, mixing @ slopes, flows @ mu
            kept = mixing.diagonal()[:, None]
        else:
            local = rates[:, None] * applies
            rate_slopes = (flows @ mu) * applies[:, None]
            chances = mu + (rate_slopes.T @ rates).T
            slopes = slopes + np.einsum("mjkn,mn->jkn", flows[:, None] @ slopes, local)
            kept = 1 + flows.diagonal(axis1=1, axis2=2).T @ local
        chances = np.maximum(chances, LEAST_CHANCE)
        return chances, np.concatenate([slopes, rate_slopes]), kept * mu / chances

    def _divide_rows(self) -> Iterator[tuple[Array | slice, Array, Array, Array | None]]:
        """Yield blocks of rows, each with its mass, the channels that act, and where they do.

        Most rows share one set of channels. The rest follow in blocks of their own, which
        overwrite them, so that a channel of few rows costs little.
        """
        mass, width = self.labels.mass, 2 * self.labels.nclasses
        applies = np.array([channel.rows for channel in self.channels], bool).reshape(-1, len(mass))
        common = 2 * np.count_nonzero(applies, axis=1) > len(mass)
        odd = (applies != common[:, None]).any(axis=0)
        if odd.any() and len(mass) < FEW_ROWS:
            odd[:] = True
        for rows in blocks(0 if odd.all() else len(mass), width):
            yield rows, mass[rows] * ~odd[rows], np.flatnonzero(common), None
        others = np.flatnonzero(odd)
        for part in blocks(len(others), width):
            chosen = others[part]
            yield chosen, mass[chosen], np.arange(len(common)), applies[:, chosen]
