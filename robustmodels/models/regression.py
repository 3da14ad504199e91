"""Generalised linear models, with the unit deviance as their loss."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from robustmodels.arrays import (
    Array,
    PerRow,
    blockwise,
    common_value,
    counted,
    pick,
    quantile,
    weighted_sum,
)
from robustmodels.backends.design import Design
from robustmodels.backends.newton import (
    MAX_NEWTON_STEPS,
    NEGLIGIBLE_LOSS,
    ROUGH_COLD_STEPS,
    NewtonStep,
    minimise,
)
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.labelled import DEVIANCE_FLOOR
from robustmodels.core.outlyingness import covariate_distance
from robustmodels.core.problem import Estimating
from robustmodels.data import Labels, RegressionData, as_floats
from robustmodels.families import Family, read_family
from robustmodels.families.binomial import Binomial
from robustmodels.models import estimability, rare_levels, scoring
from robustmodels.models.binary import BinaryLabels
from robustmodels.weighting import Entropy

# Each step costs n·p², and the search takes about fifty: minutes at this width.
MOST_COLUMNS = 5000
# A search that tells losses apart more finely than this many times a typical untied row's
# collapses onto the ties.
TIED_NOISE = 2.0
# Residuals this small, against the terms that cancel to make them, are rounding.
ROUNDING = 1e-14


class Regression(Estimating):
    """A response whose mean depends on the linear predictor eta = X · params + offset.

    Attributes
    ----------
    data : RegressionData
        The whole data as it was read, which `take` leaves alone.
    size : ndarray or float
        Each row's prior weight times its number of trials.
    """

    divisible = checks_covariates = True
    most_columns: float = MOST_COLUMNS

    def __init__(self, data: RegressionData) -> None:
        if data.exog.shape[1] > self.most_columns:
            raise ValueError(
                f"a regression may have at most {self.most_columns:,} columns; got "
                f"{data.exog.shape[1]:,}. Use Penalized, or absorb a large factor: 'y ~ x | g'."
            )
        self.data = data
        self.design = Design(data.exog)
        self.endog = data.endog
        self.nobs = len(data.endog)
        self.counts = data.counts
        self.offset: PerRow = sum(
            (a for a in (data.offset, data.log_exposure) if a is not None), 0.0
        )
        self.size: PerRow = 1.0
        for factor in (data.var_weights, data.trials):
            self.size = self.size if factor is None else self.size * factor
        self.family: Family = read_family(data.family, self.endog, self.size)

        impossible, possible = self.family.impossible(self.endog)
        if impossible.any():
            row = impossible.argmax()
            raise ValueError(
                f"the response {data.response_name!r} must be {possible} for the "
                f"{self.family.name} family, but is {self.endog[row]:g} in row "
                f"{data.labels.rows[[row]].tolist()[0]!r} ({impossible.sum()} such rows in all)"
            )

    @property
    def labels(self) -> Labels:
        return self.data.labels

    @property
    def dimension(self) -> int:  # type: ignore[override]
        design = self.design
        # So wide a design is refused whatever its rank, which would be slow to find.
        return design.ncols if design.ncols > self.nobs + 10 else int(np.sum(~design.aliased))

    @property
    def is_linear(self) -> bool:
        """Whether one step solves a weighted fit."""
        return self.family.is_linear

    @property
    def covariates(self) -> Array:
        return self.design.exog

    def family_at(self, params: Array) -> Family:
        """Return the family, with any parameter of its own as `params` has it."""
        return self.family

    def predictor(self, params: Array) -> Array:
        """Return eta for every row."""
        eta = self.design.times(params[: self.design.ncols])
        return eta + self.offset if isinstance(self.offset, np.ndarray) else eta

    def design_at(self, params: Array) -> Design:
        """Return the derivatives of eta in the parameters."""
        return self.design

    def rounding_scale(self, params: Array, cancellation: float = 0.0) -> float:
        """Return the dispersion that rounding alone would give an exact fit.

        `cancellation` is a further error, relative to the mean.
        """
        part = self.take(np.arange(0, self.nobs, max(self.nobs // 1000, 1)))
        eta = part.predictor(params)
        mean, slope = self.family.fitted(eta)
        terms = np.abs(eta) + np.abs(part.design_at(params).exog) @ np.abs(
            params[: self.design.ncols]
        )
        error = ROUNDING * (np.abs(mean) + np.abs(slope) * terms) + cancellation * mean
        return max(quantile(error**2 / self.family.variance(mean, part.size), 0.75), 1e-280)

    def used_df(self, model: NewtonStep, norms: Array) -> float:
        """Count the degrees of freedom that the coefficients use."""
        return model.root.shape[1] if self.is_free else float(model.curvature @ norms)

    def newton(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        """Factor the quadratic model at `params`. `mass` is the rows' total weight."""
        return NewtonStep(self.design_at(params), curvature)

    def loss(self, params: Array) -> Array:
        losses = blockwise(self.family.loss, self.endog, self.predictor(params), self.size)
        return losses if self.is_free else losses + self.penalty(params)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        mass = counted(weights, self.counts)
        if self.is_linear and (self.is_free or self.is_rough):
            return self._least_squares(mass, start)
        params = self._cold_start(mass) if start is None else start

        def loss(params: Array) -> float:
            return weighted_sum(mass, self.loss(params))

        if not np.isfinite(current := loss(params)) and start is not None:
            return self.solve(weights, None)
        steps = MAX_NEWTON_STEPS if not self.is_rough else ROUGH_COLD_STEPS if start is None else 1
        steps = min(steps, 2) if self.is_linear else steps
        negligible = 0 if self.family.has_scale else NEGLIGIBLE_LOSS * mass.sum()
        return minimise(loss, partial(self._newton, mass), params, current, steps, negligible)

    def check(self, eps: float) -> None:
        # A table of binomial trials needs no spare rows, since its variance is known.
        is_table = isinstance(self.family, Binomial) and self.nobs >= self.dimension
        trials = counted(np.full(self.nobs, self.size), self.counts).sum() if is_table else 0
        if (1 - eps) * trials <= self.dimension:
            super().check(eps)

    def read_start(self, params: Any) -> Array:
        params = as_floats(params, "start")
        if params.shape != (self.design.ncols,) or not np.isfinite(params).all():
            raise ValueError(f"start must hold {self.design.ncols} finite numbers, one per column")
        return params

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part.design, part.nobs, part.counts = self.design.take(rows), len(rows), None
        part.endog, part.offset, part.size = (
            pick(values, rows) for values in (self.endog, self.offset, self.size)
        )
        return part

    def with_covariates(self, covariates: Array) -> Self:
        other = copy(self)
        other.design = self.design.like(covariates)
        return other

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        rare = rare_levels.rare_rows(self, sample, rng)
        if self.checks_covariates:
            rare = np.union1d(rare, rare_levels.extreme_rows(self.design, sample.design))
        return rare.astype(int)

    def noise_floor(self) -> float:
        if self.family.is_binary:
            return DEVIANCE_FLOOR * float(np.median(self.size))
        untied = self.endog != common_value(np.sort(self.endog))
        if untied.all() or not untied.any():
            return 0.0
        endog = self.endog[untied]
        mean = np.full(len(endog), np.minimum(self.endog, quantile(endog, 0.7)).mean())
        mean = self.family.mean(self.family.observed_predictor(mean, 1e9))
        return TIED_NOISE * quantile(
            self.family.deviance(endog, mean, pick(self.size, untied)), 0.5
        )

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        return covariate_distance(self.design.exog, rng)

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        yield from super().starts(rng)
        if not self.family.is_binary:
            level = self.family.observed_predictor(self.endog, self.size) - self.offset
            yield self.solve(Entropy(0.5).weights(np.abs(level - np.median(level))), None)

    def classifier(self) -> BinaryLabels | None:
        return BinaryLabels(self) if self.family.is_binary else None

    def residuals(self, params: Array) -> tuple[Array, Array]:
        eta = self.predictor(params)
        return blockwise(self.family_at(params).residuals, self.endog, eta, self.size), eta

    def residuals_if(self, factor: float, state: Linearisation, rows: Array) -> Array:
        family, endog = self.family_at(state.params), factor * self.endog[rows]
        residuals = family.residuals(endog, state.predictor[rows], pick(self.size, rows))
        return np.where((endog == 0) | family.impossible(endog)[0], np.nan, residuals)

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        return scoring.refit(self, weights, params, last)

    def equations(self, state: Linearisation) -> Equations:
        return scoring.equations(self, state)

    def mend_start(
        self, params: Array, fits: Callable[[Array], Array], high_leverage: Array
    ) -> tuple[Array, Array]:
        if not self.is_free:
            return super().mend_start(params, fits, high_leverage)
        params, kept = rare_levels.mend_start(self, params, fits, high_leverage)
        if self.is_linear:
            return params, kept
        return rare_levels.with_unpredictable(self, params, fits, kept)

    def classical_scale(self, dispersion: float) -> float:
        return dispersion if self.family.has_scale else 1.0

    def review(self, fit: Fit) -> Fit:
        return estimability.review(self, fit)

    def _least_squares(self, weights: Array, start: Array | None) -> Array:
        """Solve a linear model, and unless it is rough, take out the rounding by a second step."""
        params = np.zeros(self.design.ncols) if start is None else start
        model = self.newton(fitted := weights * self.size, params, weights.sum())
        for _ in range(1 if self.is_rough else 2):
            scores = np.where(fitted > 0, fitted * (self.endog - self.predictor(params)), 0)
            params = params + model.step(scores, params)
        return params

    def _newton(self, weights: Array, params: Array) -> tuple[Array, float]:
        """Return the scoring step, and the fall in the loss that it predicts."""
        eta = self.predictor(params)
        scores, curvature = self.family.score_and_curvature(self.endog, eta, self.size)
        model = self.newton(weights * curvature, params, weights.sum())
        step = model.step(weights * scores, params)
        return step, 0.0 if self.is_rough else model.curvature @ (model.design.exog @ step) ** 2

    def _cold_start(self, weights: Array) -> Array:
        """Regress the responses' own predictors; failing that, a constant that is always valid."""
        zero = np.zeros(self.design.ncols)
        observed = self.family.observed_predictor(self.endog, self.size)
        if self.is_linear:
            return self._least_squares(weights, None)
        # Outliers would dominate if each row had the curvature at its own response.
        typical = np.full(1, np.median(observed))
        fitted = weights * self.family.score_and_curvature(self.endog, typical, self.size)[1]
        model = self.newton(fitted, zero, weights.sum())
        trials = [
            model.step(fitted * (target - self.offset), zero) for target in (observed, typical)
        ]
        losses = [weighted_sum(weights, self.loss(trial)) for trial in trials]
        if not np.isfinite(losses).any():
            raise ValueError(
                f"no starting coefficients give every row a valid mean under the "
                f"{self.family.link.name} link. Add an intercept, or use another link."
            )
        return trials[int(np.nanargmin(losses))]
