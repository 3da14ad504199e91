"""Calibrate a fit to rows with no response: each is judged by its distance from the others.

A first reading takes the clean rows to be normal. It stands only if what it leaves is a normal
core, with the rejected rows scattered all around. Otherwise the tails are learned, and rows are
rejected only where they stand well apart or would dominate the variance.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from robustmodels.arrays import Array, PerRow, counted, mean_of, pick, quantile, total
from robustmodels.backends.cloud import Cloud
from robustmodels.calibration.alternation import (
    START_SIZE,
    Assumptions,
    damped,
    finished,
    first_control,
    held,
    resumed,
)
from robustmodels.calibration.margins import K, Margin, column_margin, distance_margin
from robustmodels.calibration.tails import SIZES, Tails, histogram, learn_tails, rounded
from robustmodels.core.driver import Control, Run, alternate
from robustmodels.core.fit import Bulk, Fit, far_rows
from robustmodels.core.remoteness import FAR_TAIL, MOST_REMOTE
from robustmodels.models.multivariate.base import Multivariate, ShapedFit
from robustmodels.models.multivariate.clusters import Cluster
from robustmodels.models.multivariate.shapes import Shape, Test
from robustmodels.weighting import Weighting

# Wide enough that the slope of the weights does not hang on a single row.
SLOPE_STEP = 0.1
# A normal core passes each of its tests within this many standard errors.
CRITICAL = 3.0
GROSS = 20.0
LOG = {}


class Column(NamedTuple):
    """The tails of one column."""

    position: int
    margin: Margin

    def weigh(self, cloud: Cloud) -> Array:
        """Return the probability that each row's value is not an error."""
        return self.margin(cloud.rows[:, self.position])


class State(NamedTuple):
    """A shape, and the weights that it was fitted under."""

    shape: Shape
    weights: PerRow

    def tests(self, cloud: Cloud) -> list[Test]:
        """Test each row against the others."""
        return self.shape.tests(cloud, self.weights)

    def within(self, cloud: Cloud, deviations: float) -> Array:
        """Mark the rows that a step of this size, in one direction, would make ordinary."""
        tests = self.tests(cloud)
        return np.max([test.df * (test.ratio - 1) for test in tests], axis=0) < deviations**2


class DistanceModel(NamedTuple):
    """All that the calibration learned: the tails of each distance, and of some directions."""

    state: State
    normal: bool
    tails: list[Margin]
    margins: list[Column | Cluster]

    def weigh(self, cloud: Cloud) -> Array:
        """Return the probability that each of some new rows is not an error."""
        scores = [test.scores() for test in self.state.tests(cloud)]
        return np.minimum(_weights(self.tails, scores), _ceiling(self.margins, cloud))

    def bread(self, cloud: Cloud, weights: Array, counts: Array | None) -> float:
        """Return the slope of Σ w·(z - m) in the location m.

        It is less than Σw, since a move of m shifts weight to the rows that it moves towards.
        """
        mass = counted(weights, counts).sum()
        doubted = np.flatnonzero((weights > 0) & (weights < 1))
        test = self.state.shape.tests(cloud.take(doubted), weights[doubted])[0]
        nearer, further = (
            _weights(self.tails, [test._replace(ratio=test.ratio * np.exp(step)).scores()])
            for step in (-SLOPE_STEP, SLOPE_STEP)
        )
        slope = counted(further - nearer, pick(counts, doubted)).sum() / SLOPE_STEP / test.df
        return max(mass + slope, mass / 2)


@dataclass(frozen=True)
class Distances:
    """A model whose per-row values are the tests of its distances."""

    problem: Multivariate

    @property
    def counts(self) -> Array | None:
        return self.problem.counts

    def loss(self, state: State) -> list[Test]:
        return state.tests(self.problem.cloud)

    def solve(self, weights: Array, start: State | None) -> State:
        return State(self.problem.describe(weights, start and start.shape), weights)

    def change(self, old: State, new: State) -> float:
        """Gauge the step in standard errors, from the weights, of which the shape is a function."""
        squares = np.square(new.weights - old.weights)
        return START_SIZE * float(np.sqrt(mean_of(squares, self.counts)))


class Posterior(NamedTuple):
    """The rule under which a row has the least weight of its tests and of the margins."""

    eps: float
    normal: bool
    ceiling: PerRow

    def reweight(self, tests: Any, counts: Array | None, last: Weighting | None) -> Weighting:
        scores = [test.scores() for test in tests]
        free = np.broadcast_to(self.ceiling > 0, len(scores[0]))
        rows, counts = total(len(free), counts), pick(counts, free)
        tails = held(last) or [
            self._learn(each[free], counts, rows + test.df)
            for each, test in zip(scores, tests, strict=True)
        ]
        return damped(np.minimum(_weights(tails, scores), self.ceiling), tails, last)

    def _learn(self, scores: Array, counts: Array | None, rows: float) -> Margin:
        if self.normal:
            margin = Margin(_normal_tails(histogram(scores, 1.0 if counts is None else counts), self.eps))
        else:
            margin = distance_margin(scores, counts, self.eps)
        return margin.capped(max(np.sqrt(rows / 2), CRITICAL + 0.5) * K["cap"])


def calibrate(problem: Multivariate, bulk: Bulk, assume: Assumptions, control: Control) -> Fit:
    """Learn from a problem that has no frequency weights, starting from the search's bulk."""
    model, cloud, eps = Distances(problem), problem.cloud, bulk.eps
    state = Distances(bulk.sample).solve(1.0 * _central_rows(bulk), None)
    state = state if problem is bulk.sample else _detached(state)
    margins: list[Column | Cluster] = list(bulk.remoteness.clusters)  # type: ignore[attr-defined]
    rule = Posterior(eps, True, _ceiling(margins, cloud))
    run = alternate(model, rule, state, first_control(control), "calibration")
    start: Any = resumed(run)
    has_core = assume.tails == "family" or _has_normal_core(problem, run.params)
    apart = problem.data[(run.params.weights < 0.5) & (rule.ceiling > 0) & run.params.within(cloud, K["S"])]
    LOG.update(core=has_core, first=np.mean(run.params.weights < .5), cl=len(margins))
    if assume.tails != "family" and not (has_core and _are_scattered(run.params.shape.whitened(apart))):
        margins = margins * has_core + _long_columns(problem, eps)
        rule = Posterior(eps, False, _ceiling(margins, cloud))
        weights = np.maximum(run.params.weights, run.params.within(cloud, K["start"]))
        start = model.solve(np.minimum(weights, rule.ceiling), None)
    run = alternate(model, rule, start, control, "calibration")

    if assume.tails == "family" or not (group := _subpopulation(problem, run.params, eps)).any():
        return _fit(problem, run, rule.normal, margins)
    margins = [each for each in margins if each.weigh(cloud)[group].mean() > 0.5]
    start = model.solve(np.maximum(run.params.weights, group), None)
    rule = Posterior(eps, False, _ceiling(margins, cloud))
    run = alternate(model, rule, start, control, "calibration")
    note = (
        f"About {group.mean():.0%} of the rows form a group of their own. That is more than "
        f"eps = {eps:g}, so they are taken for a subpopulation and kept. Raise eps to reject them."
    )
    return replace(_fit(problem, run, False, margins), notes=(note,))


def extend(problem: Multivariate, pilot: Fit, control: Control) -> Fit:
    """Carry the fit to a sample over to all the rows."""
    assert pilot.bulk is not None
    if problem.counts is not None and len(pilot.weights) == problem.counts.sum():
        # The sample was every copy of every row, so nothing is left to learn.
        last_copies = problem.counts.cumsum().astype(int) - 1
        return replace(pilot, weights=pilot.weights[last_copies], history=pilot.history[-1:])
    state, normal, _, margins = pilot.calibration
    rule = Posterior(pilot.bulk.eps, normal, _ceiling(margins, problem.cloud))
    run = alternate(Distances(problem), rule, state, control, "calibration")
    return replace(_fit(problem, run, normal, margins), notes=pilot.notes)


def _central_rows(bulk: Bulk) -> Array:
    """Mark the searched rows that are near those which fit best, rescaled by the median row."""
    problem = bulk.sample
    # Leaving out more than eps lets a fit see that its budget is too small.
    near = ~far_rows(bulk.remoteness(problem), max(bulk.eps, MOST_REMOTE), None)
    losses = problem.loss(bulk.run.params)
    # The bulk is a majority, and fewer rows could be flat by chance.
    enough = min((problem.nobs + problem.dimension + 1) / 2 / near.sum(), 1)
    weights = 1.0 * (near & (losses <= quantile(losses[near], max(1 - bulk.eps, enough))))
    scores = []
    for test in problem.describe(weights).tests(problem.cloud, weights):
        factor = quantile(test.ratio[near], 0.5) * test.df / chdtri(test.df, 0.5)
        scores.append(test._replace(ratio=test.ratio / max(factor, 1)).normal_scores())
    return near & (np.max(scores, axis=0) < START_SIZE)


def _has_normal_core(problem: Multivariate, state: State) -> bool:
    """Whether no column of the kept rows is skewed, and their distances spread as normal ones."""
    kept = np.flatnonzero(np.asarray(state.weights) > 0.5)
    offsets = problem.data[kept]
    offsets -= offsets.mean(axis=0)
    offsets /= problem.columns.unit
    squares = offsets * offsets
    skewness = np.einsum("ij,ij->j", squares, offsets) / (squares.sum(axis=0) + 1e-20) ** 1.5
    skew = np.abs(skewness).max() * len(kept) / np.sqrt(6)
    variance = max(test.normal_scores()[kept].var() for test in state.tests(problem.cloud))
    spread = (variance - 1) * np.sqrt(len(kept) / 2)
    LOG.update(skew=skew, spread=spread)
    return bool(skew < -ndtri(FAR_TAIL / len(skewness)) and spread < CRITICAL and (spread > -CRITICAL or variance > .9))


def _are_scattered(offsets: Array) -> bool:
    """Rayleigh's test that rows lie in no common direction, as a long tail or a group does."""
    units = offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-300)
    gram = units.T @ units if len(units) > units.shape[1] else units @ units.T
    # The sum of the cosines between rows, and its variance if each row's sign were random.
    agreement, variance = np.sum(units.sum(axis=0) ** 2) - len(units), np.sum(gram**2) - len(units)
    return bool(len(units) < 2 or agreement < CRITICAL * np.sqrt(2 * max(variance, 0)))


def _subpopulation(problem: Multivariate, state: State, eps: float) -> Array:
    """Mark the rejected rows that form one group, if it is too large to be contamination."""
    group = np.asarray(state.weights) < 0.5
    most = eps * problem.nobs + np.sqrt(eps * problem.nobs)
    if group.sum() > most:
        group &= state.within(problem.cloud, GROSS)
    if group.sum() > most:
        offsets = state.shape.whitened(problem.data[group])
        centre = np.median(offsets, axis=0)
        group[group] = offsets @ centre > centre @ centre / 2
    if group.sum() > most:
        # Rows that share one remote value are a code.
        low, high = np.quantile(problem.columns.standardise(problem.data[group]), [0.1, 0.9], 0)
        group &= not np.any((low == high) & (np.abs(low) > CRITICAL))
    return group & (group.sum() > most)


def _long_columns(problem: Multivariate, eps: float) -> list[Column]:
    """Learn the tails of the columns that reach furthest, where a distance would dilute them."""
    ends = np.array([problem.data.min(axis=0), problem.data.max(axis=0)])
    reach, columns = np.abs(problem.columns.standardise(ends)).max(axis=0), []
    for position in np.argsort(-reach)[: min(np.sum(reach > K["reach"]), K["cols"])]:
        margin = column_margin(problem.data[:, position], problem.counts, eps)
        if np.any(margin(ends[:, position]) < 1):
            columns.append(Column(position, margin))
    return columns


def _normal_tails(counts: Array, eps: float) -> Tails:
    """Learn normal tails, but keep as many rows of each size as a normal sample would hold."""
    tails = learn_tails(counts, eps, True)
    expected = np.sum(counts * tails.weights) * np.gradient(ndtr(SIZES))
    least = np.maximum.accumulate(rounded(expected / counts.clip(1))[:, ::-1], axis=1)[:, ::-1]
    return tails._replace(weights=np.maximum(tails.weights, least * K["fdr"]))


def _ceiling(margins: list[Column | Cluster], cloud: Cloud) -> PerRow:
    return np.min([each.weigh(cloud) for each in margins], axis=0) if margins else 1.0


def _weights(tails: list[Margin], scores: list[Array]) -> Array:
    # No row is too near the centre.
    return np.min([each(np.maximum(z, each.centre)) for each, z in zip(tails, scores, strict=False)], axis=0)


def _detached(state: State) -> State:
    """Let a state judge rows that had no part in it."""
    return State(replace(state.shape, sums=None), 0.0)  # type: ignore[type-var]


def _fit(problem: Multivariate, run: Run, normal: bool, margins: list[Column | Cluster]) -> Fit:
    state = _detached(run.params)
    found = DistanceModel(state, normal, run.weighting.state.learned, margins)
    fields = finished(run, state.shape.params, problem.counts, calibration=found)
    return ShapedFit(**fields, shape=state.shape)
