"""A mixed model's covariance, with Satterthwaite's degrees of freedom for any combination."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.core.equations import Influence
from robustmodels.core.fit import InferredFit
from robustmodels.inference.estimates import Estimates
from robustmodels.models.mixed.likelihood import Levels, Solution, spectral
from robustmodels.models.mixed.problem import GroupedFit
from robustmodels.models.mixed.scoring import Coordinates

# The step of a forward difference, in about standard errors.
DIFFERENCE = 1e-4
# A direction of Θ with less curvature than this is not determined, and moves no covariance.
FLAT = 1e-5


@dataclass(frozen=True, kw_only=True)
class MixedFit(GroupedFit, InferredFit):
    """A finished fit of a mixed model. `eta` includes the effects, and `dispersion` is σ².

    Attributes
    ----------
    levels : list of Levels
    wobble : ndarray of shape (m, rank, rank)
        In the basis of `root`, how far the covariance moves with one standard error of each of m
        independent variance parameters.
    """

    levels: list[Levels]
    wobble: Array


@dataclass(frozen=True)
class MixedEstimates(Estimates):
    """Estimates of which each combination has its own degrees of freedom; see `MixedFit`."""

    wobble: Array

    def transformed(self, names: list[str], values: Array, jacobian: Array) -> Estimates:
        result = super().transformed(names, values, jacobian)
        if not self.use_t:
            return result
        return replace(result, df=degrees_of_freedom(result.root, self.wobble))


def infer(problem: Any, fit: Any) -> MixedFit:
    """Fit the weighted rows by REML, and add the covariance that the model implies."""
    final = problem.reml(fit.weights, fit.ratios)
    root, fitted = np.sqrt(final.scale) * final.root, problem.endog - final.residuals
    fit = replace(fit, params=final.params, ratios=final.ratios, state=None).as_calibrated()
    return MixedFit(
        **vars(fit),
        eta=fitted,
        root=root,
        between_models=root[:, :0],
        cov_type="nonrobust",
        influence=Influence(np.empty(0), root, root),
        df_resid=final.rows.df,
        leverage=final.leverage,
        dispersion=final.scale,
        is_exact=final.scale <= problem.rounding_scale(final.params),
        levels=final.levels,
        wobble=_wobble(final),
    )


def degrees_of_freedom(root: Array, wobble: Array) -> Array:
    """Return twice the squared variance of each row's estimate, over that variance's variance."""
    norms = np.linalg.norm(root, axis=1, keepdims=True)
    units = np.where(norms > 0, root, 1) / np.where(norms > 0, norms, np.sqrt(root.shape[1]))
    return 2 / np.sum(np.vecdot(units @ wobble, units) ** 2, axis=0)


def _wobble(fit: Solution) -> Array:
    """Difference the covariance and the deviance's gradient in a root of Θ.

    In a root, a variance at zero moves nothing, and so costs no degrees of freedom.
    """
    axes = Coordinates(fit)
    root = spectral(axes.matrix(axes.of(fit.ratios)), lambda values: np.sqrt(values.clip(0)))

    def slopes(solution: Solution, root: Array) -> Array:
        return axes.vector(2 * axes.matrix(axes.slopes(solution.gradient)) @ root)

    identity, curvature, changes = np.eye(fit.root.shape[1]), [], []
    for direction in axes.basis:
        moved = root + DIFFERENCE * direction
        other = Solution(fit.rows, axes.unit @ moved @ moved @ axes.unit)
        curvature.append((slopes(other, moved) - slopes(fit, root)) / DIFFERENCE)
        ratio = np.linalg.solve(fit.whitening, other.whitening)
        changes.append((other.scale / fit.scale * ratio @ ratio.T - identity) / DIFFERENCE)
    values, vectors = np.linalg.eigh((np.array(curvature) + np.transpose(curvature)) / 2)
    errors = vectors[:, values > FLAT] * np.sqrt(2 / values[values > FLAT])
    # σ² was profiled out, and its own error is independent of these.
    scale = np.sqrt(2 / fit.rows.df) * identity
    return np.concatenate([np.tensordot(errors.T, changes, 1), scale[None]])
