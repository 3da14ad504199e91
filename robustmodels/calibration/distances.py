"""Calibrate a fit to rows with no response: each is judged by its distance from the others.

The first reading takes the clean rows to be normal, and rejects clusters and distant rows. It
stands only if the rows that it keeps are normal, and those that it rejects are no honest tail or
subpopulation. Otherwise nothing is assumed of the shape, and only rows that stand apart go.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, ndtr

from robustmodels.arrays import Array, PerRow, counted, mean_of, pick, quantile, total
from robustmodels.backends.matrix import CANCELLED, DataMatrix
from robustmodels.calibration.alternation import (
    START_SIZE,
    Assumptions,
    damped,
    finished,
    first_control,
    held,
    resumed,
)
from robustmodels.calibration.margins import REACH, Margin, column_margin, distance_margin
from robustmodels.calibration.tails import NEAREST, SIZES, histogram, learn_tails, rounded
from robustmodels.core.driver import Control, Run, alternate
from robustmodels.core.fit import Bulk, Fit, beyond_cutoff
from robustmodels.core.outlyingness import CUTOFF_TAIL, MOST_OUTLYING
from robustmodels.models.multivariate.base import Multivariate, ShapedFit
from robustmodels.models.multivariate.clusters import Cluster
from robustmodels.models.multivariate.shapes import Shape, Test
from robustmodels.threads import threaded
from robustmodels.weighting import Weighting

# The normal reading fails a test at this many standard errors. The statistics are skewed, and a
# false alarm lets every near outlier in.
CRITICAL = 5.0
# Each column that is judged alone costs time, and may cost an honest row.
MOST_MARGINS = 10


class Column(NamedTuple):
    """The tails of one column."""

    position: int
    margin: Margin

    def weigh(self, matrix: DataMatrix) -> Array:
        """Return the probability that each row's value is not an error."""
        return self.margin(matrix.rows[:, self.position])


class State(NamedTuple):
    """A shape, and the weights that it was fitted under."""

    shape: Shape
    weights: PerRow

    def tests(self, matrix: DataMatrix) -> list[Test]:
        """Test each row against the others."""
        return self.shape.tests(matrix, self.weights)

    def detached(self) -> "State":
        """Return the state that judges rows which had no part in the fit."""
        return State(replace(self.shape, sums=None), 0.0)  # type: ignore[type-var]


class DistanceModel(NamedTuple):
    """All that the calibration learned.

    Attributes
    ----------
    normal : bool
        Whether the clean rows are taken to be normal.
    margins : list of Margin
        The tail of each distance.
    projections : list
        The columns and clusters, which judge a row in one direction whatever the fit.
    """

    state: State
    normal: bool
    margins: list[Margin]
    projections: list[Column | Cluster]

    def weigh(self, matrix: DataMatrix) -> Array:
        """Return the probability that each of some new rows is not an error."""
        scores = [test.scores() for test in self.state.tests(matrix)]
        return np.minimum(_weights(self.margins, scores), _ceiling(self.projections, matrix))

    def bread(self, matrix: DataMatrix, weights: Array, counts: Array | None) -> float:
        """Return the slope of Σ w·(z - m) in the location m.

        It is less than Σw, since a move of m shifts weight to the rows that it moves towards.
        """
        mass = counted(weights, counts).sum()
        doubted = np.flatnonzero((weights > 0) & (weights < 1))
        test = self.state.shape.tests(matrix.take(doubted), weights[doubted])[0]
        step = 0.1  # Wide enough that the slope does not hang on a single row.
        nearer, further = (
            self.margins[0](test._replace(ratio=test.ratio * np.exp(change)).scores())
            for change in (-step, step)
        )
        slope = counted(further - nearer, pick(counts, doubted)).sum() / step / test.df
        return max(mass + slope, mass / 2)


@dataclass(frozen=True)
class Distances:
    """A model whose per-row values are the tests of its distances."""

    problem: Multivariate

    @property
    def counts(self) -> Array | None:
        return self.problem.counts

    def loss(self, state: State) -> list[Test]:
        return state.tests(self.problem.matrix)

    def solve(self, weights: Array, start: State | None) -> State:
        return State(self.problem.describe(weights, start and start.shape), weights)

    def change(self, old: State, new: State) -> float:
        """Gauge the step in standard errors, from the weights, of which the shape is a function."""
        squares = np.square(new.weights - old.weights)
        return START_SIZE * float(np.sqrt(mean_of(squares, self.counts)))


class Posterior(NamedTuple):
    """The rule under which a row has the least weight of its distances, and at most `ceiling`."""

    eps: float
    normal: bool
    ceiling: Array

    def reweight(self, tests: Any, counts: Array | None, last: Weighting | None) -> Weighting:
        scores = [test.scores() for test in tests]
        free, rows = self.ceiling > 0, total(len(self.ceiling), counts)
        margins = held(last) or [
            self._learn(each[free], pick(counts, free), rows + test.df)
            for each, test in zip(scores, tests, strict=True)
        ]
        return damped(np.minimum(_weights(margins, scores), self.ceiling), margins, last)

    def _learn(self, scores: Array, counts: Array | None, rows: float) -> Margin:
        margin = (_normal_margin if self.normal else distance_margin)(scores, counts, self.eps)
        # Few rows cannot show a tail, so one that alone adds half to a variance goes in any case.
        return margin.capped(max(np.sqrt(rows / 2), 3.5))


def calibrate(problem: Multivariate, bulk: Bulk, assume: Assumptions, control: Control) -> Fit:
    """Learn from a problem that has no frequency weights, starting from the search's bulk."""
    model, eps = Distances(problem), bulk.eps
    start = Distances(bulk.sample).solve(1.0 * _central_rows(bulk), None)
    start = start if problem is bulk.sample else start.detached()
    projections: list[Column | Cluster] = list(bulk.robust_distance.clusters)  # type: ignore[attr-defined]
    rule = Posterior(eps, True, _ceiling(projections, problem.matrix))
    first = alternate(model, rule, start, first_control(control), "calibration")

    if assume.tails != "family":
        tests, weights = model.loss(first.params), first.weighting.weights
        has_core = _has_normal_core(problem, tests, weights, eps)
        # The nearer rejected rows, clusters aside, are a long tail if they share a direction.
        nearby = _rejected_within(tests, weights, REACH) & (rule.ceiling > 0)
        if not has_core or _share_direction(first.params.shape.whitened(problem.data[nearby])):
            projections = (projections if has_core else []) + _long_columns(problem, eps)
            rule = Posterior(eps, False, _ceiling(projections, problem.matrix))
    run = alternate(model, rule, resumed(first), control, "calibration")

    fit = _fit(problem, run, rule.normal, projections)
    spared = np.mean(fit.kept & (first.weighting.weights < 0.5))
    if rule.normal or spared < eps / 2:
        return fit
    note = (
        f"About {spared:.0%} of the rows would be outliers in normal data, but are kept as a long "
        'tail or a subpopulation. tails="family" rejects them.'
    )
    return replace(fit, notes=(note,))


def extend(problem: Multivariate, pilot: Fit, control: Control) -> Fit:
    """Carry the fit to a sample over to all the rows."""
    assert pilot.bulk is not None
    counts = problem.counts
    if counts is not None and not np.any(counts % 1) and len(pilot.weights) == counts.sum():
        # The sample was every copy of every row, so nothing is left to learn.
        last_copies = counts.cumsum().astype(int) - 1
        return replace(pilot, weights=pilot.weights[last_copies], history=pilot.history[-1:])
    (state, normal, _, projections), eps = pilot.calibration, pilot.bulk.eps
    if not normal:
        # More rows reach further, and fill the sample's gaps.
        clusters = [each for each in projections if isinstance(each, Cluster)]
        projections = [*clusters, *_long_columns(problem, eps)]
    rule = Posterior(eps, normal, _ceiling(projections, problem.matrix))
    run = alternate(Distances(problem), rule, state, control, "calibration")
    return replace(_fit(problem, run, normal, projections), notes=pilot.notes)


def _central_rows(bulk: Bulk) -> Array:
    """Mark the searched rows that are near those which fit best, rescaled by the median row."""
    problem = bulk.sample
    # Leaving out more than eps lets a fit see that its budget is too small.
    near = ~beyond_cutoff(bulk.robust_distance(problem), max(bulk.eps, MOST_OUTLYING), None)
    losses = problem.loss(bulk.run.params)
    # The bulk is a majority, and fewer rows could be flat by chance.
    enough = min((problem.nobs + problem.dimension + 1) / 2 / near.sum(), 1)
    weights = 1.0 * (near & (losses <= quantile(losses[near], max(1 - bulk.eps, enough))))
    scores = []
    for test in problem.describe(weights).tests(problem.matrix, weights):
        factor = quantile(test.ratio[near], 0.5) * test.df / chdtri(test.df, 0.5)
        scores.append(test._replace(ratio=test.ratio / max(factor, 1)).normal_scores())
    return near & (np.max(scores, axis=0) < START_SIZE)


def _has_normal_core(problem: Multivariate, tests: list[Test], weights: Array, eps: float) -> bool:
    """Whether the kept rows pass for normal ones, and leave no more than `eps` nearby."""
    if _rejected_within(tests, weights, 2 * REACH).mean() > eps + np.sqrt(eps / problem.nobs):
        return False
    kept = np.flatnonzero(weights > 0.5)
    variance = max(test.normal_scores()[kept].var() for test in tests)
    if variance > 1 + CRITICAL * np.sqrt(2 / len(kept)):
        return False
    moments = problem.matrix.power_sums(kept, problem.columns.unit) / len(kept)
    critical = chdtri(2, CUTOFF_TAIL / problem.data.shape[1])
    return not np.any(len(kept) * _jarque_bera(*moments) > critical)


def _jarque_bera(mean: Array, second: Array, third: Array, fourth: Array) -> Array:
    """Measure how skewed or flat each column is, per row, from its moments; NaN if constant."""
    variance = np.where(mean**2 < (1 - CANCELLED) * second, second - mean**2, np.nan)
    skewness = (third - 3 * mean * variance - mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * variance + 3 * mean**4) / variance**2
    # Trimming at three deviations leaves a kurtosis of 2.8. Long tails show in the distances.
    flatness = (2.8 - kurtosis).clip(0)
    # A sample's kurtosis seldom errs low, so that side has about half the textbook variance.
    return skewness**2 / 6 + flatness**2 / 12


def _share_direction(offsets: Array) -> bool:
    """Rayleigh's test, which compares the sum of the cosines with that under random signs."""
    units = offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-300)
    gram = units.T @ units if len(units) > units.shape[1] else units @ units.T
    cosines, squares = np.sum(units.sum(axis=0) ** 2) - len(units), np.sum(gram**2) - len(units)
    return bool(len(units) > 1 and cosines > CRITICAL * np.sqrt(2 * max(squares, 0)))


def _rejected_within(tests: list[Test], weights: Array, deviations: float) -> Array:
    """Mark the rejected rows that a step of this size, in one direction, would make ordinary."""
    excess = np.max([test.df * (test.ratio - 1) for test in tests], axis=0)
    return (weights < 0.5) & (excess < deviations**2)


def _long_columns(problem: Multivariate, eps: float) -> list[Column]:
    """Learn the tails of the columns that reach furthest, where a distance would dilute them."""
    reach = np.abs(problem.columns.standardise(problem.matrix.ends())).max(axis=0)
    most = min(MOST_MARGINS, int(total(problem.nobs, problem.counts)) // 20)

    def learn(position: int) -> Column:
        values = np.ascontiguousarray(problem.data[:, position])
        return Column(position, column_margin(values, problem.counts, eps))

    return list(threaded(learn, [j for j in np.argsort(-reach)[:most] if reach[j] > NEAREST]))


def _normal_margin(scores: Array, counts: Array | None, eps: float) -> Margin:
    """Learn normal tails, but keep as many rows of each size as a normal sample would hold."""
    seen = histogram(scores, 1.0 if counts is None else counts)
    # Held to a budget that is too small, the honest tail would swell to take the excess.
    tails = learn_tails(seen, max(eps, MOST_OUTLYING), True)
    expected = np.sum(seen * tails.weights) * np.gradient(ndtr(SIZES))
    least = np.maximum.accumulate(rounded(expected / seen.clip(1))[:, ::-1], axis=1)[:, ::-1]
    return Margin(tails._replace(weights=np.maximum(tails.weights, least)))


def _ceiling(projections: list[Column | Cluster], matrix: DataMatrix) -> Array:
    weights = np.ones(len(matrix.rows))
    for each in projections:
        np.minimum(weights, each.weigh(matrix), out=weights)
    return weights


def _weights(margins: list[Margin], scores: list[Array]) -> Array:
    return np.min([margin(each) for margin, each in zip(margins, scores, strict=True)], axis=0)


def _fit(problem: Multivariate, run: Run, normal: bool, projections: list[Column | Cluster]) -> Fit:
    state = run.params.detached()
    found = DistanceModel(state, normal, run.weighting.state.learned, projections)
    fields = finished(run, state.shape.params, problem.counts, calibration=found)
    return ShapedFit(**fields, shape=state.shape)
