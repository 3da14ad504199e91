"""Where a finished regression has its information, and where it has none."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array, counted
from robustmodels.backends.design import Design, involved
from robustmodels.backends.newton import NewtonStep
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.families import Family
from robustmodels.models.estimability import SATURATED_DEVIANCE

# A column that earlier ones match to this share of its length costs the covariance ten digits.
NEARLY_REPEATED = 1e-5


def weighted_model(fit: InferredFit, problem: Any) -> NewtonStep:
    """Factor the information in the weighted rows."""
    params, family = fit.params, problem.family_at(fit.params)
    mass, eta = counted(fit.weights, problem.counts), fit.eta
    with np.errstate(all="ignore"):
        curvature = family.score_and_curvature(problem.endog, eta, problem.size)[1]
    return problem.newton(np.where(mass > 0, mass * curvature, 0), params, mass.sum())


def leverage(fit: Fit, problem: Any, family: Family) -> Array:
    """Return each row's leverage in the last weighted solve of an uncalibrated fit."""
    design, eta = problem.design_at(fit.params), problem.predictor(fit.params)
    with np.errstate(all="ignore"):
        curvature = family.score_and_curvature(problem.endog, eta, problem.size)[1]
        root = design.root(counted(fit.weights * curvature, problem.counts))
        return curvature * design.squared_norms(root)


def inestimable_directions(fit: InferredFit, problem: Any) -> Array:
    """Find the changes of coefficients that the kept rows do not determine, one per column.

    A reference level with no events loses every level's coefficient, but not their differences.
    """
    family = problem.family_at(fit.params)
    losses = family.loss(problem.endog, fit.eta, problem.size)
    saturated = family.at_boundary(problem.endog) & (losses < SATURATED_DEVIANCE)
    joint = problem.design_at(fit.params).null_space(fit.kept & ~saturated)
    # Keep the joint directions to the marked coefficients, and add any that they miss.
    single = np.eye(len(fit.params))[:, np.flatnonzero(fit.inestimable)]
    joint = np.pad(joint, [(0, len(single) - len(joint)), (0, 0)]) * single.sum(axis=1)[:, None]
    return np.hstack([joint, single[:, ~(joint.T @ single).any(axis=0)]])


def distinct_basis(design: Design, mass: Array) -> Array | None:
    """Return B such that no column of exog·B nearly repeats the earlier ones; None if none does."""
    root = design.root(mass)
    used = np.flatnonzero(involved(root))
    pivots = root[used].diagonal()
    weak = np.abs(pivots) * np.sqrt(design.gram(mass).diagonal()[used]) > 1 / NEARLY_REPEATED
    if not weak.any():
        return None
    basis = np.eye(design.ncols)
    basis[:, used[weak]] = root[:, weak] / pivots[weak]
    return basis
