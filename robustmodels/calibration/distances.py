"""Calibrate a fit to a cloud of rows: each row is judged by its distance from the others."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr

from robustmodels.arrays import Array, quantile
from robustmodels.calibration.mixture import SEED_RESIDUAL, Curve, Mixture, shares
from robustmodels.calibration.shapes import Test
from robustmodels.driver import Control, alternate
from robustmodels.fit import Bulk, Fit

if TYPE_CHECKING:
    from robustmodels.problems.multivariate import Multivariate

# Calibration starts from the near rows within three standard deviations of the search's fit.
START_SCORE = 3.0
# The normal scores over which a clean row's weight is averaged, and their chances.
NODES = np.linspace(-5, 6, 45)
CHANCES = np.exp(-(NODES**2) / 2) / np.exp(-(NODES**2) / 2).sum()


@dataclass(frozen=True, kw_only=True)
class CloudFit(Fit):
    """A fit with the `shape` that measures rows, and if calibrated the `curve` that weighs them."""

    shape: Any
    curve: Curve | None = None


class State(NamedTuple):
    """A shape, and the weights that it was fitted under."""

    shape: Any
    weights: Array


class Standardised:
    """A cloud whose per-row value is a normal score, and whose solve undoes the weights' bias."""

    def __init__(self, problem: Multivariate, mixture: Mixture) -> None:
        self.problem, self.mixture, self.counts = problem, mixture, problem.counts
        self.df: list[float] = []

    def loss(self, state: State) -> Array:
        tests = state.shape.tests(self.problem.cloud, state.weights)
        self.df = [test.df for test in tests]
        return normal_scores(tests)

    def solve(self, weights: Array, start: State) -> State:
        lost = 1 - np.average(weights, weights=self.counts)
        shrinkage = [
            _shrinkage(self.mixture.curve, sign, df, lost)
            for sign, df in zip((1, -1), self.df, strict=False)
        ]
        return State(self.problem.describe(weights, shrinkage, start.shape), weights)

    def change(self, old: State, new: State) -> float:
        return old.shape.distance_to(new.shape)


def calibrate(problem: Multivariate, bulk: Bulk, control: Control, pilot: Any) -> Fit:
    """Run the driver on the standardised problem."""
    mixture = Mixture(bulk.eps, np.zeros(problem.nobs, bool), problem.counts, pilot and pilot.curve)
    if pilot:
        state = State(problem.carried_over(pilot.shape), np.zeros(problem.nobs))
    else:
        weights = 1.0 * ((np.abs(_search_scores(problem, bulk)) < START_SCORE) & ~bulk.far(problem))
        state = State(problem.describe(weights), weights)
    state, _, status, history = alternate(
        Standardised(problem, mixture), mixture, state, control, "calibration"
    )
    return CloudFit(
        params=state.shape.params,
        weights=state.weights,
        status=status,
        history=history,
        calibrated=True,
        shape=state.shape,
        curve=mixture.curve,
        **shares(state.weights, problem.counts),
    )


def doubtful_share(problem: Multivariate, bulk: Bulk) -> float:
    """Return the share of rows that stand out from the search's fit."""
    return float(np.mean(np.abs(_search_scores(problem, bulk)) > SEED_RESIDUAL))


def normal_scores(tests: list[Test]) -> Array:
    """Score each row by its worst test: positive for the first, and negative for a second.

    Each tail of the result is then normal, and each kind of outlier gets a bump of its own.
    """
    first, *rest = (test.normal_scores() for test in tests)
    return np.where(first >= rest[0], first, -rest[0]) if rest else first


def _search_scores(problem: Multivariate, bulk: Bulk) -> Array:
    """Score the rows against those that the search fits best, rescaled by the median row."""
    losses, near = problem.loss(bulk.run.params), ~bulk.far(problem)
    enough = min((problem.dimension + 2) / near.sum(), 1)
    weights = 1.0 * (near & (losses <= quantile(losses[near], max(1 - bulk.eps, enough))))
    tests = problem.describe(weights).tests(problem.cloud, weights)
    factors = (quantile(test.ratio[near], 0.5) * test.df / chdtri(test.df, 0.5) for test in tests)
    return normal_scores(
        [t._replace(ratio=t.ratio / max(f, 1)) for t, f in zip(tests, factors, strict=True)]
    )


def _shrinkage(curve: Curve, sign: int, df: float, lost: float) -> float:
    """Return E[w·d²] / (E[w]·E[d²]), the factor by which the weights shrink a clean variance.

    No more is put back than the rows' `lost` share of weight can have taken, so a fit that keeps
    every row is the classical one.
    """
    kept = CHANCES * curve(sign * NODES.clip(0))
    squares = _chi_square_nodes(round(df, 1))
    factor = (kept @ squares) / kept.sum() / (CHANCES @ squares)
    return 1 - (1 - factor) * min(lost / max(1 - kept.sum(), 1e-12), 1)


@lru_cache(maxsize=64)
def _chi_square_nodes(df: float) -> Array:
    return chdtri(df, ndtr(-NODES))
