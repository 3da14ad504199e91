"""A regression with an effect for each level of several factors, which are profiled out."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import bdtrc

from robustmodels.arrays import Array, blockwise, pick, quantile, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.backends.effects import TOLERANCE, Effects, explained, level_sums
from robustmodels.backends.newton import MAX_NEWTON_STEPS, ROUGH_COLD_STEPS, NewtonStep
from robustmodels.core.driver import Status
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit, InferredFit, RobustDistance
from robustmodels.core.outlyingness import MAD_OF_NORMAL, continuous_columns, covariate_distance
from robustmodels.data.columns import abridged
from robustmodels.data.panel import PanelData
from robustmodels.families.binomial import Binomial
from robustmodels.families.tweedie import Tweedie
from robustmodels.models import estimability, left_out, scoring, within
from robustmodels.models.centred import FEW_ROWS, REMOTE, Centred, centred, few_rows
from robustmodels.models.regression import Regression
from robustmodels.weighting import Entropy

# The noise is learned without the rows of remote effect, if they are no more than this share.
MOST_REMOTE = 0.2
# A level is wrong as a whole if over a third of its rows are rejected, and scattered errors would
# hit so many with less than this probability.
UNLIKELY = 0.01


class Work(NamedTuple):
    """What a refit leaves for the estimating equations. `share` is of each row's given weight."""

    model: NewtonStep
    others: left_out.LeftOut
    scales: Array
    share: Array


class Absorbed(Centred):
    """A linear or log-linear model, with eta = X · params + offset + the effects of a row's levels.

    The parameters are the slopes alone. Under given weights the effects are those of the weighted
    fit. Without weights, as in `loss` and `residuals`, they start from the levels' medians. A
    residual compares its row with the other rows of its levels.
    """

    # A unit's residuals balance, and are on its own scale, so honest long tails have a normal core.
    tests_core = False
    keeps_design = True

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
            self.design = Design(centred(self.effects, self.uncentred))
            self.absorbed = self._undetermined(np.ones(self.nobs, bool))
        if self.absorbed.all():
            raise ValueError(
                f"the effects absorb {abridged(self.labels.columns)}: no regressor varies within "
                f"the levels of {' and '.join(grouping.name for grouping in panel.groupings)}"
            )
        self.design.exog[:, self.absorbed] = 0
        self.tied_response = _tied(self.effects.codes[0], self.endog)

    @property
    def units(self) -> Array | None:  # type: ignore[override]
        return self.effects.codes[0] if self.effects.sizes[0].mean() < within.LONG_LEVEL else None

    @property
    def dimension(self) -> int:  # type: ignore[override]
        """The slopes, and the levels that any sample of units has to determine too."""
        shared = self.effects.sizes[self.units is not None :]
        return int(np.sum(~self.absorbed)) + sum(len(sizes) - 1 for sizes in shared)

    def has_spare_rows(self, eps: float) -> bool:
        spare = self.nobs - self.effects.rank()
        return (1 - eps) * spare > np.sum(~self.absorbed)

    def check(self, eps: float) -> None:
        if not self.has_spare_rows(eps):
            raise ValueError(
                f"too few rows: {self.effects.rank()} effects and "
                f"{self.design.ncols} slopes leave none of {self.nobs} rows to spare at "
                f"eps = {eps:g}. Absorb fewer factors, lower eps or add rows."
            )

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.tied_response = self.tied_response[rows]
        return part

    def given(self, params: Array, predictor: Array) -> Centred:
        held = Centred.__new__(Centred)
        vars(held).update(vars(self), offset=predictor - self.design.times(params))
        return held

    def variance_predictor(self, predictor: Array) -> Array:
        # An error in a pair moves the fitted value halfway, and would pass for noise that grows.
        return within.pairs_at_nearer_row(self, predictor)

    def remote_effects(self, params: Array) -> Array:
        eta = self.predictor(params)
        distances = np.abs(eta - np.median(eta))
        spread = np.median(distances) / MAD_OF_NORMAL
        return distances > max(REMOTE * spread, quantile(distances, 1 - MOST_REMOTE))

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        zero = np.zeros(self.design.ncols)
        rows = self.given(zero, self.endog).rare_rows(sample, rng)
        units = self.units
        return rows if units is None else np.flatnonzero(np.isin(units, units[rows]))

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        # Centring gives a dummy many values, of which the rarer would pass for remote.
        is_continuous = np.isin(range(self.design.ncols), continuous_columns(self.uncentred))
        return covariate_distance(self.design.exog * is_continuous, rng)

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        # A few random rows do not determine the effects, so the other start has no slopes.
        yield self.solve(np.ones(self.nobs), None)
        yield self.solve(Entropy(0.5).weights(self.loss(np.zeros(self.design.ncols))), None)

    def mend_start(
        self, params: Array, fits: Callable[[Array], Array], high_leverage: Array
    ) -> tuple[Array, Array]:
        return self.given(params, self.predictor(params)).mend_start(params, fits, high_leverage)

    def predictor(self, params: Array) -> Array:
        return within.resistant_fit(self, params)[0]

    def loss(self, params: Array) -> Array:
        return self.residuals(params)[0] ** 2

    def residuals(self, params: Array) -> tuple[Array, Array]:
        eta, votes = within.resistant_fit(self, params)
        return self._residuals(left_out.left_out(self, votes, eta))[0], eta

    def residuals_if(self, factor: float, state: Linearisation, rows: Array) -> Array:
        endog, (mean, variance, *_) = factor * self.endog[rows], state.work.others
        size = pick(self.size, rows)
        residuals = left_out.residuals(self.family, endog, size, mean[rows], variance[rows])
        return np.where(endog == 0, np.nan, residuals / state.work.scales[rows])

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        steps = MAX_NEWTON_STEPS if not self.is_rough else ROUGH_COLD_STEPS if start is None else 1
        params = np.zeros(self.design.ncols) if start is None else start
        return within.fit(self, self.with_events(weights), params, steps).params

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        trusted = self._trusted(weights)
        mass = self.with_events(trusted)
        if last is None:  # The ordinary fit is refitted only once, so it has to converge here.
            step = within.fit(self, mass, params, MAX_NEWTON_STEPS if weights.min() == 1 else 1)
        else:
            step = within.step(self, mass, params, last.predictor, last.work.model)
        params, eta, model, in_slopes, in_effects = step
        within.centre_empty_levels(self, mass, eta, model.design.exog)
        others = left_out.left_out(self, trusted, eta)
        (residuals, scales), rank = self._residuals(others), model.root.shape[1]
        norms = model.design.squared_norms(model.root) * others.inflation
        # The residuals allow for the effects, but this many share each degree of freedom.
        slack = trusted.sum() / max(trusted.sum() - self.effects.rank(trusted), 1) or 1.0
        return Linearisation(
            params,
            trusted,
            residuals,
            eta,
            scoring.leverage(self, self.family, eta, residuals * scales, trusted, norms),
            used=rank * slack,
            least=last.least if last else self._rounding_scale(params, eta),
            travel=in_slopes / max(rank, 1) + in_effects / len(self.effects.sizes[0]),
            slack=slack,
            work=Work(model, others, scales, mass / np.where(weights > 0, weights, 1)),
        )

    def equations(self, state: Linearisation) -> Equations:
        family, (model, others, scales, share) = self.family, state.work
        scores, curvature = family.score_and_curvature(self.endog, state.predictor, self.size)
        squares = np.where(share > 0, state.slack * scores**2 / curvature, 0)
        # Fitting the effects shrinks the scores, by half of their variance in a pair.
        scores = np.where(share > 0, share * scores * np.sqrt(others.inflation), 0)
        # Under a Gamma family it flattens the profile too, by a share dispersion / T in T rows.
        if family.has_scale and not family.is_linear:
            dispersion = weighted_sum(state.weights, squares) / state.weights.sum()
            power = family.power if isinstance(family, Tweedie) else 0
            bend = (power - 1) ** 2 * dispersion / curvature
            share = share * (1 - bend * others.odds / (1 + others.odds)).clip(0)
        return Equations(
            model.design,
            scores,
            model.root,
            share * curvature,
            model.curvature,
            state.leverage,
            squares,
            scales**2,
        )

    def classical_scale(self, dispersion: float) -> float:
        if self.family.has_scale:
            return dispersion
        used = self.effects.rank() + np.sum(~self.absorbed)
        return (self.nobs - 1) / (self.nobs - used)  # As fixest has it.

    def review(self, fit: Fit) -> Fit:
        if isinstance(fit, InferredFit):
            weights = self._trusted(fit.weights)
            used = fit.influence.basis.shape[1] + self.effects.rank(weights)
            fit = replace(fit, weights=weights, df_resid=max(weights.sum() - used, 1e-3))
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

    def fit_effects(self, weights: Array, params: Array) -> Array:
        """Return eta with the slopes held and the effects fitted."""
        held = copy(self)
        held.design = Design(np.zeros((self.nobs, 1)))
        held.offset = Regression.predictor(self, params)
        return within.fit(held, self.with_events(weights), np.zeros(1), MAX_NEWTON_STEPS).eta

    def _residuals(self, others: left_out.LeftOut) -> tuple[Array, Array]:
        """Return each row's residual over its unit's scale, and that scale."""
        compare, effects = partial(left_out.residuals, self.family), self.effects
        residuals = blockwise(compare, self.endog, self.size, others.mean, others.variance)
        typical = quantile(np.abs(residuals[few_rows(self.nobs)]), 0.5)
        scales = left_out.unit_scales(effects.codes[0], effects.sizes[0], residuals, typical)
        residuals /= scales
        return residuals, scales

    def _trusted(self, weights: Array) -> Array:
        """Set aside the levels in which too few rows agree to tell which are wrong."""
        rejected = np.flatnonzero(weights < 0.5)
        for codes, sizes in zip(self.effects.codes, self.effects.sizes, strict=True):
            most, lost = np.ones(len(sizes)), np.bincount(codes[rejected], minlength=len(sizes))
            many = np.flatnonzero(3 * lost > sizes)
            by_chance = bdtrc(lost[many] - 1, sizes[many], len(rejected) / self.nobs) > UNLIKELY
            most[many] = by_chance & (sizes - lost >= 2)[many]
            if (is_pair := sizes == 2).any():
                least, doubted = np.ones(len(sizes)), np.flatnonzero(weights < 1)
                np.minimum.at(least, codes[doubted], weights[doubted])
                most[is_pair] = least[is_pair]
            weights = weights if most.min() == 1 else np.minimum(weights, most.take(codes))
        return weights

    def with_events(self, weights: Array) -> Array:
        """Leave out the levels that are left only zeros, whose effects would have no bound."""
        if self.family.is_linear:
            return weights
        for codes, sizes in zip(self.effects.codes, self.effects.sizes, strict=True):
            has_events = level_sums(lambda w, y: [w * y], codes, sizes, weights, self.endog)[0] > 0
            weights = weights if has_events.all() else weights * has_events.take(codes)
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
        limit = within.fit(self, self.with_events(1.0 * fit.kept), fit.params, MAX_NEWTON_STEPS)
        return lost(limit.eta, estimability.SATURATED_DEVIANCE)

    def _rounding_scale(self, params: Array, eta: Array) -> float:
        held = self.given(params, eta)
        if not self.family.is_linear:
            return held.rounding_scale(params, scoring.DEVIANCE_ROUNDING)
        few = eta[few_rows(self.nobs)]
        unsolved = (10 * TOLERANCE * np.median(np.abs(few - np.median(few)))) ** 2
        return max(held.rounding_scale(params), unsolved * float(np.median(self.size)))


def _tied(codes: Array, endog: Array) -> Array:
    """Give one value to the levels whose response never changes, if they are common."""
    member = np.zeros(codes.max() + 1)
    member[codes] = endog
    is_constant = (np.bincount(codes, endog != member.take(codes)) == 0)[codes]
    if is_constant.mean() <= 1 / 4:
        return endog
    return np.where(is_constant, quantile(endog[is_constant], 0.5), endog)
