"""A regression with an effect for each level of several factors, which are profiled out."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from robustmodels.arrays import Array, blockwise, mean_of, pick, quantile, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.backends.effects import TOLERANCE, Effects, explained, middle_rows, renumbered
from robustmodels.backends.newton import MAX_NEWTON_STEPS, ROUGH_COLD_STEPS, NewtonStep, backtrack
from robustmodels.core.driver import Status
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.data.columns import abridged
from robustmodels.data.panel import PanelData
from robustmodels.families.binomial import Binomial
from robustmodels.models import estimability, left_out, scoring
from robustmodels.models.regression import Regression
from robustmodels.weighting import Entropy

# A level of this many rows may be sampled in part, and no one row sets its mean.
LONG_LEVEL = 50
# A value this many deviations from its level's median has half a vote in the level's effect.
REMOTE = 3.0
# Medians and means alternate while the scale falls by this factor, up to so many times.
FALLING_SCALE, MOST_ROUNDS = 0.7, 6
# Enough rows for a scale, or to show that the slopes are determined.
FEW_ROWS = 5000
# The predicted fall in the deviance, relative to the deviance, at which a fit has converged.
SETTLED = 1e-16


class Centred(Regression):
    """A regression whose design is its columns less their levels' centres.

    The offset holds all that the effects add, so this is a panel with its effects held fixed.

    Attributes
    ----------
    uncentred : ndarray
        The columns as the user gave them.
    """

    uncentred: Array

    @property
    def covariates(self) -> Array:
        return self.uncentred

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.uncentred = self.uncentred[rows]
        return part

    def with_covariates(self, covariates: Array) -> Self:
        other = super().with_covariates(self.design.exog - self.uncentred + covariates)
        other.uncentred = covariates
        return other


class Step(NamedTuple):
    """Where a scoring step in the slopes and the effects ends, and the fall that it predicted."""

    params: Array
    eta: Array
    model: NewtonStep
    fall_in_slopes: float
    fall_in_effects: float


class Work(NamedTuple):
    """What a refit leaves for the estimating equations. `share` is of each row's given weight."""

    model: NewtonStep
    others: left_out.LeftOut
    share: Array


class Absorbed(Centred):
    """A linear or log-linear model, with eta = X · params + offset + the effects of a row's levels.

    The parameters are the slopes alone. Under given weights the effects are those of the weighted
    fit. Without weights, as in `loss` and `residuals`, they start from the levels' medians. A
    residual compares its row with the other rows of its levels.
    """

    def __init__(self, panel: PanelData) -> None:
        super().__init__(panel.regression)
        family = self.family
        if isinstance(family, Binomial) or not (family.is_linear or family.link.name == "Log"):
            raise ValueError(
                "absorbed effects need a linear model, or a family of counts or amounts with the "
                f"log link; got the {family.name} family with the {family.link.name} link. For a "
                "Gamma model, pass family=sm.families.Gamma(sm.families.links.Log())."
            )
        self.panel, self.uncentred = panel, self.design.exog
        self.groupings = sorted(panel.groupings, key=lambda grouping: -len(grouping.levels))
        self.effects = Effects([grouping.codes for grouping in self.groupings])
        with np.errstate(all="ignore"):
            self.design = Design(_deviations(self.effects, self.uncentred))
            self.absorbed = self._undetermined(np.ones(self.nobs, bool))
        if self.absorbed.all():
            raise ValueError(
                f"the effects absorb {abridged(self.labels.columns)}: no regressor varies within "
                f"the levels of {' and '.join(grouping.name for grouping in panel.groupings)}"
            )
        self.design.exog[:, self.absorbed] = 0

    @property
    def units(self) -> Array | None:  # type: ignore[override]
        return self.effects.codes[0] if self.effects.sizes[0].mean() < LONG_LEVEL else None

    @property
    def dimension(self) -> int:  # type: ignore[override]
        """The slopes, and the levels that any sample of units has to determine too."""
        shared = self.effects.sizes[self.units is not None :]
        return int(np.sum(~self.absorbed)) + sum(len(sizes) - 1 for sizes in shared)

    def has_spare_rows(self, eps: float) -> bool:
        spare = self.nobs - self.effects.rank(np.ones(self.nobs))
        return (1 - eps) * spare > np.sum(~self.absorbed)

    def check(self, eps: float) -> None:
        if not self.has_spare_rows(eps):
            raise ValueError(
                f"too few rows: {self.effects.rank(np.ones(self.nobs))} effects and "
                f"{self.design.ncols} slopes leave none of {self.nobs} rows to spare at "
                f"eps = {eps:g}. Absorb fewer factors, lower eps or add rows."
            )

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.effects = self.effects.take(rows)
        return part

    def given(self, params: Array, predictor: Array) -> Centred:
        held = Centred.__new__(Centred)
        vars(held).update(vars(self), offset=predictor - self.design.exog @ params)
        return held

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        zero = np.zeros(self.design.ncols)
        rows = self.given(zero, self.endog).rare_rows(sample, rng)
        units = self.units
        return rows if units is None else np.flatnonzero(np.isin(units, units[rows]))

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        # A few random rows do not determine the effects, so the other start has no slopes.
        yield self.solve(np.ones(self.nobs), None)
        yield self.solve(Entropy(0.5).weights(self.loss(np.zeros(self.design.ncols))), None)

    def mend_start(
        self, params: Array, fits: Callable[[Array], Array], high_leverage: Array
    ) -> tuple[Array, Array]:
        return self.given(params, self.predictor(params)).mend_start(params, fits, high_leverage)

    def predictor(self, params: Array) -> Array:
        return self._resistant_fit(params)[0]

    def loss(self, params: Array) -> Array:
        return self.residuals(params)[0] ** 2

    def residuals(self, params: Array) -> tuple[Array, Array]:
        eta, votes = self._resistant_fit(params)
        return self._residuals(left_out.left_out(self, votes, eta)), eta

    def residuals_if(self, factor: float, state: Linearisation, rows: Array) -> Array:
        endog, (mean, variance, _) = factor * self.endog[rows], state.work.others
        size = pick(self.size, rows)
        residuals = left_out.residuals(self.family, endog, size, mean[rows], variance[rows])
        return np.where(endog == 0, np.nan, residuals)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        steps = MAX_NEWTON_STEPS if not self.is_rough else ROUGH_COLD_STEPS if start is None else 1
        params = np.zeros(self.design.ncols) if start is None else start
        return self._fit(self.with_events(weights), params, None, steps).params

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        paired = self._paired(weights)
        mass = self.with_events(paired)
        # The ordinary fit is refitted only once, so it has to converge here.
        steps = MAX_NEWTON_STEPS if last is None and weights.min() == 1 else 1
        params, eta, model, in_slopes, in_effects = self._fit(
            mass, params, last.predictor if last else None, steps
        )
        self._centre_empty_levels(mass, eta, model.design.exog)
        others = left_out.left_out(self, paired, eta)
        residuals, rank = self._residuals(others), model.root.shape[1]
        norms = model.design.squared_norms(model.root) * others.inflation
        return Linearisation(
            params,
            paired,
            residuals,
            eta,
            scoring.leverage(self, self.family, eta, residuals, paired, norms),
            used=rank,  # The residuals already allow for the effects.
            least=last.least if last else self._rounding_scale(params, eta),
            travel=in_slopes / max(rank, 1) + in_effects / len(self.effects.sizes[0]),
            work=Work(model, others, mass / np.where(weights > 0, weights, 1)),
        )

    def equations(self, state: Linearisation) -> Equations:
        family, (model, others, share) = self.family, state.work
        scores, curvature = family.score_and_curvature(self.endog, state.predictor, self.size)
        squares = np.where(share > 0, scores**2 / curvature, 0)
        spare = state.weights.sum() - state.used
        squares *= spare / max(spare - self.effects.rank(state.weights), 1e-3)
        # Fitting the effects shrinks the scores, by half of their variance in a pair.
        scores = np.where(share > 0, share * scores * np.sqrt(others.inflation), 0)
        # Under a Gamma family they flatten the profile too, by 1 + dispersion / T in T rows.
        if family.has_scale and not family.is_linear:
            dispersion = weighted_sum(state.weights, squares) / spare
            bend = (getattr(family, "power", 0) - 1) ** 2 * dispersion / curvature
            share = share / (1 + bend * others.odds / (1 + others.odds))
        return Equations(
            model.design,
            scores,
            model.root,
            share * curvature,
            model.curvature,
            state.leverage,
            squares,
        )

    def classical_scale(self, dispersion: float) -> float:
        if self.family.has_scale:
            return dispersion
        used = self.effects.rank(np.ones(self.nobs)) + np.sum(~self.absorbed)
        return (self.nobs - 1) / (self.nobs - used)  # As fixest has it.

    def review(self, fit: Fit) -> Fit:
        if isinstance(fit, InferredFit):
            weights = self._without_lone_rows(self._paired(fit.weights))
            spare = fit.df_resid - self.effects.rank(self._paired(fit.weights))
            fit = replace(fit, weights=weights, df_resid=max(spare, 1e-3))
        absorbed = "The effects absorb each, alone or with earlier columns, so it is left out."
        causes = {absorbed: self.absorbed}
        if not fit.kept.all():
            causes["The rows that would determine it were rejected."] = self._undetermined(fit.kept)
        if isinstance(fit, InferredFit) and self.family.at_boundary(self.endog).any():
            separated = self._separated(fit) & ~np.any(list(causes.values()), axis=0)
            cause = "Its rows have no events (separation), so the coefficient grows without bound."
            causes[cause] = separated
            fit = replace(fit, status=Status.DIVERGING) if separated.any() else fit
        return estimability.with_inestimable(fit, self.labels.columns, causes)

    def within(self, weights: Array, eta: Array) -> tuple[list[Array], Array]:
        """Regress the design on the effects, as a weighted fit that ends at `eta` does."""
        curvature = self.family.score_and_curvature(self.endog, eta, self.size)[1]
        return self.effects.regress(self.with_events(weights) * curvature, self.design.exog)

    def fit_effects(self, weights: Array, params: Array) -> Array:
        """Return eta with the slopes held and the effects fitted."""
        held = copy(self)
        held.design, held.offset = Design(np.empty((self.nobs, 0))), Regression.predictor(self, params)
        return held._fit(self.with_events(weights), params[:0], None, MAX_NEWTON_STEPS).eta

    def _residuals(self, others: left_out.LeftOut) -> Array:
        residuals = partial(left_out.residuals, self.family)
        return blockwise(residuals, self.endog, self.size, others.mean, others.variance)

    def _fit(self, mass: Array, params: Array, eta: Array | None, steps: int) -> Step:
        """Take up to so many scoring steps, from `eta` if the effects are known."""
        if eta is None:
            eta = self._levelled(params)
            if not self.family.is_linear:
                eta = self._sweep(mass, eta)
        for _ in range(steps):
            step = self._step(mass, params, eta)
            params, eta = step.params, step.eta
            if self.family.is_linear or steps == 1:
                break
            if step.fall_in_slopes + step.fall_in_effects <= SETTLED * self._deviance(mass, eta):
                break
        return step

    def _step(self, mass: Array, params: Array, eta: Array) -> Step:
        """Regress the working residuals on the columns, with the effects removed from both."""
        family, exog = self.family, self.design.exog
        if not family.is_linear:  # A scoring step would overshoot a level whose mean is too low.
            eta = self._sweep(mass, eta)
        scores, curvature = blockwise(family.score_and_curvature, self.endog, eta, self.size)
        weights = mass * curvature
        columns = np.empty((self.nobs, len(params) + 1), order="F")
        columns[:, :-1], columns[:, -1] = exog, np.where(weights > 0, scores / curvature, 0)
        within = self.effects.regress(weights, columns)[1]
        move, working, within = columns[:, -1] - within[:, -1], within[:, -1], within[:, :-1]
        within[:, explained(weights, exog, within)] = 0
        model, in_effects = NewtonStep(Design(within), weights), weighted_sum(weights, move**2)
        whitened = model.root.T @ ((weights * working) @ within)
        step = model.root @ whitened
        move += within @ step

        def attempt(length: float) -> tuple[float, float]:
            return self._deviance(mass, eta + length * move), length

        length = 1.0 if family.is_linear else backtrack(attempt, self._deviance(mass, eta)) or 0.0
        falls = length * whitened @ whitened, length * in_effects
        return Step(params + length * step, eta + length * move, model, *falls)

    def _sweep(self, mass: Array, eta: Array) -> Array:
        """Fit each factor in turn, as the log link allows in closed form."""
        for codes in self.effects.codes:
            terms = blockwise(self.family.score_and_curvature, self.endog, eta, self.size)
            scores, information = (np.bincount(codes, np.where(mass > 0, mass * t, 0)) for t in terms)
            ratios = 1 + scores / np.where(information > 0, information, np.inf)
            eta = eta + np.log(ratios.clip(left_out.LEAST_RATIO)).take(codes)
        return eta

    def _deviance(self, mass: Array, eta: Array) -> float:
        return weighted_sum(mass, blockwise(self.family.loss, self.endog, eta, self.size))

    def _levelled(self, params: Array) -> Array:
        """Return eta with one typical effect for all the rows."""
        eta, rows = Regression.predictor(self, params), _few(self.nobs)
        observed = self.family.observed_predictor(self.endog[rows], pick(self.size, rows))
        return eta + np.median(observed - eta[rows])

    def _resistant_fit(self, params: Array) -> tuple[Array, Array]:
        """Fit the effects to the rows near their levels' medians; return eta and the votes."""
        family, effects, few = self.family, self.effects, _few(self.nobs)
        eta, observed = self._levelled(params), family.observed_predictor(self.endog, self.size)
        last = np.inf
        for _ in range(MOST_ROUNDS if len(effects.codes) > 1 else 1):
            is_median = np.zeros(self.nobs, bool)
            for codes, sizes in reversed(list(zip(effects.codes, effects.sizes, strict=True))):
                if codes is effects.codes[0] or sizes.min() < LONG_LEVEL:
                    gaps = observed - eta
                    medians = _nearer(*middle_rows(codes, gaps), observed)
                    eta, is_median[medians] = eta + gaps[medians].take(codes), True
            residuals = blockwise(family.residuals, self.endog, eta, self.size)
            spread = np.abs(residuals[few][~is_median[few]])
            scale = quantile(spread, 0.5) / MAD_OF_NORMAL if len(spread) else np.inf
            votes = 1 / (1 + np.square(np.square(residuals / (REMOTE * scale + 1e-300))))
            if family.is_linear:
                gaps = np.where(votes > 0, observed - eta, 0)
                eta = eta + gaps - effects.regress(votes * self.size, gaps[:, None])[1][:, 0]
            else:
                eta = self._sweep(self.with_events(votes), eta)
            if not scale < FALLING_SCALE * last:
                break
            last = scale
        return eta, votes

    def _centre_empty_levels(self, mass: Array, eta: Array, within: Array) -> None:
        """Move each level that has no weight to its median row, in place."""
        for codes in self.effects.codes:
            is_empty = np.bincount(codes, mass) == 0
            if is_empty.any():
                rows = np.flatnonzero(is_empty[codes])
                observed = self.family.observed_predictor(self.endog, self.size)
                levels, gaps = renumbered(codes[rows]), observed[rows] - eta[rows]
                low, high = (rows[middle] for middle in middle_rows(levels, gaps))
                medians = _nearer(low, high, observed)
                eta[rows] += (observed[medians] - eta[medians])[levels]
                within[rows] -= (within[low] + within[high])[levels] / 2

    def _paired(self, weights: Array) -> Array:
        """Give both rows of a pair the lesser weight, since nothing tells which is wrong."""
        for codes, sizes in zip(self.effects.codes, self.effects.sizes, strict=True):
            if (sizes == 2).any():
                least = np.ones(len(sizes))
                np.minimum.at(least, codes, weights)
                weights = np.where((sizes == 2)[codes], least[codes], weights)
        return weights

    def _without_lone_rows(self, weights: Array) -> Array:
        """Set aside a row whose companions were all rejected, since nothing confirms it."""
        for codes, sizes in zip(self.effects.codes, self.effects.sizes, strict=True):
            is_lone = (np.bincount(codes, weights > 0) == 1) & (sizes > 1)
            weights = np.where(is_lone[codes], 0, weights) if is_lone.any() else weights
        return weights

    def with_events(self, weights: Array) -> Array:
        """Leave out the levels that are left only zeros, whose effects would have no bound."""
        for codes in () if self.family.is_linear else self.effects.codes:
            has_events = np.bincount(codes, weights * (self.endog != 0)) > 0
            weights = weights if has_events.all() else weights * has_events[codes]
        return weights

    def _undetermined(self, rows: Array) -> Array:
        """Mark the columns that the effects and earlier columns reproduce on the marked rows."""
        first = self.effects.codes[0]
        # If the first few units determine every slope, so do all of them.
        some = rows & (first <= FEW_ROWS * len(self.effects.sizes[0]) // self.nobs)
        for chosen in map(np.flatnonzero, (some, rows)):
            exog, ones = self.design.exog[chosen], np.ones(len(chosen))
            marks = np.ones(self.design.ncols, bool)
            if len(chosen):
                marks = explained(ones, exog, self.effects.take(chosen).regress(ones, exog)[1])
            if not marks.any():
                break
        return marks

    def _separated(self, fit: InferredFit) -> Array:
        """Mark the slopes that only rows with no events and a vanishing mean determine."""

        def lost(eta: Array, deviance: float) -> Array:
            losses = blockwise(self.family.loss, self.endog, eta, self.size)
            return self._undetermined(fit.kept & ((self.endog != 0) | (losses > deviance)))

        if not (lost(fit.eta, estimability.SUSPECT_DEVIANCE) & ~self.absorbed).any():
            return self.absorbed
        limit = self._fit(self.with_events(1.0 * fit.kept), fit.params, None, MAX_NEWTON_STEPS)
        return lost(limit.eta, estimability.SATURATED_DEVIANCE)

    def _rounding_scale(self, params: Array, eta: Array) -> float:
        held = self.given(params, eta)
        if not self.family.is_linear:
            return held.rounding_scale(params, scoring.DEVIANCE_ROUNDING)
        few = eta[_few(self.nobs)]
        unsolved = (10 * TOLERANCE * np.median(np.abs(few - np.median(few)))) ** 2
        return max(held.rounding_scale(params), unsolved * float(np.median(self.size)))


def _deviations(effects: Effects, exog: Array) -> Array:
    """Centre the columns on each level's mean, or on its median if it holds a remote value."""
    deviations, few = np.array(exog, order="F"), _few(len(exog))
    for column in deviations.T:
        for codes, sizes in zip(effects.codes, effects.sizes, strict=True):
            # Against one of its own values, a level that is constant becomes exactly zero.
            centres = np.zeros(len(sizes))
            centres[codes] = column
            centred = column - centres.take(codes)
            means = np.bincount(codes, centred) / sizes
            centred -= means.take(codes)
            unit = quantile(np.abs(centred[few]), 0.5) / MAD_OF_NORMAL
            is_remote = np.zeros(len(sizes), bool)
            is_remote[codes[np.abs(centred) > 2 * REMOTE * unit]] = True
            if is_remote.any():
                rows = np.flatnonzero(is_remote[codes])
                levels, values = renumbered(codes[rows]), column[rows]
                low, high = middle_rows(levels, values)
                centred[rows] = values - (values[low] + values[high])[levels] / 2
            # What a later factor leaves of a column that it absorbs is rounding.
            column[:] = centred if np.abs(centred).max() > TOLERANCE * np.abs(column).max() or codes is effects.codes[0] else 0
    return deviations


def _nearer(low: Array, high: Array, observed: Array) -> Array:
    """Choose, of each two middle rows, the one whose response is the more usual."""
    usual = np.median(observed[_few(len(observed))])
    return np.where(np.abs(observed[low] - usual) <= np.abs(observed[high] - usual), low, high)


def _few(nobs: int) -> Array:
    """Choose rows throughout the data, at steps that do not follow a panel's period."""
    if nobs <= FEW_ROWS:
        return np.arange(nobs)
    return np.random.default_rng(0).integers(nobs, size=FEW_ROWS)
