"""The two halves of the calibration by residuals: normal scores out, and weights back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, PerRow, blockwise, by_block, counted, pick, quantile
from robustmodels.calibration.alternation import FREE_PASSES, damped, held
from robustmodels.calibration.studentise import Noise, left_out
from robustmodels.calibration.tails import SLIP, Tails, histogram, learn_tails
from robustmodels.calibration.ties import Ties
from robustmodels.calibration.variance import Columns, VarianceFunction, fit_variance
from robustmodels.core.equations import Linearisation
from robustmodels.core.problem import Estimating
from robustmodels.weighting import Weighting

# A floor or a ceiling is honest if its residuals are within this factor of its neighbours'.
LIKE_NEIGHBOURS = 1.7
# So many rows show where slipped decimals would lie.
SLIP_ROWS = 2000
# After so many passes the tails may not shorten by so many rows. Each honest row lost would
# otherwise move the fit away from the next. A cycle about one gross row is left to the damping.
TWO_WAY_PASSES, DOUBTFUL_ROWS = 6, 2
HALF_NORMAL = histogram(ndtri(np.linspace(0.5, 1, 502)[1:-1]), 1 / 500)[1]


class State(NamedTuple):
    """A refit, with the scale of each row's noise."""

    fit: Linearisation
    variance: VarianceFunction
    noise: Noise
    scales: PerRow
    passes: int

    def scores(self, rows: Array | slice = slice(None)) -> Array:
        """Return the normal scores of these rows."""
        columns = self.fit.residuals, self.scales, self.fit.leverage, self.fit.weights
        return blockwise(self.noise.normal_scores, *(pick(each, rows) for each in columns))


class Scored(NamedTuple):
    """The rows' normal scores, and how to find their histogram were each decimal slipped."""

    scores: Array
    slips: Callable[[], Array]


@dataclass(frozen=True)
class Standardised:
    """A model whose per-row value is the normal score of its residual.

    Attributes
    ----------
    tied : ndarray
        Marks the rows at the response's common value.
    ordinary : ndarray
        The rows from which the variance function is learned.
    terms : Columns or None
        Their covariates; None if the variance function is not to be learned anew.
    strict : bool
        Whether a term needs more evidence, as it does against a normal reading.
    """

    problem: Estimating
    tied: Array
    ordinary: Array
    terms: Columns | None
    strict: bool = False

    @property
    def counts(self) -> Array | None:
        return self.problem.counts

    def loss(self, state: State) -> Scored:
        return Scored(state.scores(), partial(self._slips, state))

    def solve(self, weights: Array, start: State) -> State:
        fit = self.problem.refit(weights, start.fit.params, start.fit)
        return self.standardise(fit, start.variance, start.passes + 1)

    def change(self, old: State, new: State) -> float:
        is_exact = new.noise.variance <= new.noise.least
        return 0.0 if is_exact else float(np.sqrt(new.fit.travel / new.noise.variance))

    def standardise(self, fit: Linearisation, variance: VarianceFunction, passes: int) -> State:
        """Learn the scale of a refit's residuals."""
        problem, rows = self.problem, self.ordinary
        predictor = problem.variance_predictor(fit.predictor)
        if self.terms and passes <= FREE_PASSES:
            residuals = left_out(fit.residuals[rows], fit.leverage[rows], fit.weights[rows])
            variance = self.variance_of(residuals, predictor)
        scales = blockwise(variance.scales, problem.covariates, predictor, problem.size)

        def sums(residuals: Array, scales: PerRow, mass: Array, tied: Array) -> list[float]:
            squares, untied = np.minimum((residuals / scales) ** 2, 1e290), np.where(tied, 0, mass)
            return [mass.dot(squares), mass.sum(), untied.dot(squares), untied.sum()]

        mass = counted(fit.weights, problem.counts)
        totals = by_block(sums, fit.residuals, scales, mass, self.tied).sum(axis=0)
        every, untied = totals[:2], totals[2:]
        # Ties say nothing about spread, and could pull it to zero.
        spent = max(every[0], every[1] * untied[0] / max(untied[1], 1))
        df = max(every[1] - fit.used, 1e-3)
        noise = Noise(max(spent / df, fit.least), df, fit.least, fit.slack)
        return State(fit, variance, noise, scales, passes)

    def _slips(self, state: State) -> Array:
        fit, noise, scales = state.fit, state.noise, state.scales
        rows = self.problem.spaced_rows(SLIP_ROWS)
        residuals = self.problem.residuals_if(SLIP, fit, rows)
        scores = noise.normal_scores(residuals, pick(scales, rows), fit.leverage[rows], 0.0)
        # Rejected rows count too, or a tail once cut off would pass for a copy of the rest.
        return histogram(scores, counted(1.0 * ~np.isnan(residuals), pick(self.counts, rows)))

    def variance_of(self, residuals: Array, predictor: Array) -> VarianceFunction:
        """Fit the variance function to the residuals of the `ordinary` rows."""
        if not self.terms:
            return VarianceFunction()
        size, ncols = pick(self.problem.size, self.ordinary), self.problem.covariates.shape[1]
        return fit_variance(
            residuals, self.terms, ncols, predictor[self.ordinary], size, self.strict
        )


class Learned(NamedTuple):
    """The tails, and the least weight of the rows at each honest floor or ceiling."""

    tails: Tails
    bounds: dict[float, float]


@dataclass(frozen=True)
class Posterior:
    """The rule under which a row's weight is the probability that it is not an error.

    Attributes
    ----------
    normal : bool
        Whether the tails are taken to be normal.
    prior : ndarray or float
        That probability before the residual is seen.
    high_leverage : ndarray
        Marks the rows of high leverage, which a common response does not clear.
    """

    eps: float
    normal: bool
    ties: Ties
    response: Array
    prior: PerRow
    high_leverage: Array

    def reweight(self, losses: Scored, counts: Array | None, last: Weighting | None) -> Weighting:
        learned = held(last) or self._learn(losses.scores, losses.slips, counts)
        if last and last.state and last.state.passes >= TWO_WAY_PASSES:
            learned = _no_shorter(learned, last.state.learned, histogram(losses.scores))
        return damped(self.weights(losses.scores, learned), learned, last)

    def weights(self, scores: Array, learned: Learned) -> Array:
        """Weigh the rows by their normal scores."""

        def weigh(scores: Array, response: Array, prior: PerRow, high_leverage: Array) -> Array:
            weights = learned.tails(scores)
            # At high leverage a small weight has nearly the pull of a whole one.
            weights[high_leverage] = (2 * weights[high_leverage] - 1).clip(0)
            least = self.ties.honest(response)
            for value, weight in learned.bounds.items():
                least = np.maximum(least, weight * (response == value))
            return np.maximum(weights, least * ~high_leverage) * prior

        return blockwise(weigh, scores, self.response, self.prior, self.high_leverage)

    def histogram(self, scores: Array, mass: PerRow) -> Array:
        """Count the scores. A common response's would be a spike, and count as normal ones."""
        if np.isnan(self.ties.common):
            return histogram(scores, mass)
        tied = self.response == self.ties.common
        counts = histogram(scores, mass * ~tied)
        spikes = np.bincount(scores > 0, mass * tied, 2)
        return counts + np.minimum(spikes, counts.sum(axis=1))[:, None] * HALF_NORMAL

    def _learn(self, scores: Array, slips: Callable[[], Array], counts: Array | None) -> Learned:
        def typical(rows: Array) -> float:
            return quantile(np.abs(scores[rows]), 0.5, pick(counts, rows))

        mass: PerRow = self.prior if counts is None else self.prior * counts
        heaps = [] if self.normal else self.ties.heaps(self.response)
        heaps = [heap for heap in heaps if typical(heap[0]) < LIKE_NEIGHBOURS * typical(heap[1])]
        if heaps:
            mass = mass * np.ones(len(scores))
        for rows, _ in heaps:  # Out in a tail, they would pass for a component.
            mass[rows[np.abs(scores[rows]) > 2]] = 0  # type: ignore[index]
        known = None if self.normal else slips()
        tails = learn_tails(self.histogram(scores, mass), self.eps, self.normal, known=known)
        bounds = {
            self.response[rows[0]]: np.average(tails(scores[near]), weights=pick(counts, near))
            for rows, near in heaps
        }
        return Learned(tails, bounds)


def _no_shorter(new: Learned, old: Learned, counts: Array) -> Learned:
    longer = np.maximum(new.tails.weights, old.tails.weights)
    if np.vdot(counts, longer - new.tails.weights) < DOUBTFUL_ROWS:
        return new
    return new._replace(tails=new.tails._replace(weights=longer))
