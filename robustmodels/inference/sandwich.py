"""The covariance of a model's estimating equations."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from robustmodels.arrays import Array, PerRow, blockwise, counted, pick, weighted_sum
from robustmodels.core.equations import SOLE_SUPPORT, Equations, Influence
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.core.problem import Estimating
from robustmodels.inference.estimates import covariance_root

# One borderline row can make the bread singular in a small sample, although the estimate can
# move no further than that row's whole pull. So down-weighting at most doubles an error.
LEAST_BREAD = 0.5
# A handful of residuals says little of each row's variance, so the model's own counts as much as
# this many degrees of freedom.
PRIOR_DF = 6.0


def infer(problem: Estimating, fit: Fit) -> InferredFit:
    """Add the covariance to a calibrated fit, or to an ordinary one of the rows that are kept."""
    state = fit.state.fit if fit.state else problem.refit(1.0 * fit.kept, fit.params, None)
    equations, mass = problem.equations(state), counted(state.weights, problem.counts)
    df = max(mass.sum() - state.used, 1e-3)
    dispersion = max(weighted_sum(mass, equations.squares) / df, state.least)
    equations = equations._replace(squares=np.empty(0))  # It holds a number per row.
    scale = None if fit.state else problem.classical_scale(dispersion)

    root, basis = np.empty((0, 0)), equations.root
    influence, cov_type = Influence(np.empty(0), root, root), "none"
    if problem.has_covariance and scale is not None:
        root, cov_type = np.sqrt(scale) * basis, "nonrobust"
        influence = Influence(equations.scores, basis, basis)
    elif problem.has_covariance:
        (root, influence), cov_type = _sandwich(problem, fit, equations, df), "sandwich"
    return InferredFit(
        **vars(replace(fit, params=state.params, state=None).as_calibrated()),
        eta=state.predictor,
        root=root,
        between_models=root[:, :0],
        cov_type=cov_type,
        influence=influence,
        df_resid=df,
        leverage=equations.leverage,
        dispersion=dispersion,
        is_exact=dispersion <= state.least and problem.classical_scale(0.0) != 1,
        design=equations.design.exog,
    )


def _sandwich(
    problem: Estimating, fit: Fit, equations: Equations, df: float
) -> tuple[Array, Influence]:
    design, scores, root, curvature, factored, leverage, *_ = equations
    variances = _modelled_variances(fit.state) if fit.state else 0.0
    terms = partial(_row_terms, df, root.shape[1])
    psi, meat, slopes = blockwise(terms, fit.weights, scores, curvature, leverage, variances)
    if fit.state:
        rows, falls = _falling_weights(fit)
        slopes[rows] += falls * scores[rows] ** 2 / pick(equations.unit, rows)

    # In the basis of the root, the factored Jacobian is the identity.
    slopes = counted(slopes, problem.counts)
    slopes -= factored
    values, vectors = np.linalg.eigh(np.eye(root.shape[1]) + design.gram(slopes, root))
    bread = (vectors / np.maximum(values, LEAST_BREAD)) @ vectors.T
    spread = covariance_root(design.gram(counted(meat, problem.counts), root))
    return root @ bread @ spread, Influence(psi, root @ bread, root)


def _modelled_variances(state: Any) -> PerRow:
    """Return each row's variance; a variance function can overshoot every residual at its ends."""
    largest = np.max(np.abs(state.fit.residuals), where=state.fit.weights > 0.5, initial=0)
    scales = np.minimum(state.scales, max(largest / np.sqrt(state.noise.variance) / 2, 1))
    return state.noise.variance * scales**2


def _row_terms(
    df: float,
    rank: int,
    weights: Array,
    scores: Array,
    curvature: PerRow,
    leverage: Array,
    variances: PerRow,
) -> tuple[Array, Array, Array]:
    """Return each row's weighted score, its variance for the meat, and its slope for the bread."""
    own = np.fmin(weights * leverage, np.sign(weights))
    psi = np.where((weights == 0) | (own > 1 - SOLE_SUPPORT), 0, weights * scores)
    slopes = np.where(weights == 0, 0, weights * curvature)
    # Leaving rows out overstates the variance by n / (n - p) if the noise is even, and is about
    # right if it is not; this splits the difference.
    meat = (psi / np.maximum(1 - own, SOLE_SUPPORT)) ** 2 * np.sqrt(df / (df + rank))
    # Few rows lie near one of unusual leverage, so a small residual there may be luck.
    unusual = np.minimum(np.maximum(own * (df + rank) - rank, 0) / df, 1)
    expected = weights * slopes * variances
    meat += unusual * np.maximum(expected - meat, 0)
    meat += PRIOR_DF / (PRIOR_DF + df) * (expected > 0) * (expected - meat)
    return psi, meat, slopes


def _falling_weights(fit: Any) -> tuple[Array, Array]:
    """Return the rows that lose weight as their residual r grows, and (∂w/∂r) / r for each."""
    state, tails = fit.state, fit.calibration.learned.tails
    rows = np.flatnonzero((fit.weights > 0) & (fit.weights < 1) & (np.abs(state.scores) > 1))
    scores = state.scores[rows]
    elasticity = tails.elasticity(scores) * np.minimum(fit.weights[rows] / tails(scores), 1)
    return rows, elasticity / state.fit.residuals[rows] ** 2
