"""Weigh any rows as a fit would, and list their terms of the sums that the fit depends on.

The fit to the sample is that to all the rows once these sums agree. A sum that is left out is
still estimated, by the stratified sample alone.
"""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from robustmodels.arrays import Array, PerRow, counted, pick, weighted_sum
from robustmodels.calibration.covariates import cell_weights
from robustmodels.calibration.distances import Column
from robustmodels.calibration.labels.averaging import NEGLIGIBLE
from robustmodels.calibration.labels.candidates import NO_FLIPS, among_the_surest, everywhere
from robustmodels.calibration.labels.mislabelling import RULED_OUT, LabelModel
from robustmodels.calibration.labels.scoring import FlipModel
from robustmodels.calibration.tails import NEAREST, locate
from robustmodels.core.fit import InferredFit
from robustmodels.inference.influence import RowInfluence
from robustmodels.models.regression import Regression
from robustmodels.models.scoring import leverage
from robustmodels.partitioned.partitions import row_keys
from robustmodels.partitioned.sample import NODES, Histogram, Products, Terms, Weighted, weighted

# Under this leverage, a row is judged alike whether or not it had a part in the fit.
SMALL_LEVERAGE = 1e-3
# A row's leverage, or the size of its most extreme value, falls in one of this many strata.
LEVELS = 16
NONE = np.empty(0)


class Evaluated(NamedTuple):
    """Some rows of a regression at a fit, with their scores and curvature in the predictor."""

    problem: Regression
    frame: pd.DataFrame
    residuals: Array
    eta: Array
    slopes: Array
    curvature: PerRow
    whitened: Array
    norms: Array
    leverage: Array


class Judged(NamedTuple):
    """What a judge makes of some rows.

    Attributes
    ----------
    severity : ndarray
        Ranks the rows of weight zero: from nought, the larger the worse.
    strata : ndarray
        Whole numbers that like rows share.
    terms : list of Terms
        For one copy of each row.
    moments : ndarray
        A table's sums of the first and second order, which are too many to be `terms`.
    rows, scores : Evaluated and ndarray
        A regression's rows, and their terms in its equations, as in an `Influence`.
    derivatives : Derivatives or None
        Those of the leading model of any labels.
    """

    weights: Array
    severity: Array
    strata: Array
    terms: list[Terms]
    moments: Array = NONE
    rows: Any = None
    scores: Array = NONE
    derivatives: Any = None


class Judge(ABC):
    """All of a fit that a partition needs, with nothing for each row of the sample.

    Attributes
    ----------
    known : pandas.Series
        The fit's own weights, by `row_keys`, for the rows that shape the fit that judges them.
    least : float
        The leverage above which a row is looked for there.
    """

    def __init__(self, fit: Any) -> None:
        self.fit = without_rows(fit)
        self.known, self.least = pd.Series([], dtype=float), np.inf

    @abstractmethod
    def __call__(self, problem: Any, frame: pd.DataFrame) -> Judged:
        """Judge the rows of `frame`, which `problem` holds."""

    def reported(self, judged: Judged) -> list[Terms]:
        """List the terms that make the standard errors, and the summary's other figures, right."""
        return []

    def strata(self, judged: Judged) -> Array:
        """Return the strata from which the sample is drawn."""
        return judged.strata

    def fields(self, judged: Judged) -> dict[str, Any]:
        """Return what a `Fit` has for each row."""
        return {"weights": judged.weights}

    def remember(self, frame: pd.DataFrame, weights: Array, least: float = -np.inf) -> None:
        """Keep these rows' weights, to be given to any such row of more leverage than `least`."""
        known = pd.Series(weights, row_keys(frame))
        self.known, self.least = known[~known.index.duplicated()], least

    def _recalled(self, weights: Array, leverages: Array, frame: pd.DataFrame) -> Array:
        if len(self.known) and len(rows := np.flatnonzero(~(leverages <= self.least))):
            known = self.known.reindex(row_keys(frame.take(rows))).to_numpy()
            weights[rows] = np.where(np.isnan(known), weights[rows], known)
        return weights


class TableJudge(Judge):
    """For rows with no response."""

    def __call__(self, problem: Any, frame: pd.DataFrame) -> Judged:
        found, matrix, ones = self.fit.calibration, problem.matrix, np.ones(problem.nobs)
        scores = [test.scores() for test in self.fit.shape.tests(matrix, 0.0)]
        weights = self._recalled(found.weigh(matrix) if found else ones.copy(), ones, frame)
        terms: list[Terms] = [Weighted(ones, [ones, weights, weights**2, weights == 0])]
        sizes = np.zeros(problem.nobs)
        if found:
            free = ones.copy()
            for each in found.projections:
                free *= each.weigh(matrix) > 0
                if isinstance(each, Column):
                    values = (matrix.rows[:, each.position] - each.margin.centre) / each.margin.unit
                    terms.append(Histogram(ones, *locate(values)))
                    sizes = np.maximum(sizes, np.abs(values))
            for margin, values in zip(found.margins, scores, strict=True):
                terms.append(Histogram(free, *locate((values - margin.centre) / margin.unit)))
        (_, first, second), worst = matrix.sums(weights), np.max(scores, axis=0)
        strata = _level(sizes / NEAREST, 1.5) * NODES + locate(worst)[0]
        return Judged(weights, worst.clip(0), strata, terms, np.vstack([first, second]))


class RegressionJudge(Judge):
    """For the ordinary fit of a regression, and what the robust ones share.

    The pilot's own leverages would hide how rare a level is. So its judge, which draws the strata,
    is given a `root` of the inverse of XᵀX over all the `nobs` rows.

    Attributes
    ----------
    null, curvature : float
        The intercept of a model with no other term, and the mean curvature.
    """

    def __init__(self, problem: Regression, fit: Any, nobs: int, root: Array | None) -> None:
        super().__init__(fit)
        self.nobs, mass = nobs, counted(fit.weights, problem.counts)
        self.null = problem.with_covariates(np.ones((problem.nobs, 1))).solve(fit.weights)[0]
        curvature = problem.family.score_and_curvature(problem.endog, fit.eta, problem.size)[1]
        self.curvature = weighted_sum(mass, curvature * np.ones(problem.nobs)) / mass.sum()
        self.basis = fit.influence.basis if root is None else root / np.sqrt(self.curvature)

    def __call__(self, problem: Any, frame: pd.DataFrame) -> Judged:
        family, (residuals, eta) = problem.family, problem.residuals(self.fit.params)
        slopes, curvature = family.score_and_curvature(problem.endog, eta, problem.size)
        whitened = (self.basis.T @ problem.covariates.T).T
        norms = np.einsum("ij,ij->i", whitened, whitened)
        leverages = leverage(problem, family, eta, residuals, np.zeros(problem.nobs), norms)
        return self._weigh(
            Evaluated(problem, frame, residuals, eta, slopes, curvature, whitened, norms, leverages)
        )

    def reported(self, judged: Judged) -> list[Terms]:
        rows, weights, basis = judged.rows, judged.weights, self.fit.influence.basis
        problem, ones = rows.problem, np.ones(len(weights))
        family, endog, size = problem.family, problem.endog, problem.size
        squares = ((basis @ basis.T) @ problem.covariates.T).T
        squares *= squares
        mean, null = family.mean(rows.eta), family.mean(self.null * ones + problem.offset)
        spreads = [(endog - mean) ** 2 / family.variance(mean, size), rows.residuals**2]
        spreads += [family.deviance(endog, null, size)]
        slopes = judged.derivatives
        information = slopes.curvature[0, 0] if slopes else weighted(weights, rows.curvature)
        return [
            Products(information, squares),
            Products(judged.scores**2, squares),
            Weighted(weights, spreads),
            Weighted(weights * size, [ones, endog]),
            Weighted(ones * size, [ones, endog * (weights < 0.5)]),
            Weighted(ones, [weights == 0]),
        ]

    def strata(self, judged: Judged) -> Array:
        """Part the strata by leverage too, so that each rare level is well sampled."""
        rows = judged.rows
        curvature = np.maximum(weighted(judged.weights, rows.curvature), self.curvature)
        shares = counted(rows.norms * curvature, rows.problem.counts)
        return judged.strata * LEVELS + _level(shares * (self.nobs / self.basis.shape[1]), 4)

    def fields(self, judged: Judged) -> dict[str, Any]:
        return {"weights": judged.weights, "leverage": judged.rows.leverage}

    def influence(self, judged: Judged, jackknife: bool) -> RowInfluence:
        """Return what `row_influence` would, had the fit held these rows."""
        rows, slopes = judged.rows, judged.derivatives
        nuisance = slopes.rate_scores.T if slopes else NONE
        influence = self.fit.influence._replace(scores=judged.scores, nuisance=nuisance)
        roots = np.sqrt(weighted(judged.weights, rows.curvature).clip(0))
        jacobian = rows.whitened * roots[:, None] if jackknife else None
        moves = influence.rows(rows.problem.covariates)
        return RowInfluence(moves, self.basis, NONE, self.basis.shape[1], jacobian)

    def _weigh(self, rows: Evaluated) -> Judged:
        """Return the weights, and the terms that decide the estimate."""
        strata = locate(rows.residuals / np.sqrt(self.fit.dispersion))[0]
        terms = [Products(rows.slopes, rows.whitened)]
        return _judged(rows, np.ones(len(strata)), strata, terms, rows.slopes)


class CalibratedJudge(RegressionJudge):
    """For a fit that extends the `pilot`, whose parameters judge the covariates."""

    def __init__(self, problem: Any, fit: Any, nobs: int, root: Array | None, pilot: Any) -> None:
        super().__init__(problem, fit, nobs, root)
        self.pilot, self.eps = without_rows(pilot), pilot.bulk.eps
        self.distance = pilot.bulk.robust_distance
        # At most a share eps of all the rows have high leverage, but any share of a partition may.
        self.cutoff = self.distance(problem)[~pilot.bulk.high_leverage(problem)].max(initial=1)

    def fields(self, judged: Judged) -> dict[str, Any]:
        return super().fields(judged) | {"high_leverage": self._high_leverage(judged.rows.problem)}

    def _high_leverage(self, problem: Regression) -> Array:
        marks = self.distance(problem) > self.cutoff
        for group in self.fit.calibration.wrong:
            marks |= group.weights(problem.covariates) < 0.5
        return marks


class ResidualJudge(CalibratedJudge):
    """For a fit that was calibrated by its residuals."""

    def _weigh(self, rows: Evaluated) -> Judged:
        problem, found, first = rows.problem, self.fit.calibration, self.pilot.calibration
        params, scales = self.pilot.params, found.scales(problem, rows.eta)
        earlier = first.scales(problem, problem.predictor(params)) if first.wrong else 1.0
        rule = first.rule(problem, params, earlier, NONE, self.eps)
        # No normal score exceeds these sizes, and at small leverage the two all but agree. So only
        # the rows that they put in doubt need scores and distances, which are dear.
        sizes = rows.residuals / (scales * np.sqrt(found.noise.variance))
        node, past = locate(sizes)
        is_doubted = (found.learned.tails.weights.ravel()[1:] < 1)[node]
        some = np.flatnonzero(is_doubted | ~(rows.leverage <= SMALL_LEVERAGE))
        scores = found.scores(rows.residuals[some], pick(scales, some), rows.leverage[some])
        marks = self._high_leverage(problem.take(some))
        theirs = replace(rule, response=rule.response[some], prior=1.0, high_leverage=marks)
        prior = rule.prior * np.ones(problem.nobs)
        weights = prior.copy()
        weights[some] *= theirs.weights(scores, found.learned) if len(some) else 1
        weights = self._recalled(weights, rows.leverage, rows.frame)

        psi, noise = weighted(weights, rows.slopes), Weighted(weights, [sizes * sizes])
        terms: list[Terms] = [Products(psi, rows.whitened), noise, Histogram(prior, node, past)]
        return _judged(rows, weights, node, terms, psi)


class LabelJudge(CalibratedJudge):
    """For a fit that is averaged over models of flipped labels.

    Attributes
    ----------
    models : list
        For each model that the pilot left open, the likeliest first: its `Estimate`, its flips,
        and for any that are confined to the surest rows, the most doubt that those rows have.
    """

    def __init__(self, problem: Any, fit: Any, nobs: int, root: Array | None, pilot: Any) -> None:
        super().__init__(problem, fit, nobs, root, pilot)
        labels = problem.classifier()
        self.size_unit = labels.unit
        mass, mu = labels.mass * self._prior(problem), self._first_probabilities(labels)
        named = {NO_FLIPS: [], **{name: flips for name, _, flips in everywhere(labels, mass)}}
        for name, _, bands in among_the_surest(labels, mass, mu, 0.0):
            named[name] = [band.flips for band in bands]
        self.models, estimates = [], fit.calibration.estimates
        for name, estimate in sorted(estimates.items(), key=lambda item: -item[1].evidence):
            is_open = estimate.evidence > -RULED_OUT or fit.calibration is not pilot.calibration
            if is_open and name in named and len(named[name]) == len(estimate.rates):
                doubts = [
                    _doubt(each.matrix, mu)[each.rows].max()
                    for each in named[name]
                    if each.rows is not None
                ]
                flips = [each._replace(rows=None) for each in named[name]]
                self.models.append((estimate, flips, doubts))

    def _weigh(self, rows: Evaluated) -> Judged:
        problem = copy(rows.problem)
        problem.counts = None
        labels: Any = problem.classifier()
        prior, ones = self._prior(problem), np.ones(problem.nobs)
        mass, cleans, leading = ones * (problem.size / self.size_unit * prior), [], None
        terms: list[Terms] = [Weighted(mass, [ones, problem.endog])]
        nrates = len(self.fit.influence.inverse) - len(self.fit.params)
        for estimate, flips, doubts in self.models:
            flips = list(flips)
            for number, most in enumerate(doubts):
                band = _doubt(flips[number].matrix, self._first_probabilities(labels)) <= most
                flips[number] = flips[number]._replace(rows=band)
                terms.append(Weighted(1.0 * band, [ones, mass, mass * problem.endog]))
            point = FlipModel(labels, mass, flips, None).at(estimate.params, estimate.rates)
            slopes = point.derivatives
            terms.append(Products(slopes.scores[0], rows.whitened))
            terms.append(Products(ones, slopes.rate_scores.T))
            if len(flips) == nrates and leading is None:
                leading = slopes
            cleans.append(point.clean)
        evidence = np.array([estimate.evidence for estimate, _, _ in self.models])
        shares = softmax(np.where(evidence >= -NEGLIGIBLE, evidence, -np.inf)) if cleans else [1]
        weights = np.dot(shares, cleans or [ones]).clip(0, 1) * prior
        weights = self._recalled(weights, rows.leverage, rows.frame)
        strata = locate(rows.residuals)[0] + NODES * (prior < 1)
        scores = 0 * ones if leading is None else leading.scores[0]
        return _judged(rows, weights, strata, terms, scores)._replace(derivatives=leading)

    def _high_leverage(self, problem: Regression) -> Array:
        return (self.distance(problem) > self.cutoff) | (self._prior(problem) < 0.5)

    def _prior(self, problem: Regression) -> Any:
        return cell_weights(problem, self.fit.calibration.wrong, self.pilot.params, self.size_unit)

    def _first_probabilities(self, labels: Any) -> Array:
        return labels.probabilities(labels.predictor(self.pilot.params))[0]


def judge_for(problem: Any, fit: Any, nobs: int, pilot: Any, root: Array | None = None) -> Any:
    """Make the judge of a fit to `problem`, which stands for `nobs` rows."""
    if not isinstance(problem, Regression):
        return TableJudge(fit)
    if fit.calibration is None:
        return RegressionJudge(problem, fit, nobs, root)
    kind = LabelJudge if isinstance(fit.calibration, LabelModel) else ResidualJudge
    return kind(problem, fit, nobs, root, pilot)


def without_rows(fit: Any) -> Any:
    """Drop all that a regression's fit, or a table's, has for each row."""
    fit = replace(fit, weights=NONE, high_leverage=None, bulk=None, state=None)
    if isinstance(fit, InferredFit):
        influence = fit.influence._replace(scores=NONE, nuisance=NONE)
        return replace(fit, eta=NONE, leverage=NONE, influence=influence)
    return replace(fit, shape=replace(fit.shape, sums=None))


def _judged(rows: Evaluated, weights: Array, strata: Array, terms: list, scores: Array) -> Judged:
    terms = [*terms, Weighted(ones := np.ones(len(weights)), [ones, weights])]
    return Judged(weights, np.abs(rows.residuals), strata, terms, NONE, rows, scores)


def _level(ratios: Array, step: float) -> Array:
    """Count the powers of `step` by which each ratio passes one."""
    powers = np.ceil(np.log(ratios.clip(1, step ** (LEVELS - 2))) / np.log(step))
    return np.maximum(powers.astype(int), 0)  # NaN has no level.


def _doubt(matrix: Array, mu: Array) -> Array:
    """Return the probability of not being in the class that `matrix` flips."""
    return mu[matrix.diagonal().argmax()]
