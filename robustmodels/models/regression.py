"""Generalised linear models, with the unit deviance as their loss."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import numpy as np

from robustmodels.arrays import Array, PerRow, blockwise, counted, pick, quantile, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.backends.newton import NewtonStep, backtrack
from robustmodels.calibration.labels import flips
from robustmodels.calibration.labels.classifier import BinaryLabels
from robustmodels.calibration.regression import residuals
from robustmodels.core.driver import Control
from robustmodels.core.fit import Bulk, Fit, Remoteness
from robustmodels.core.problem import Calibratable
from robustmodels.core.remoteness import continuous_columns, covariate_remoteness
from robustmodels.data import Labels, RegressionData, as_floats
from robustmodels.families import Family, read_family
from robustmodels.inference import estimability, sandwich
from robustmodels.weighting import Entropy

# Each step costs n·p², and the search takes about fifty: minutes at this width.
MOST_COLUMNS = 5000
MAX_NEWTON_STEPS = 100
# Enough to bring a cold start near its optimum; the search then takes one step per reweighting.
ROUGH_COLD_STEPS = 3
# The predicted fall in the loss, relative to the loss, that leaves eight good digits.
NEWTON_TOLERANCE = 1e-17
# Under separation the loss falls for ever; stop when a row's share of it is this small.
NEGLIGIBLE_LOSS = 1e-13
# A subsample holds about this many rows for every parameter, even one of a rare level.
ROWS_PER_LEVEL = 10
# Residuals this small, against the terms that cancel to make them, are rounding.
ROUNDING = 1e-14


class Regression(Calibratable):
    """A response whose mean depends on the linear predictor eta = X · params + offset.

    Attributes
    ----------
    data : RegressionData
        The whole data as it was read, which `take` leaves alone.
    size : ndarray or float
        Each row's prior weight times its number of trials.
    """

    divisible = True
    is_rough = False
    most_columns: float = MOST_COLUMNS
    _latest: tuple[Array, Array] | None = None
    # Whether standard errors would be valid; if not, no p × p matrix is built for them.
    has_covariance = True

    def __init__(self, data: RegressionData) -> None:
        if data.exog.shape[1] > self.most_columns:
            raise ValueError(
                f"a regression may have at most {self.most_columns:,} columns; got "
                f"{data.exog.shape[1]:,}. Use Penalized, or absorb a large factor by demeaning."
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
    def probes(self) -> bool:
        return not self.family.is_binary

    def predictor(self, params: Array) -> Array:
        """Return eta for every row."""
        eta = self.design.exog @ params[: self.design.ncols]
        return eta + self.offset if isinstance(self.offset, np.ndarray) else eta

    def design_at(self, params: Array) -> Design:
        """Return the derivatives of eta in the parameters."""
        return self.design

    def rounding_scale(self, params: Array) -> float:
        """Return the scale that rounding alone would give an exact fit."""
        part = self.take(np.arange(0, self.nobs, max(self.nobs // 1000, 1)))
        eta = part.predictor(params)
        mean, slope = self.family.fitted(eta)
        terms = np.abs(eta) + np.abs(part.design_at(params).exog) @ np.abs(params)
        error = ROUNDING * (np.abs(mean) + np.abs(slope) * terms)
        return max(quantile(error**2 / self.family.variance(mean, part.size), 0.75), 1e-280)

    def used_df(self, model: NewtonStep, spans: Array) -> float:
        """Count the degrees of freedom that the coefficients use."""
        return model.root.shape[1] if self.is_free else float(model.curvature @ spans)

    def penalty(self, params: Array) -> float:
        """Return what is added to every row's loss."""
        return 0.0

    def linearise(self, curvature: Array, params: Array, mass: float) -> NewtonStep:
        """Factor the quadratic model at `params`. `mass` is the rows' total weight."""
        return NewtonStep(self.design_at(params), curvature)

    def loss(self, params: Array) -> Array:
        if self._latest and params is self._latest[0]:
            return self._latest[1]
        losses = blockwise(self.family.loss, self.endog, self.predictor(params), self.size)
        losses = losses if self.is_free else losses + self.penalty(params)
        # The line search, the rule and the next solve all ask for the same loss.
        self._latest = (params, losses) if self.is_rough else None
        return losses

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        given, weights = weights, counted(weights, self.counts)
        params = self._cold_start(weights) if start is None else start
        if self.is_rough and self.is_linear:
            return params if start is None else params + self._newton(weights, params)[0]
        steps = MAX_NEWTON_STEPS if not self.is_rough else ROUGH_COLD_STEPS if start is None else 1
        loss = weighted_sum(weights, self.loss(params))
        if not np.isfinite(loss) and start is not None:
            return self.solve(given, None)
        negligible = 0 if self.family.has_scale else NEGLIGIBLE_LOSS * weights.sum()
        for _ in range(min(steps, 2) if self.is_linear else steps):
            step, fall = self._newton(weights, params)
            better = self._descend(weights, params, step, loss)
            if better is None:
                break
            params, loss = better
            if fall <= NEWTON_TOLERANCE * loss or loss <= negligible:
                break
        return params

    def read_start(self, params: Any) -> Array:
        params = as_floats(params, "start")
        if params.shape != (self.design.ncols,) or not np.isfinite(params).all():
            raise ValueError(f"start must hold {self.design.ncols} finite numbers, one per column")
        return params

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part._latest = None
        part.design, part.nobs, part.counts = self.design.take(rows), len(rows), None
        part.endog, part.offset, part.size = (
            pick(values, rows) for values in (self.endog, self.offset, self.size)
        )
        return part

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        root = sample.design.root(np.ones(sample.nobs))
        if root.shape[1] == self.dimension and not _has_rare_level(sample.design, root):
            return np.empty(0, int)
        # A level's leverages sum to one, so sampling by leverage draws a fixed number of each.
        ones = counted(np.ones(self.nobs), self.counts)
        leverage = self.design.rough_norms(self.design.root(ones))
        chance = ones * (ROWS_PER_LEVEL * leverage - sample.nobs / ones.sum())
        return np.flatnonzero((rng.random(self.nobs) < 2 * chance) | (ones * leverage > 0.05))

    def rough(self) -> Self:
        rough = copy(self)
        rough.is_rough = True
        return rough

    def noise_floor(self) -> float:
        return self.family.noise_floor(self.endog, self.size)

    def remoteness(self, rng: np.random.Generator) -> Remoteness:
        return covariate_remoteness(self.design.exog, rng)

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        yield from super().starts(rng)
        if not self.family.is_binary:
            level = self.family.observed_predictor(self.endog, self.size) - self.offset
            yield self.solve(Entropy(0.5).weights(np.abs(level - np.median(level))), None)

    def calibrate(self, bulk: Bulk, control: Control, pilot: Fit | None) -> Fit:
        if self.family.is_binary:
            return flips.calibrate(BinaryLabels(self), bulk, control, pilot)
        return residuals.calibrate(self, bulk, control, pilot)

    def doubtful_share(self, bulk: Bulk) -> float:
        return residuals.doubtful_share(self, bulk)

    def classical(self) -> Fit:
        return sandwich.classical_fit(self, self.solve(np.ones(self.nobs)), self.family)

    def review(self, fit: Fit) -> Fit:
        return estimability.review(self, fit)

    def _newton(self, weights: Array, params: Array) -> tuple[Array, float]:
        """Return the scoring step, and the fall in the loss that it predicts."""
        eta = self.predictor(params)
        scores, curvature = self.family.score_and_curvature(self.endog, eta, self.size)
        model = self.linearise(weights * curvature, params, weights.sum())
        step = model.step(weights * scores, params)
        return step, 0.0 if self.is_rough else model.curvature @ (model.design.exog @ step) ** 2

    def _descend(
        self, weights: Array, params: Array, step: Array, loss: float
    ) -> tuple[Array, float] | None:
        def attempt(length: float) -> tuple[float, tuple[Array, float]]:
            trial = params + length * step
            merit = weighted_sum(weights, self.loss(trial))
            return merit, (trial, merit)

        return backtrack(attempt, loss)

    def _cold_start(self, weights: Array) -> Array:
        """Regress the responses' own predictors; failing that, a constant that is always valid."""
        zero = np.zeros(self.design.ncols)
        observed = self.family.observed_predictor(self.endog, self.size)
        if self.is_linear:
            fitted = weights * self.size
            model = self.linearise(fitted, zero, weights.sum())
            return model.step(fitted * (observed - self.offset), zero)

        # Outliers would dominate if each row had the curvature at its own response.
        typical = np.full(1, np.median(observed))
        fitted = weights * self.family.score_and_curvature(self.endog, typical, self.size)[1]
        model = self.linearise(fitted, zero, weights.sum())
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


def _has_rare_level(design: Design, root: Array) -> bool:
    """Whether few rows carry some coefficient, other than by being a long tail of its column."""
    if design.rough_norms(root).max() < 1 / ROWS_PER_LEVEL:
        return False
    levels = Design(np.delete(design.exog, continuous_columns(design.glance), axis=1))
    return levels.rough_norms(levels.root(np.ones(design.nobs))).max() >= 1 / ROWS_PER_LEVEL
