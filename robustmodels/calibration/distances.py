"""Calibrate a fit to rows with no response: each is judged by its distance from the others."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from robustmodels.arrays import Array, PerRow, counted, mean_of, pick, quantile
from robustmodels.backends.cloud import Cloud
from robustmodels.calibration.alternation import (
    DOUBTFUL_SIZE,
    START_SIZE,
    Assumptions,
    damped,
    finished,
    first_control,
    held,
    is_textbook,
    jarque_bera,
    resumed,
)
from robustmodels.calibration.studentise import student_scores
from robustmodels.calibration.tails import Tails, histogram, learn_tails
from robustmodels.core.driver import Control, Run, alternate
from robustmodels.core.fit import Bulk, Fit
from robustmodels.models.multivariate.base import Multivariate, ShapedFit
from robustmodels.models.multivariate.shapes import Shape, hotelling
from robustmodels.weighting import Weighting

# Wide enough that the slope of the weights does not hang on a single row.
SLOPE_STEP = 0.1
# Leaving rows out shrinks the covariance and so lengthens their distances, which makes a gap of its
# own. A component therefore pays more for each row than it does among residuals.
ROW_PENALTY = 0.6
# A direction is chosen for how far some rows lie along it, so its scores are shrunk by this.
SELECTION = 0.85
# The kept rows' distances pass for those of a normal cloud under this Jarque-Bera statistic.
NORMAL_CLOUD = 9.0


class Projections(NamedTuple):
    """Directions that lead to clusters, with the weighted rows' mean and variance along each."""

    directions: Array
    means: Array
    variances: Array
    mass: float

    @classmethod
    def fitted(cls, directions: Array, cloud: Cloud, mass: Array) -> "Projections":
        """Fit to the rows' positions in the (m, p) directions."""
        along, total = cloud.along(directions), mass.sum()
        means = along @ mass / total
        return cls(
            directions, means, (along - means[:, None]) ** 2 @ mass / max(total - 1, 1), total
        )

    def scores(self, cloud: Cloud, weights: PerRow) -> list[Array]:
        """Return the normal score of how far each row lies towards each cluster."""
        gaps = (cloud.along(self.directions) - self.means[:, None]) / self.variances[:, None] ** 0.5
        tests = (hotelling(gap**2, 1, self.mass, weights, True) for gap in gaps)
        return [
            np.copysign(SELECTION * student_scores(test.ratio.clip(1e-12), test.spare), gap)
            for test, gap in zip(tests, gaps, strict=True)
        ]


class State(NamedTuple):
    """A shape, and the weights that it was fitted under."""

    shape: Shape
    projections: Projections
    weights: PerRow

    def scores(self, cloud: Cloud) -> list[Array]:
        """Return the rows' normal scores in each test."""
        own = [test.scores() for test in self.shape.tests(cloud, self.weights)]
        return own + self.projections.scores(cloud, self.weights)


class DistanceModel(NamedTuple):
    """All that the calibration learned: for each test, its tails and whether they are normal."""

    state: State
    normal: list[bool]
    tails: list[Tails]

    def weigh(self, cloud: Cloud) -> Array:
        """Return the probability that each of some new rows is not an error."""
        return _weights(self.tails, self.state.scores(cloud))

    def bread(self, cloud: Cloud, weights: Array, counts: Array | None) -> float:
        """Return the slope of Σ w·(z - m) in the location m.

        It is less than Σw, since a move of m shifts weight to the rows that it moves towards.
        """
        mass, doubted = (
            counted(weights, counts).sum(),
            np.flatnonzero((weights > 0) & (weights < 1)),
        )
        test = self.state.shape.tests(cloud.take(doubted), weights[doubted])[0]
        nearer, further = (
            _weights(self.tails, [test._replace(ratio=test.ratio * np.exp(step)).scores()])
            for step in (-SLOPE_STEP, SLOPE_STEP)
        )
        slope = counted(further - nearer, pick(counts, doubted)).sum() / SLOPE_STEP / test.df
        return max(mass + slope, mass / 2)


@dataclass(frozen=True)
class Standardised:
    """A model whose per-row values are the normal scores of its distances."""

    problem: Multivariate
    directions: Array

    @property
    def counts(self) -> Array | None:
        return self.problem.counts

    def loss(self, state: State) -> list[Array]:
        return state.scores(self.problem.cloud)

    def solve(self, weights: Array, start: State | None) -> State:
        mass = counted(weights, self.counts)
        projections = Projections.fitted(self.directions, self.problem.cloud, mass)
        return State(self.problem.describe(weights, start and start.shape), projections, weights)

    def change(self, old: State, new: State) -> float:
        """Gauge the step in standard errors, from the weights, of which the shape is a function."""
        return START_SIZE * float(
            np.sqrt(mean_of(np.square(new.weights - old.weights), self.counts))
        )


class Posterior(NamedTuple):
    """The rule under which a row has the least of the weights that its tests give it."""

    eps: float
    normal: list[bool]

    def reweight(self, losses: Any, counts: Array | None, last: Weighting | None) -> Weighting:
        tails = held(last) or [
            learn_tails(
                histogram(scores, 1.0 if counts is None else counts), self.eps, normal, ROW_PENALTY
            )
            for scores, normal in zip(losses, self.normal, strict=False)
        ]
        return damped(_weights(tails, losses), tails, last)


def calibrate(problem: Multivariate, bulk: Bulk, assume: Assumptions, control: Control) -> Fit:
    """Learn from a problem that has no frequency weights, starting from the search's bulk."""
    directions = bulk.remoteness.directions  # type: ignore[attr-defined]
    kept = (_search_scores(bulk) < START_SIZE) & ~bulk.far(bulk.sample)
    state = Standardised(bulk.sample, directions).solve(1.0 * kept, None)
    state = state if problem is bulk.sample else _detached(state)

    model, rule = (
        Standardised(problem, directions),
        Posterior(bulk.eps, [True] * (2 + len(directions))),
    )
    run = alternate(model, rule, state, first_control(control), "calibration")
    scores, weights = model.loss(run.params), run.weighting.weights
    # Any skewed cloud has directions along which it looks like a normal core and a cluster.
    is_normal = jarque_bera(histogram(scores[0], weights)) < NORMAL_CLOUD
    tests = zip(scores, run.weighting.state.learned, strict=True)
    normal = [is_textbook(histogram(each), tails, bulk.eps) for each, tails in tests]
    for test in range(len(normal) - len(directions), len(normal)):
        normal[test] &= is_normal
    normal = [bool(each) or assume.tails == "family" for each in normal]
    run = alternate(model, Posterior(bulk.eps, normal), resumed(run), control, "calibration")
    return _fit(problem, run, normal)


def extend(problem: Multivariate, pilot: Fit, control: Control) -> Fit:
    """Carry the fit to a sample over to all the rows."""
    assert pilot.bulk is not None
    state, normal, _ = pilot.calibration
    model, rule = (
        Standardised(problem, state.projections.directions),
        Posterior(pilot.bulk.eps, normal),
    )
    return _fit(problem, alternate(model, rule, state, control, "calibration"), normal)


def doubtful_share(problem: Multivariate, bulk: Bulk) -> float:
    """Bound, cheaply and generously, the share of rows that a calibration might reject."""
    return float(np.mean((_search_scores(bulk) > DOUBTFUL_SIZE) | bulk.far(problem)))


def _weights(tails: list[Tails], scores: list[Array]) -> Array:
    # No row is too near the centre.
    return np.min([each(np.maximum(z, 0)) for each, z in zip(tails, scores, strict=False)], axis=0)


def _detached(state: State) -> State:
    """Let a state judge rows that had no part in it."""
    return state._replace(shape=replace(state.shape, sums=None), weights=0.0)  # type: ignore[type-var]


def _search_scores(bulk: Bulk) -> Array:
    """Score the searched rows against those that fit best, rescaled by the median row."""
    problem = bulk.sample
    losses, near = problem.loss(bulk.run.params), ~bulk.far(problem)
    # The bulk is a majority, and fewer rows could be flat by chance.
    enough = min((problem.nobs + problem.dimension + 1) / 2 / near.sum(), 1)
    weights = 1.0 * (near & (losses <= quantile(losses[near], max(1 - bulk.eps, enough))))
    scores = []
    for test in problem.describe(weights).tests(problem.cloud, weights):
        factor = quantile(test.ratio[near], 0.5) * test.df / chdtri(test.df, 0.5)
        scores.append(test._replace(ratio=test.ratio / max(factor, 1)).normal_scores())
    return np.max(scores, axis=0)


def _fit(problem: Multivariate, run: Run, normal: list[bool]) -> Fit:
    state = _detached(run.params)
    found = DistanceModel(state, normal, run.weighting.state.learned)
    fields = finished(run, state.shape.params, problem.counts, calibration=found)
    return ShapedFit(**fields, shape=state.shape)
