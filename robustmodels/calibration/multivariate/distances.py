"""Calibrate a fit to a cloud of rows: each row is judged by its distance from the others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from scipy.special import chdtri, ndtr

from robustmodels.arrays import Array, counted, mean_of, pick, quantile
from robustmodels.backends.cloud import Cloud
from robustmodels.calibration.mixture import SEED_RESIDUAL, Mixture, WeightCurve, shares
from robustmodels.calibration.multivariate.clusters import Lookout
from robustmodels.calibration.multivariate.shapes import LEAST_SCORE, Shape, Test
from robustmodels.core.driver import Control, alternate
from robustmodels.core.fit import Bulk, Fit

if TYPE_CHECKING:
    from robustmodels.models.multivariate import Multivariate

# Calibration starts from the near rows within three standard deviations of the search's fit.
START_SCORE = 3.0
# Under the first score a row keeps its weight, and over the second it has none. A pilot's scores
# are good to a few tenths, so only the rows between them need scoring again.
SAFE_SCORE, LOST_SCORE = 1.5, 8.0
# Wide enough that the slope of the weights does not hang on a single row.
SLOPE_STEP = 0.1
# The normal scores over which a clean row's weight is averaged, and their chances.
NODES = np.linspace(-5, 6, 45)
CHANCES = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()


@dataclass(frozen=True, kw_only=True)
class CloudFit(Fit):
    """A fit with the `shape` that measures rows, and if calibrated the `curve` that weighs them."""

    shape: Shape
    curve: WeightCurve | None = None
    lookout: Lookout | None = None

    def weigh(self, cloud: Cloud) -> Array:
        """Return the chance that each of some new rows is clean."""
        assert self.curve is not None and self.lookout is not None
        along = cloud.along(self.lookout.directions)
        tests = self.shape.tests(cloud, 0.0) + self.lookout.tests(along, 0.0)
        return self.curve(normal_scores(tests))

    def stiffness(self, cloud: Cloud, counts: Array | None) -> float:
        """Return the bread of the location's sandwich: the slope of Σ w·(z - m) in m.

        It is less than Σw, since a move of m shifts weight to the rows that it moves towards.
        """
        mass = counted(self.weights, counts)
        if self.curve is None:
            return mass.sum()
        doubted = np.flatnonzero((self.weights > 0) & (self.weights < 1))
        test = self.shape.tests(cloud.take(doubted), self.weights[doubted])[0]
        nearer, further = (
            self.curve(test._replace(ratio=test.ratio * np.exp(step)).normal_scores())
            for step in (-SLOPE_STEP, SLOPE_STEP)
        )
        slope = counted(further - nearer, pick(counts, doubted)).sum() / SLOPE_STEP / test.df
        return max(mass.sum() + slope, mass.sum() / 2)


class State(NamedTuple):
    """A shape, and the weights that it was fitted under."""

    shape: Shape
    lookout: Lookout
    weights: Array


class Standardised:
    """A cloud whose per-row value is a normal score, and whose solve undoes the weights' bias."""

    def __init__(
        self, problem: Multivariate, mixture: Mixture, directions: Array, has_pilot: bool
    ) -> None:
        self.directions, self.along = directions, problem.cloud.along(directions)
        self.problem, self.mixture, self.counts = problem, mixture, problem.counts
        self.df: list[float] = []
        self.has_pilot, self.scores = has_pilot, np.empty(problem.nobs)
        # The rows that each pass scores anew.
        self.cloud, self.rows = problem.cloud, cast(Any, slice(None))

    def loss(self, state: State) -> Array:
        weights = state.weights[self.rows]
        tests = state.shape.tests(self.cloud, weights)
        self.df = [test.df for test in tests]
        tests += state.lookout.tests(self.along[:, self.rows], weights)
        self.scores[self.rows] = normal_scores(tests)
        size = np.abs(self.scores)
        if self.has_pilot and self.cloud is self.problem.cloud:
            self.rows = np.flatnonzero((size > SAFE_SCORE) & (size < LOST_SCORE))
            self.cloud = self.cloud.take(self.rows)
        # The better half always counts, or under heavy tails each rejection would bring the next.
        if mean_of(size > SAFE_SCORE, self.counts) > 0.5:
            middle = quantile(size, 0.5, self.counts)
            return np.where(size <= middle, self.scores.clip(-SAFE_SCORE, SAFE_SCORE), self.scores)
        return self.scores.copy()

    def solve(self, weights: Array, start: State) -> State:
        lost = 1 - mean_of(weights, self.counts)
        shrinkage = [
            _shrinkage(self.mixture.curve, sign, df, lost)
            for sign, df in zip((1, -1), self.df, strict=False)
        ]
        return self.state(self.problem.describe(weights, shrinkage, start.shape), weights)

    def state(self, shape: Shape, weights: Array) -> State:
        """Complete a shape that was fitted under these weights."""
        lookout = Lookout.fitted(self.directions, self.along, weights, self.counts)
        return State(shape, lookout, weights)

    def change(self, old: State, new: State) -> float:
        """Gauge the step in standard errors, from the weights, of which the shape is a function."""
        moved = mean_of((new.weights - old.weights) ** 2, self.counts)
        return START_SCORE * float(np.sqrt(moved))


def calibrate(problem: Multivariate, bulk: Bulk, control: Control, pilot: Any) -> Fit:
    """Run the driver on the standardised problem."""
    mixture = Mixture(bulk.eps, np.zeros(problem.nobs, bool), problem.counts, pilot and pilot.curve)
    wrapper = Standardised(problem, mixture, cast(Any, bulk.remoteness).directions, bool(pilot))
    if pilot:
        state = State(replace(pilot.shape, sums=None), pilot.lookout, np.zeros(problem.nobs))
    else:
        weights = 1.0 * ((np.abs(_search_scores(problem, bulk)) < START_SCORE) & ~bulk.far(problem))
        state = wrapper.state(problem.describe(weights), weights)
    state, _, status, history = alternate(wrapper, mixture, state, control, "calibration")
    return CloudFit(
        params=state.shape.params,
        weights=state.weights,
        status=status,
        history=history,
        calibrated=True,
        shape=state.shape,
        lookout=state.lookout,
        curve=mixture.curve,
        **cast(Any, shares(state.weights, problem.counts)),
    )


def doubtful_share(problem: Multivariate, bulk: Bulk) -> float:
    """Return the share of rows that stand out from the search's fit."""
    doubtful = np.abs(_search_scores(problem, bulk)) > SEED_RESIDUAL
    return float(np.mean(doubtful | bulk.far(problem)))


def normal_scores(tests: list[Test]) -> Array:
    """Score each row by its worst test: positive for the first, and negative for any other.

    Each tail of the result is then normal, and each kind of outlier gets a bump of its own.
    """
    first, *rest = (test.normal_scores() for test in tests)
    if not rest:
        return first
    # The worst of m tests has m times the tail of one.
    second = np.sqrt((np.max(rest, axis=0) ** 2 - 2 * np.log(len(rest))).clip(0))
    return np.where(first >= second, first, -second)


def _search_scores(problem: Multivariate, bulk: Bulk) -> Array:
    """Score the rows against those that the search fits best, rescaled by the median row."""
    losses, near = problem.loss(bulk.run.params), ~bulk.far(problem)
    # The bulk is a majority, and fewer rows could be flat by chance.
    enough = min((problem.nobs + problem.dimension + 1) / 2 / near.sum(), 1)
    weights = 1.0 * (near & (losses <= quantile(losses[near], max(1 - bulk.eps, enough))))
    tests = problem.describe(weights).tests(problem.cloud, weights)
    factors = (quantile(test.ratio[near], 0.5) * test.df / chdtri(test.df, 0.5) for test in tests)
    return normal_scores(
        [t._replace(ratio=t.ratio / max(f, 1)) for t, f in zip(tests, factors, strict=True)]
    )


def _shrinkage(curve: WeightCurve, sign: int, df: float, lost: float) -> float:
    """Return E[w·d²] / (E[w]·E[d²]), the factor by which the weights shrink a clean variance.

    No more is put back than the rows' `lost` share of weight can have taken, so a fit that keeps
    every row is the classical one.
    """
    kept = CHANCES * curve(sign * NODES.clip(LEAST_SCORE))
    squares = _chi_square_nodes(round(df, 1))
    factor = (kept @ squares) / kept.sum() / (CHANCES @ squares)
    return 1 - (1 - factor) * min(lost / max(1 - kept.sum(), 1e-12), 1)


@lru_cache(maxsize=64)
def _chi_square_nodes(df: float) -> Array:
    return chdtri(df, ndtr(-NODES))
