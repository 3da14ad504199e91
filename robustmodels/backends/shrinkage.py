"""Newton steps under a ridge, lasso or elastic-net penalty, for any shape of design."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.design import CHOLESKY_CONDITION, Design, embedded, inverse_root
from robustmodels.backends.lasso import solve_lasso
from robustmodels.backends.newton import NewtonStep
from robustmodels.backends.storage import dense


class PenalizedDesign(Design):
    """A design whose columns are all penalised, but for the intercept if there is one.

    Attributes
    ----------
    penalized : ndarray of shape (p,)
        Marks the penalised columns.
    """

    def __init__(self, exog: Array, penalized: Array) -> None:
        super().__init__(exog)
        self.penalized = penalized

    def like(self, exog: Array) -> "PenalizedDesign":
        return PenalizedDesign(exog, self.penalized)

    def columns(self, chosen: Array) -> "PenalizedDesign":
        """Select the columns that a mask marks."""
        if chosen.all():
            return self
        return PenalizedDesign(self.exog[:, chosen], self.penalized[chosen])

    def centring(self, weights: Array) -> Array:
        """Return the basis that centres each column, which moves only the intercept."""
        basis, free = np.eye(self.ncols), ~self.penalized
        if free.any() and weights.any():
            means = self.sums(weights) / weights.sum()
            basis[free, :] -= self.penalized * means / means[free]
        return basis

    def ridge_root(self, weights: Array, ridge: float) -> tuple[Array, Array]:
        """Return a root R of XᵀWX + ridge·I that spans the rows, and with it ridge·RᵀR."""
        if self.ncols > self.nobs + 1:
            rotation, narrow = self.rotated
            root = rotation @ narrow.ridge_root(weights, ridge)[0]
        else:
            basis = self.centring(weights)
            root = basis @ _floored_root(
                self.gram(weights, basis) + np.diag(ridge * self.penalized)
            )
        return root, ridge * root[self.penalized].T @ root[self.penalized]

    @cached_property
    def rotated(self) -> tuple[Array, "PenalizedDesign"]:
        """Orthonormal directions that span the rows of a wide design, and the design in them."""
        spanning = np.linalg.qr(dense(self.exog[:, self.penalized]).T)[0]
        free, rank = np.flatnonzero(~self.penalized), spanning.shape[1]
        rotation = np.zeros((self.ncols, rank + len(free)))
        rotation[self.penalized, :rank], rotation[free, rank:] = spanning, 1
        return rotation, PenalizedDesign(self.exog @ rotation, np.arange(rank + len(free)) < rank)


@dataclass(eq=False)
class RidgeStep(NewtonStep):
    """The quadratic model plus ridge·‖b‖²/2, for rows whose weights sum to `mass`.

    It is factored only on demand, since the lasso's steps need no factor.
    """

    design: PenalizedDesign
    curvature: Array
    mass: float
    ridge: float

    @property
    def root(self) -> Array:  # type: ignore[override]
        return self._factor[0]

    @property
    def slack(self) -> float:  # type: ignore[override]
        shrunk = self._factor[1]
        spare = self.mass - len(shrunk)
        squares, trace = spare + np.vdot(shrunk, shrunk), spare + shrunk.trace()
        # Fractional weights can leave the traces short of the bounds that whole rows obey.
        least = min(1.0, max(np.linalg.norm(shrunk), 1e-300) / np.sqrt(self.mass))
        return float(np.clip(squares / trace, least, 1)) if trace > 0 else least

    def step(self, scores: Array, params: Array) -> Array:
        design = self.design
        gradient = design.sums(scores) - self.ridge * design.penalized * params
        step = self.root @ (self.root.T @ gradient)
        if design.ncols > design.nobs + 1:
            # What the rows cannot see only adds to the penalty.
            rotation = design.rotated[0]
            step -= params - rotation @ (params @ rotation)
        return step

    @cached_property
    def _factor(self) -> tuple[Array, Array]:
        return self.design.ridge_root(self.curvature, self.ridge)


@dataclass(eq=False)
class LassoStep(RidgeStep):
    """Adds lasso·‖b‖₁. The root spans the columns that `support` marks."""

    lasso: float
    support: Array

    def step(self, scores: Array, params: Array) -> Array:
        penalty = self.ridge, self.lasso, self.design.penalized
        return solve_lasso(self.design, self.curvature, scores, params, *penalty) - params

    @cached_property
    def _factor(self) -> tuple[Array, Array]:
        inner, shrunk = self.design.columns(self.support).ridge_root(self.curvature, self.ridge)
        return embedded(inner, self.support, self.design.ncols), shrunk


def _floored_root(hessian: Array) -> Array:
    """Factor a Hessian, adding a ridge to any direction whose curvature is lost in rounding."""
    root = inverse_root(hessian)
    if root is None:
        root = inverse_root(hessian + np.diag(2 * hessian.diagonal() / CHOLESKY_CONDITION**2))
    return np.full_like(hessian, np.nan) if root is None else root
