"""The covariance of a regression's estimating equations."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from robustmodels.arrays import Array, PerRow, blockwise, counted
from robustmodels.calibration.regression.studentise import SOLE_SUPPORT
from robustmodels.core.driver import Status
from robustmodels.families import Family
from robustmodels.inference.regression_fit import (
    Influence,
    RegressionFit,
    no_inference,
    no_nuisance,
)

if TYPE_CHECKING:
    from robustmodels.calibration.mixture import Mixture
    from robustmodels.calibration.regression.standardised import State
    from robustmodels.models.regression import Regression

# One borderline row can make the bread singular in a small sample, although the estimate can
# move no further than that row's whole pull. So down-weighting at most doubles an error.
LEAST_BREAD = 0.5
# The relative step by which the weight curve is differentiated.
DIFFERENCE = 1e-4


def sandwich(problem: Regression, state: State, mixture: Mixture) -> dict[str, Any]:
    """Return the inference fields of a calibrated fit."""
    model, counts = state.model, problem.counts
    psi, meat, slopes, leverage = blockwise(
        partial(_row_terms, state, mixture),
        *(problem.endog, problem.size, mixture.scores, mixture.far),
        *(state.eta, state.weights, state.bias, state.deviance, state.spans),
    )
    if not problem.has_covariance:
        return {**no_inference(), "leverage": leverage, "cov_type": "none"}

    # In the basis of the root, the factored Hessian is the identity.
    slopes = counted(slopes, counts)
    slopes -= model.curvature
    drift = model.design.gram(slopes, model.root)
    values, vectors = np.linalg.eigh(np.eye(len(drift)) + drift)
    bread = (vectors / np.maximum(values, LEAST_BREAD)) @ vectors.T @ model.root.T
    covariance = bread.T @ model.design.gram(counted(meat, counts), model.root) @ bread
    influence = Influence(psi, no_nuisance(len(psi)), model.root @ bread)
    fields = _with_dispersion(
        problem, state.family, state.eta, state.weights, covariance, influence
    )
    return {**fields, "leverage": leverage, "cov_type": "sandwich"}


def _row_terms(
    state: State,
    mixture: Mixture,
    endog: Array,
    size: PerRow,
    normal_scores: Array,
    far: Array,
    eta: Array,
    weights: Array,
    bias: PerRow,
    deviance: Array,
    spans: Array,
) -> tuple[Array, Array, Array, Array]:
    """Return each row's ψ, its variance for the meat, -∂ψ/∂η for the bread, and its leverage."""
    family, df = state.family, state.df
    scores, curvature = family.declared().score_and_curvature(endog, eta, size)
    centred, inflation = scores - bias, family.inflation(family.mean(eta), size)

    # A row on the slope of the curve loses weight as its residual grows.
    slopes = weights * curvature
    rows = np.flatnonzero((weights > 0) & (weights < 1) & (deviance > 0))
    r, far = normal_scores[rows], far[rows]
    elasticity = (mixture.curve(r * (1 + DIFFERENCE), far) - mixture.curve(r, far)) / DIFFERENCE
    # Student's t compresses large residuals, and with them their rate of change.
    elasticity *= -np.expm1(-(r**2) / df) * df / np.maximum(r**2, 1e-300)
    slopes[rows] += elasticity * (scores * centred / inflation)[rows] / deviance[rows]

    leverage = curvature * spans
    own = np.fmin(weights * leverage, np.sign(weights))
    psi = weights * centred
    psi[(weights == 0) | (own > 1 - SOLE_SUPPORT)] = 0
    # Leaving rows out overstates the variance by n / (n - p) if the noise is even, and is about
    # right if it is not; this splits the difference.
    rank = state.model.root.shape[1]
    meat = (psi / np.maximum(1 - own, SOLE_SUPPORT)) ** 2 * np.sqrt(df / (df + rank))
    # A row of unusual leverage is one of few witnesses, so a small residual there may be luck.
    unusual = np.maximum(own * (df + rank) - rank, 0) / df
    meat += np.minimum(unusual, 1) * np.maximum(
        weights**2 * curvature * (family.scale * inflation) - meat, 0
    )
    return psi, meat, slopes, leverage


def classical_fit(problem: Regression, params: Array, family: Family) -> RegressionFit:
    """Describe the ordinary fit, with the standard errors that statsmodels gives it."""
    ones, eta = np.ones(problem.nobs), problem.predictor(params)
    mass, mean = counted(ones, problem.counts), family.mean(eta)
    scores, curvature = family.score_and_curvature(problem.endog, eta, problem.size)
    model = problem.linearise(mass * curvature, params, mass.sum())
    spans = model.design.squared_norms(model.root)
    df = mass.sum() - problem.used_df(model, spans)
    pearson = (problem.endog - mean) / np.sqrt(family.variance(mean, problem.size))
    least = problem.rounding_scale(params) if family.has_scale else 0.0
    if family.has_scale:
        family = family.with_dispersion((max(mass @ pearson**2 / df, least),))
    inference = no_inference()
    if problem.has_covariance:
        inverse = model.root @ model.root.T
        influence = Influence(scores, no_nuisance(len(ones)), inverse)
        inference = _with_dispersion(problem, family, eta, ones, family.scale * inverse, influence)
    return RegressionFit(
        params=np.append(params, family.dispersion * family.reports_dispersion),
        eta=eta,
        weights=ones,
        status=Status.CONVERGED,
        history=[],
        calibrated=True,
        contamination=0.0,
        family=family,
        cov_type="nonrobust",
        df_resid=df,
        leverage=curvature * spans,
        is_exact=family.scale <= least,
        **inference,
    )


def _with_dispersion(
    problem: Regression,
    family: Family,
    eta: Array,
    weights: Array,
    covariance: Array,
    influence: Influence,
) -> dict[str, Any]:
    """Append the dispersion where it is a parameter. It is orthogonal to the coefficients."""
    if family.reports_dispersion:
        mass, mean = counted(weights, problem.counts), family.mean(eta)

        def score(family: Family) -> Array:
            statistic = family.dispersion_statistic(problem.endog, mean, problem.size, mean)
            return (statistic - 1) * family.dispersion_slopes(mean, problem.size)[0]

        (alpha,), scores = family.dispersion, score(family)
        step = 0.01 * alpha + 1e-3 / np.average(mean, weights=mass)
        slope = mass @ (scores - score(family.with_dispersion((alpha + step,)))) / step
        scores = weights * (scores - np.average(scores, weights=mass))
        covariance = block_diag(covariance, counted(scores, problem.counts) @ scores / slope**2)
        inverse = block_diag(influence.inverse, 1 / slope)
        influence = Influence(influence.scores, scores[:, None], inverse)
    return {"covariance": covariance, "influence": influence}
