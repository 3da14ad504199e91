"""Fit an `Outcome`: the chain rule, from derivatives in the predictors to those in parameters."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from robustmodels.arrays import (
    BLOCK_NUMBERS,
    VECTOR_BLOCK,
    Array,
    blocks,
    blockwise,
    map_blocks,
    weighted_sum,
)
from robustmodels.backends.design import Design
from robustmodels.core.equations import Linearisation
from robustmodels.core.labelled import DEVIANCE_FLOOR
from robustmodels.data import RegressionData
from robustmodels.models.likelihood import LikelihoodProblem, SumOfRows
from robustmodels.models.likelihoods.outcome import Jet, Outcome, Slopes
from robustmodels.weighting import Entropy

# Steps of reweighting that bring a level near its median.
MEDIAN_STEPS = 4


class OutcomeProblem(LikelihoodProblem):
    """A likelihood of a few linear predictors. The second column of `response` is the offset.

    Attributes
    ----------
    data : RegressionData
        The whole data as it was read, with the main design alone.
    """

    singular = 1e-12
    has_weak_rows = True
    model: Outcome

    def __init__(self, model: Outcome, data: RegressionData) -> None:
        self.model, self.data = model, data
        self.name, self.response_name = data.model_name, data.response_name
        extra = model.second.extra if model.second else {}
        exog = np.array([*data.exog.T, *extra.values()]).T
        labels = replace(data.labels, columns=[*data.labels.columns, *extra])
        offsets = [each for each in (data.offset, data.log_exposure) if each is not None]
        response = np.array([data.endog, sum(offsets, np.zeros(len(exog)))]).T
        self._hold(response, exog, labels, _start(model, exog, response[:, 1]), model.names)
        # A group's own spread can shrink onto its commonest answer, whose core then looks normal.
        self.tests_core = not model.models_spread
        if model.trusts_response:  # Its residuals are zero, and say nothing of the loss's scale.
            self.least_variance = 1.0

    @property
    def y(self) -> Array:
        """The response as it was read."""
        return self.response[:, 0]

    @property
    def endog(self) -> Array:  # type: ignore[override]
        return self.model.spaced(self.y)

    def at(self, covariates: Array, offset: Array, endog: Array | None = None) -> Self:
        """Return the problem on new rows."""
        rows = copy(self)
        y = np.full(len(offset), np.nan) if endog is None else endog
        rows.response, rows.design, rows.nobs = np.c_[y, offset], Design(covariates), len(offset)
        return rows

    def predictors(self, params: Array) -> list[Any]:
        """Return the rows' predictors, the main one first."""
        return self.model.predictors(params, self.covariates, self.response[:, 1])

    def predict(self, params: Array, which: str, values: Array) -> Array:
        """Return the rows' means, or whatever else `which` names, such as the `values`' chances."""
        return self.model.predict(which, values, *self.predictors(params))

    def read_start(self, params: Any) -> Array:
        params = super().read_start(params)
        for at, columns, _ in self.model.parts:
            if columns is None and not params[at] > 0:
                raise ValueError(f"start must have a positive {self.model.names[at.start]}")
        return params

    def noise_floor(self) -> float:
        # A colder search would collapse onto a common response, or onto a chance precision.
        return DEVIANCE_FLOOR

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the classical fit, and one to the central responses.

        A small subset cannot determine a dispersion or a share of zeros.
        """
        yield self.solve(np.ones(self.nobs), None)
        level = self.model.observed(self.y) - self.response[:, 1]
        if (known := np.isfinite(level)).any():
            distances = np.where(known, np.abs(level - np.median(level[known])), 0)
            weights = np.ones(self.nobs)
            weights[known] = Entropy(0.5).weights(distances[known])
            yield self.solve(weights, None)

    def mend_start(
        self, params: Array, fits: Callable[[Array], Array], high_leverage: Array
    ) -> tuple[Array, Array]:
        """Start afresh, since a search shrinks dispersions to nothing; refit any level it lost."""
        kept = fits(params) & ~high_leverage
        reach = np.abs(self.covariates @ self.design.null_space(kept)).sum(axis=1)
        lost, weights = np.flatnonzero(reach > 1e-9 * reach.max()), 1.0 * kept
        weights[lost] = 1
        params = self.rough().solve(weights, None)
        if len(lost):
            for _ in range(MEDIAN_STEPS):
                weights[lost] = 1 / np.maximum(np.abs(self.residuals(params)[0][lost]), 1)
                params = self.solve(weights, params)
            kept[lost] = fits(params)[lost]
        return params, kept

    def residuals_if(self, factor: float, state: Linearisation, rows: Array) -> Array:
        if self.model.trusts_response:
            return super().residuals_if(factor, state, rows)
        part = self.take(rows)
        residuals = self.model.residuals(factor * part.y, *part.predictors(state.params))
        return np.where(part.y == 0, np.nan, residuals)

    def moved(self, params: Array, step: Array) -> Array:
        return self.model.moved(params, step)

    def sums(self, weights: Array, params: Array) -> tuple[float, Array, Array, Array]:
        """Leave out the predictors' own second derivatives, whose terms vanish at a maximum."""
        curvature = np.empty(self.nobs)

        def block(rows: slice, jet: Jet, slopes: Slopes) -> tuple[float, Array, Array]:
            gradient, hessian = np.zeros(self.dimension), np.zeros((self.dimension,) * 2)
            mass, curvature[rows] = weights[rows], np.nan_to_num(-jet.second[0, 0], posinf=0)
            first, second, unused = mass * jet.first, mass * jet.second, np.flatnonzero(mass == 0)
            first[..., unused] = second[..., unused] = 0  # They need not be finite.
            for j, (at, slope) in enumerate(slopes):
                gradient[at] += first[j] @ slope
                for k, (other_at, other) in enumerate(slopes[: j + 1]):
                    # The Hessian is made symmetric later, which halves what is on one side alone.
                    hessian[at, other_at] += (1 + (k < j)) * np.dot(slope.T * second[j, k], other)
            return weighted_sum(mass, jet.value), gradient, hessian

        parts = zip(*self._map_jets(block, params), strict=True)
        loglike, gradient, hessian = (np.sum(part, axis=0) for part in parts)
        return loglike, gradient, hessian, curvature.clip(0)

    def information_root(self, weights: Array, params: Array) -> Array:
        """Return a root of the main predictor's inverse information, under these `weights`."""
        return self._main_root(self.likelihood(weights, params))

    def new_leverage(self, root: Array, params: Array) -> Array:
        """Return the rows' leverage in a fit to other rows, which has this `information_root`."""
        point, residuals = self.likelihood(np.zeros(self.nobs), params), self.residuals(params)[0]
        return self._curvature(point, params, residuals) * self.design.squared_norms(root)

    def _by_row(self, function: Callable[..., Any], params: Array) -> Any:
        """Apply a function of the response and the predictors, a block of rows at a time."""

        def block(y: Array, offset: Array, X: Array) -> Any:
            return function(y, *self.model.predictors(params, X, offset))

        return blockwise(block, *self.response.T, self.covariates)

    def _loglike(self, params: Array) -> Array:
        return self._by_row(self.model.loglike, params)

    def _residuals(self, params: Array) -> tuple[Array, Array]:
        return self._by_row(lambda y, *eta: (self.model.residuals(y, *eta), eta[0]), params)

    def _map_jets(self, function: Callable[[slice, Jet, Slopes], Any], params: Array) -> list[Any]:
        """Apply a function to each block of rows, its derivatives and its predictors' slopes."""

        def block(rows: slice) -> Any:
            (y, offset), X = self.response[rows].T, self.covariates[rows]
            jet = self.model.derivatives(y, *self.model.predictors(params, X, offset))
            return function(rows, jet, self.model.slopes(params, y, X))

        # A jet keeps twice as many vectors alive as most work does.
        return map_blocks(block, blocks(self.nobs, 2 * BLOCK_NUMBERS // VECTOR_BLOCK))

    def _scores(self, state: Linearisation) -> Array:
        scores = np.zeros((self.nobs, self.dimension), order="F")

        def fill(rows: slice, jet: Jet, slopes: Slopes) -> None:
            for first, (at, slope) in zip(jet.first, slopes, strict=True):
                scores[rows, at] += first[:, None] * slope

        self._map_jets(fill, state.params)
        return scores

    def _leverage(self, point: SumOfRows, params: Array, residuals: Array) -> Array:
        norms = self.design.squared_norms(self._main_root(point))
        return self._curvature(point, params, residuals) * norms

    def _main_root(self, point: SumOfRows) -> Array:
        """Factor the main predictor's information, as if the others were known.

        Where it trades off against a dispersion its own variance is vast, and that of no residual.
        """
        columns, information = self.model.parts[0].columns, point.weights * point.local.curvature
        root = Design(self.covariates[:, columns]).root(information)
        return np.eye(self.design.ncols)[:, columns] @ root

    def _curvature(self, point: SumOfRows, params: Array, residuals: Array) -> Array:
        # At high leverage a prediction may be vast, and the curvature there would allow any
        # response. So a row outside the fit counts the average between fit and response.
        curvature, rows = np.array(point.local.curvature), np.flatnonzero(point.weights < 1)
        part = self.take(rows)
        gaps = self.model.observed(part.y) - part.predictors(params)[0]
        average = np.fmin(curvature[rows], (residuals[rows] / gaps) ** 2)
        curvature[rows] = average + point.weights[rows] * (curvature[rows] - average)
        return curvature


def _start(model: Outcome, exog: Array, offset: Array) -> Array:
    """Bring each predictor as near to its part's start as its columns allow."""
    start = np.zeros(len(model.names))
    for number, (at, columns, level) in enumerate(model.parts):
        if columns is None:
            start[at] = np.exp(level)
            continue
        design = Design(Design(exog).subsample[:, columns])
        weights = design.equilibrium()
        root, target = design.root(weights), level - (number == 0) * np.median(offset)
        start[at] = target * root @ (root.T @ (weights @ design.exog))
    return model.first_guess(start)
