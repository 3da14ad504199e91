"""The restricted likelihood of a linear mixed model, as a function of the effects' covariance.

The model is y = Xβ + Zb + e, where e has variance σ² and b has covariance σ²Θ. Given Θ, the best β
and σ² are in closed form. Θ is held as one matrix, with a diagonal block for each grouping.
A row of weight two counts as two rows of the same groups, and one of weight zero as none.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from robustmodels.arrays import Array
from robustmodels.backends.random_effects import EffectEquations

# Θ's eigenvalues are held between these: the gradient needs an inverse, and the solve its digits.
LEAST_RATIO, MOST_RATIO = 1e-10, 1e9


class Levels(NamedTuple):
    """What the data says of one grouping's levels. σ²V is the covariance of y.

    Attributes
    ----------
    scores : ndarray of shape (levels, q)
        ZᵀV⁻¹(y - Xβ), which Θ takes to the conditional means of b.
    information : ndarray of shape (levels, q, q)
        The diagonal blocks of ZᵀV⁻¹Z.
    exog : ndarray of shape (levels, q, rank)
        ZᵀV⁻¹X, in directions of β that have unit information.
    """

    scores: Array
    information: Array
    exog: Array

    @property
    def restricted(self) -> Array:
        """The information that is left once β is estimated."""
        return self.information - self.exog @ self.exog.mT


class Weighted:
    """A mixed model's rows under given weights, with X orthonormal and y less its least squares."""

    def __init__(self, problem: Any, weights: Array) -> None:
        self.problem, self.weights, self.precisions = problem, weights, weights * problem.size
        self.basis = problem.design.root(self.precisions)
        self.df = max(weights.sum() - self.basis.shape[1], 1e-3)
        exog, response = problem.design.exog, problem.endog - problem.offset
        self.origin = self.basis @ ((self.precisions * response) @ exog @ self.basis)
        self.columns = exog @ np.column_stack([self.basis, -self.origin])
        self.columns[:, -1] += response


class Solution:
    """The fit at one Θ. `added` gives single levels of some groupings a further variance.

    Attributes
    ----------
    ratios : ndarray
        Θ.
    params : ndarray
    root : ndarray of shape (p, rank)
        RRᵀ is the covariance of `params`, over `scale`.
    whitening : ndarray of shape (rank, rank)
        The same root, in the basis of `rows`.
    residuals : ndarray
        y - Xβ - Zb.
    scale : float
        σ².
    deviance : float
        Minus twice the restricted log-likelihood, up to a constant.
    levels : list of Levels
    """

    def __init__(
        self, rows: Weighted, ratios: Array, added: dict[int, Array] | None = None
    ) -> None:
        self.rows, groupings = rows, rows.problem.groupings
        self.ratios = rows.problem.free * spectral(
            ratios, lambda v: v.clip(LEAST_RATIO, MOST_RATIO)
        )
        duals, loadings = [], []
        for k, (grouping, span) in enumerate(zip(groupings, rows.problem.spans, strict=True)):
            values, vectors = np.linalg.eigh(self.ratios[span, span])
            further = added[k][:, None, None] if added and k in added else 0.0
            spreads = np.sqrt(values.clip(LEAST_RATIO) + further)
            duals.append(vectors / spreads)
            own = spreads if spreads.ndim == 1 else spreads[grouping.codes, 0]
            loadings.append(grouping.exog @ vectors * own)
        codes = [grouping.codes for grouping in groupings]
        self._equations = equations = EffectEquations(codes, loadings, rows.precisions)
        effects, self._within = equations.solve(rows.columns)

        # A sum of squares, since a difference of them would lose its digits at a large Θ.
        stacked = np.vstack([part.reshape(-1, part.shape[-1]) for part in effects])
        scaled = self._within * np.sqrt(rows.precisions)[:, None]
        gram = scaled.T @ scaled + stacked.T @ stacked
        factor = np.linalg.cholesky(gram[:-1, :-1])
        inverse = np.linalg.inv(factor).T
        step = inverse @ (gram[-1, :-1] @ inverse)
        self.params, self.root = rows.origin + rows.basis @ step, rows.basis @ inverse
        self.whitening, residual = inverse, np.append(-step, 1)

        self.residuals = self._within @ residual
        squares = np.sum((scaled @ residual) ** 2) + np.sum((stacked @ residual) ** 2)
        self.scale = max(squares / rows.df, 1e-280)
        logdet = equations.logdet + 2 * np.log(factor.diagonal()).sum()
        self.deviance = logdet + rows.df * np.log(self.scale)
        self.levels = [
            Levels(
                np.vecdot(dual, (unit @ residual)[:, None]),
                dual @ (np.eye(unit.shape[1]) - given) @ dual.mT,
                dual @ unit[..., :-1] @ inverse,
            )
            for dual, unit, given in zip(duals, effects, equations.covariances, strict=True)
        ]

    def effects_of(self, weights: Array) -> Array:
        """Return Zb, were the effects alone refitted under other weights."""
        problem, equations = self.rows.problem, self._equations
        marginal = problem.endog - problem.predictor(self.params)
        equations = EffectEquations(equations.codes, equations.loadings, weights * problem.size)
        return marginal - equations.solve(marginal[:, None])[1][:, 0]

    @cached_property
    def leverage(self) -> Array:
        """The variance of each row's prediction, over that of its noise."""
        fixed = self._within[:, :-1] @ self.whitening
        return (self._equations.variances() + np.vecdot(fixed, fixed)) * self.rows.problem.size

    @cached_property
    def gradient(self) -> Array:
        """The derivative of `deviance` in Θ."""
        parts = [
            each.restricted.sum(axis=0) - each.scores.T @ each.scores / self.scale
            for each in self.levels
        ]
        return block_diag(*parts) * self.rows.problem.free


def spectral(matrix: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function to a symmetric matrix, through its eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T
