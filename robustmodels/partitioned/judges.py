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
from scipy.sparse import csr_array
from scipy.special import ndtri, softmax

from robustmodels.arrays import Array, counted, quantile, weighted_sum
from robustmodels.calibration.covariates import cell_weights
from robustmodels.calibration.distances import Column
from robustmodels.calibration.labels.averaging import NEGLIGIBLE
from robustmodels.calibration.labels.candidates import NO_FLIPS, among_the_surest, everywhere
from robustmodels.calibration.labels.mislabelling import RULED_OUT, LabelModel
from robustmodels.calibration.labels.scoring import FlipModel
from robustmodels.calibration.margins import Margin
from robustmodels.calibration.tails import NEAREST, SIZES, locate
from robustmodels.core.equations import Influence
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.data.rows import is_finite
from robustmodels.inference.influence import RowInfluence
from robustmodels.models.regression import Regression
from robustmodels.models.scoring import leverage
from robustmodels.partitioned.partitions import row_keys
from robustmodels.partitioned.sample import Terms

# Under this leverage, a row is judged alike whether or not it had a part in the fit.
SMALL_LEVERAGE = 1e-3
# A row's leverage, or the size of its most extreme value, falls in one of this many strata.
LEVELS = 16
NONE = np.empty(0)


class Judged(NamedTuple):
    """What a judge makes of some rows.

    Attributes
    ----------
    scores, kinds : ndarray
        Standardised values, and whole numbers, that together put like rows in one stratum.
    terms : list of Terms
        For one copy of each row.
    fields : dict
        The other values that a `Fit` has for each row.
    moments : ndarray
        A table's sums of the first and second order, which are too many to be `terms`.
    """

    weights: Array
    scores: Array
    kinds: Array
    terms: list[Terms]
    fields: dict[str, Any]
    moments: Array = NONE

    @property
    def strata(self) -> Array:
        return self.kinds * 2 * len(SIZES) + locate(self.scores)[0]


class Judge(ABC):
    """All of a fit that a partition needs, with nothing for each row of the sample.

    Attributes
    ----------
    known : pandas.Series
        The fit's own weights, by `row_keys`, for the rows that shape the fit that judges them.
    least : float
        The leverage above which a row is looked for there.
    reports : bool
        Whether to list the terms of the standard errors too, which early passes can do without.
    """

    reports = False

    def __init__(self, problem: Any, fit: Any) -> None:
        self.fit = without_rows(fit)
        self.known, self.least = pd.Series([], dtype=float), np.inf

    @abstractmethod
    def __call__(self, problem: Any, frame: pd.DataFrame) -> Judged:
        """Judge the rows of `frame`, which `problem` holds."""

    def remember(self, frame: pd.DataFrame, fit: Any, rows: Array | None = None) -> None:
        """Keep the weights of those of these `rows` that have much leverage; by default of all."""
        if rows is None:
            rows, self.least = np.ones(len(frame), bool), -np.inf
        elif hasattr(fit, "leverage"):
            rows, self.least = rows & ~(fit.leverage <= SMALL_LEVERAGE), SMALL_LEVERAGE
        else:
            return
        known = pd.Series(fit.weights[rows], row_keys(frame[rows]))
        self.known = known[~known.index.duplicated()]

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
        terms, sizes = [Terms.of(ones, weights, weights**2, weights == 0)], np.zeros(problem.nobs)
        if found:
            free = ones.copy()
            for each in found.projections:
                free *= each.weigh(matrix) > 0
                if isinstance(each, Column):
                    values = matrix.rows[:, each.position]
                    terms += _margin_terms(each.margin, values, ones)
                    sizes = np.maximum(
                        sizes, np.abs(values - each.margin.centre) / each.margin.unit
                    )
            for margin, values in zip(found.margins, scores, strict=True):
                terms += _margin_terms(margin, values, free)
        _, first, second = matrix.sums(weights)
        kinds = _level(sizes / NEAREST, 1.5)
        return Judged(weights, np.max(scores, axis=0), kinds, terms, {}, np.vstack([first, second]))


class RegressionJudge(Judge):
    """For the ordinary fit of a regression, and what the robust ones share.

    Attributes
    ----------
    root : ndarray
        A root of the inverse of XᵀX, over all the rows.
    null, unit, curvature : float
        The intercept of a model with no other term, and the typical residual and curvature.
    """

    def __init__(self, problem: Regression, fit: Any, root: Array, nobs: int) -> None:
        super().__init__(problem, fit)
        self.root, self.nobs, mass = root, nobs, counted(fit.weights, problem.counts)
        self.null = problem.with_covariates(np.ones((problem.nobs, 1))).solve(fit.weights)[0]
        residuals, eta = problem.residuals(fit.params)
        self.unit = quantile(np.abs(residuals), 0.5, problem.counts) / MAD_OF_NORMAL or 1.0
        curvature = problem.family.score_and_curvature(problem.endog, eta, problem.size)[1]
        self.curvature = weighted_sum(mass, curvature * np.ones(problem.nobs)) / mass.sum()

    def __call__(self, problem: Any, frame: pd.DataFrame) -> Judged:
        family, endog, size, fit = problem.family, problem.endog, problem.size, self.fit
        residuals, eta = problem.residuals(fit.params)
        whitened = (fit.influence.basis.T @ problem.design.exog.T).T
        norms, ones = np.einsum("ij,ij->i", whitened, whitened), np.ones(problem.nobs)
        leverages = leverage(problem, family, eta, residuals, 0 * ones, norms)
        slopes, curvature = family.score_and_curvature(endog, eta, size)
        rows = Evaluated(problem, frame, residuals, eta, whitened, leverages, slopes)
        judged = self._weigh(rows)

        fields = judged.fields | {"leverage": leverages}
        fields["curvature"] = _weighted(judged.weights, curvature)
        judged = judged._replace(fields=fields)
        terms = self._reported(rows, judged) if self.reports else [Terms.of(ones, judged.weights)]
        return judged._replace(terms=judged.terms + terms)

    def _reported(self, rows: "Evaluated", judged: Judged) -> list[Terms]:
        """List the terms that make the standard errors, and the summary's other figures, right."""
        family, endog, size = rows.problem.family, rows.problem.endog, rows.problem.size
        weights, fields, ones = judged.weights, judged.fields, np.ones(len(endog))
        squares = (self.fit.influence.basis @ rows.whitened.T).T
        squares *= squares
        mean, null = family.mean(rows.eta), family.mean(self.null * ones + rows.problem.offset)
        spreads = [(endog - mean) ** 2 / family.variance(mean, size), rows.residuals**2]
        spreads += [family.deviance(endog, null, size), size, size * endog]
        return [
            Terms(fields.get("information", fields["curvature"]), squares),
            Terms(fields["influence"].scores ** 2, squares),
            Terms.of(ones, size * ones, weights, weights == 0, size * endog * (weights < 0.5)),
            Terms.of(*(_weighted(weights, values) for values in spreads)),
        ]

    def strata(self, problem: Regression, judged: Judged) -> Array:
        """Part the strata by leverage too, so that each rare level is well sampled."""
        share = counted(problem.design.squared_norms(self.root), problem.counts)
        share *= np.maximum(judged.fields["curvature"] / self.curvature, 1)
        levels = _level(share * self.nobs / self.root.shape[1], 4)
        return judged._replace(kinds=judged.kinds * LEVELS + levels).strata

    def influence(self, problem: Regression, judged: Judged, jackknife: bool) -> RowInfluence:
        """Return what `row_influence` would, had the fit held these rows."""
        influence, exog = judged.fields["influence"], problem.design.exog
        basis, roots = influence.basis, np.sqrt(judged.fields["curvature"].clip(0))
        jacobian = exog @ basis * roots[:, None] if jackknife else None
        return RowInfluence(influence.rows(exog), basis, NONE, basis.shape[1], jacobian)

    def _weigh(self, rows: "Evaluated") -> Judged:
        """Return the weights, the terms that decide the estimate, and the influence."""
        ones, terms = np.ones(len(rows.eta)), [Terms(rows.slopes, rows.whitened)]
        fields = {"influence": self._influence(rows.slopes, np.empty((0, 0)))}
        return Judged(ones, rows.residuals / self.unit, np.zeros(len(ones), int), terms, fields)

    def _influence(self, scores: Array, nuisance: Array) -> Influence:
        return self.fit.influence._replace(scores=scores, nuisance=nuisance)


class Evaluated(NamedTuple):
    """Some rows of a regression at a fit. `slopes` are their scores in the predictor `eta`."""

    problem: Regression
    frame: pd.DataFrame
    residuals: Array
    eta: Array
    whitened: Array
    leverage: Array
    slopes: Array


class CalibratedJudge(RegressionJudge):
    """For a fit that extends the `pilot`, whose parameters judge the covariates."""

    def __init__(self, problem: Regression, fit: Any, root: Array, nobs: int, pilot: Any) -> None:
        super().__init__(problem, fit, root, nobs)
        self.pilot, self.eps = without_rows(pilot), pilot.bulk.eps
        self.distance = pilot.bulk.robust_distance
        # At most a share eps of all the rows have high leverage, but any share of a partition may.
        self.cutoff = self.distance(problem)[~pilot.bulk.high_leverage(problem)].max(initial=1)


class ResidualJudge(CalibratedJudge):
    """For a fit that was calibrated by its residuals."""

    def _weigh(self, rows: Evaluated) -> Judged:
        problem, found, first = rows.problem, self.fit.calibration, self.pilot.calibration
        high_leverage = self.distance(problem) > self.cutoff
        for group in found.wrong:
            high_leverage |= group.weights(problem.covariates) < 0.5
        params = self.pilot.params
        scales = first.scales(problem, problem.predictor(params)) if first.wrong else 1.0
        rule = first.rule(problem, params, scales, high_leverage, self.eps)
        scales = found.scales(problem, rows.eta)
        scores = found.scores(rows.residuals, scales, rows.leverage)
        weights = self._recalled(rule.weights(scores, found.learned), rows.leverage, rows.frame)

        endog, ties, psi = problem.endog, found.ties, _weighted(weights, rows.slopes)
        squares, untied = _weighted(weights, (rows.residuals / scales) ** 2), endog != ties.common
        terms = [Terms(psi, rows.whitened), Terms.of(squares, squares * untied, weights * untied)]
        # The tails are learned with heaps apart, and a floor or a ceiling by its neighbours.
        heaped = [ties.common] * bool(np.isfinite(ties.common)) + [end for end, _ in ties.bounds]
        kinds, nodes = np.zeros(problem.nobs, int), _nodes(scores)
        for number, ends in enumerate(ties.bounds, 1):
            near = (min(ends) <= endog) & (endog <= max(ends)) & (endog != ends[0])
            kinds[near] = number
            terms.append(Terms.of(near, near * weights))
        terms += [Terms(rule.prior * (endog == value), nodes) for value in dict.fromkeys(heaped)]
        terms.append(Terms(rule.prior * ~np.isin(endog, heaped), nodes))
        fields = {"influence": self._influence(psi, np.empty((0, 0)))}
        return Judged(weights, scores, kinds, terms, fields | {"high_leverage": high_leverage})


class LabelJudge(CalibratedJudge):
    """For a fit that is averaged over models of flipped labels.

    Attributes
    ----------
    models : list
        For each model that the pilot left open, the likeliest first: its `Estimate`, its flips,
        and for any that are confined to the surest rows, the most doubt that those rows have.
    """

    def __init__(self, problem: Regression, fit: Any, root: Array, nobs: int, pilot: Any) -> None:
        super().__init__(problem, fit, root, nobs, pilot)
        labels: Any = problem.classifier()
        self.size_unit = labels.unit
        mass, mu = labels.mass * self._prior(problem), self._first_probabilities(labels)
        named = {NO_FLIPS: [], **{name: flips for name, _, flips in everywhere(labels, mass)}}
        for name, _, bands in among_the_surest(labels, mass, mu, 0.0):
            named[name] = [band.flips for band in bands]
        self.models = []
        for name, estimate in sorted(
            fit.calibration.estimates.items(), key=lambda e: -e[1].evidence
        ):
            is_open = estimate.evidence > -RULED_OUT or fit.calibration is not pilot.calibration
            if is_open and name in named and len(named[name]) == len(estimate.rates):
                doubts = [
                    None if each.rows is None else _doubt(each.matrix, mu)[each.rows].max()
                    for each in named[name]
                ]
                flips = [each._replace(rows=None) for each in named[name]]
                self.models.append((estimate, flips, doubts))

    def _weigh(self, rows: Evaluated) -> Judged:
        problem = copy(rows.problem)
        problem.counts = None
        labels: Any = problem.classifier()
        prior, ones = self._prior(problem), np.ones(problem.nobs)
        mass, mu = ones * problem.size / self.size_unit * prior, self._first_probabilities(labels)
        terms, cleans, plain = [Terms.of(mass, mass * problem.endog)], [], rows.residuals**2
        nrates = len(self.fit.influence.inverse) - len(self.fit.params)
        fields: dict[str, Any] = {"influence": self._influence(0 * ones, np.empty((0, 0)))}
        for estimate, flips, doubts in self.models:
            bands = [
                None if most is None else _doubt(each.matrix, mu) <= most
                for each, most in zip(flips, doubts, strict=True)
            ]
            flips = [each._replace(rows=band) for each, band in zip(flips, bands, strict=True)]
            point = FlipModel(labels, mass, flips, None).at(estimate.params, estimate.rates)
            slopes = point.derivatives
            # A label's log-likelihood is a sum of these, and of the mass of its class and band.
            parts = [(problem.loss(estimate.params) - plain) * prior, mass * np.log(point.clean)]
            for band in (band for band in bands if band is not None):
                parts += [band, band * mass, band * mass * problem.endog]
            terms += [
                Terms(slopes.scores[0], rows.whitened),
                Terms.of(*np.nan_to_num(parts, posinf=0, neginf=0), *slopes.rate_scores),
            ]
            if len(flips) == nrates and "information" not in fields:
                fields["influence"] = self._influence(slopes.scores[0], slopes.rate_scores.T)
                fields["information"] = slopes.curvature[0, 0]
            cleans.append(point.clean)
        evidence = np.array([estimate.evidence for estimate, _, _ in self.models])
        shares = softmax(np.where(evidence >= -NEGLIGIBLE, evidence, -np.inf)) if cleans else [1]
        weights = np.dot(shares, cleans or [ones]).clip(0, 1) * prior
        fields["high_leverage"] = (self.distance(problem) > self.cutoff) | (prior < 0.5)
        weights = self._recalled(weights, rows.leverage, rows.frame)
        return Judged(weights, rows.residuals, 1 * (prior * ones < 1), terms, fields)

    def _prior(self, problem: Regression) -> Any:
        return cell_weights(problem, self.fit.calibration.wrong, self.pilot.params, self.size_unit)

    def _first_probabilities(self, labels: Any) -> Array:
        return labels.probabilities(labels.predictor(self.pilot.params))[0]


def judge_for(problem: Any, fit: Any, root: Array, nobs: int, pilot: Any) -> Any:
    """Make the judge of a fit to `problem`, which stands for `nobs` rows."""
    if not isinstance(problem, Regression):
        return TableJudge(problem, fit)
    if fit.calibration is None:
        return RegressionJudge(problem, fit, root, nobs)
    kind = LabelJudge if isinstance(fit.calibration, LabelModel) else ResidualJudge
    return kind(problem, fit, root, nobs, pilot)


def without_rows(fit: Any) -> Any:
    """Drop all that a fit has for each row."""
    fields: dict[str, Any] = {"weights": NONE, "high_leverage": None, "bulk": None, "state": None}
    if hasattr(fit, "influence"):
        influence = fit.influence._replace(scores=NONE, nuisance=NONE)
        fields |= {"eta": NONE, "leverage": NONE, "influence": influence}
    if hasattr(fit, "shape"):
        fields["shape"] = replace(fit.shape, sums=None)
    return replace(fit, **fields)


def _weighted(weights: Array, values: Any) -> Array:
    """Multiply, so that a row of weight zero gives nothing even if it is infinite."""
    products = weights * values
    return products if is_finite(products) else np.where(weights == 0, 0, products)


def _nodes(values: Array) -> csr_array:
    """Give each value's shares in the nodes of a `histogram`."""
    node, past = locate(values)
    shares, columns = np.column_stack([1 - past, past]), np.column_stack([node, node + 1])
    starts, shape = np.arange(0, shares.size + 1, 2), (len(values), 2 * len(SIZES))
    return csr_array((shares.ravel(), columns.ravel(), starts), shape)


def _margin_terms(margin: Margin, values: Array, mass: Array) -> list[Terms]:
    """List what a margin is learned from: the quantiles that standardise it, and a histogram."""
    sizes = (values - margin.centre) / margin.unit
    marks = [sizes < 0, sizes == 0, np.abs(sizes) <= ndtri(0.8)]
    return [Terms.of(*(mass * marks)), Terms(mass, _nodes(sizes))]


def _level(ratios: Array, step: float) -> Array:
    """Count the powers of `step` by which each ratio passes one."""
    return np.ceil(np.log(np.fmin(np.fmax(ratios, 1), step ** (LEVELS - 2))) / np.log(step)).astype(
        int
    )


def _doubt(matrix: Array, mu: Array) -> Array:
    """Return the probability of not being in the class that `matrix` flips."""
    return mu[matrix.diagonal().argmax()]
