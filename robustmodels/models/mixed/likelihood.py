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
from robustmodels.backends.design import Design
from robustmodels.backends.random_effects import EffectEquations

# Θ's eigenvalues are held between these: the gradient needs an inverse, and the solve its digits.
LEAST_RATIO, MOST_RATIO = 1e-10, 1e9
# A difference of sums of squares under this share of them is rounding.
ROUNDING = 1e-15


class Levels(NamedTuple):
    """What the data says of one grouping's levels. σ²V is the covariance of y.

    Attributes
    ----------
    scores : ndarray of shape (levels, q)
        ZᵀV⁻¹(y - Xβ), which Θ takes to the conditional means of b.
    information, restricted : ndarrays of shape (levels, q, q)
        The diagonal blocks of ZᵀV⁻¹Z, and what is left of them once β is estimated.
    exog : ndarray of shape (levels, q, rank)
        ZᵀV⁻¹X, in directions of β that have unit information.
    """

    scores: Array
    information: Array
    restricted: Array
    exog: Array


class Weighted:
    """A mixed model's sums of products under given weights, after which no Θ needs its rows.

    They are taken of X in an orthonormal `basis`, and of y less its least squares at `origin`.
    """

    def __init__(self, problem: Any, weights: Array) -> None:
        self.problem, self.weights, precisions = problem, weights, weights * problem.size
        design, response = problem.design, problem.endog - problem.offset
        self.basis = design.root(precisions)
        self.df = max(weights.sum() - self.basis.shape[1], 1e-3)
        self.origin = self.basis @ (design.sums(precisions * response) @ self.basis)
        columns = design.times(np.column_stack([self.basis, -self.origin]))
        columns[:, -1] += response
        self.squares = Design(columns).gram(precisions)
        columns *= precisions[:, None]
        self.sums = problem.effects.sums(columns)
        self.gram = problem.effects.gram(precisions)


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
    scale : float
        σ².
    deviance : float
        Minus twice the restricted log-likelihood, up to a constant.
    levels : list of Levels
    """

    def __init__(
        self, rows: Weighted, ratios: Array, added: dict[int, Array] | None = None
    ) -> None:
        self.rows, problem = rows, rows.problem
        self.ratios = problem.free * spectral(ratios, lambda v: v.clip(LEAST_RATIO, MOST_RATIO))
        roots = self._roots(added or {})
        self._equations = equations = EffectEquations(problem.effects, rows.gram, roots)
        sums = [root.mT @ each for root, each in zip(roots, rows.sums, strict=True)]
        solved = equations.solve(sums)

        explained = (
            np.tensordot(s, v, ([0, 1], [0, 1])) for s, v in zip(sums, solved, strict=True)
        )
        gram = rows.squares - sum(explained)
        factor = np.linalg.cholesky(gram[:-1, :-1])
        self.whitening = np.linalg.inv(factor).T
        pull = gram[-1, :-1] @ self.whitening
        self.root = rows.basis @ self.whitening
        self.params = rows.origin + self.root @ pull
        self.scale = (
            max(gram[-1, -1] - pull @ pull, ROUNDING * rows.squares[-1, -1], 1e-280) / rows.df
        )
        logdet = equations.logdet + 2 * np.log(factor.diagonal()).sum()
        self.deviance = logdet + rows.df * np.log(self.scale)

        # From here on, the columns are X in the basis of `root`, and the residual y - Xβ.
        change = np.block([[self.whitening, -(self.whitening @ pull)[:, None]], [0 * pull, 1]])
        self._solved = [np.tensordot(each, change, 1) for each in solved]
        self.levels = []
        for root, each, given in zip(roots, self._solved, equations.covariances, strict=True):
            dual = root / np.sum(root**2, axis=1, keepdims=True)  # Λ⁻ᵀ, by orthogonality.
            products, information = dual @ each, dual @ (np.eye(each.shape[1]) - given) @ dual.mT
            exog = products[..., :-1]
            restricted = information - np.vecdot(exog[:, None], exog[:, :, None])
            self.levels.append(Levels(products[..., -1], information, restricted, exog))

    @cached_property
    def residuals(self) -> Array:
        """The response less its fitted value, y - Xβ - Zb."""
        effects = self._equations.spread([each[..., -1:] for each in self._solved])
        return self._marginal - effects[:, 0]

    @cached_property
    def leverage(self) -> Array:
        """The variance of each row's prediction, over that of its noise."""
        fixed = self._equations.spread([each[..., :-1] for each in self._solved])
        fixed -= self.rows.problem.design.times(self.root)
        own = np.einsum("nj,nj->n", fixed, fixed)
        return (self._equations.variances() + own) * self.rows.problem.size

    def residuals_under(self, weights: Array, added: dict[int, Array]) -> Array:
        """Return the residuals, were the effects alone refitted to other weights and variances."""
        design, roots = self._equations.design, self._roots(added)
        precisions = weights * self.rows.problem.size
        sums = design.sums((precisions * self._marginal)[:, None])
        equations = EffectEquations(design, design.gram(precisions), roots)
        solved = equations.solve([root.mT @ each for root, each in zip(roots, sums, strict=True)])
        return self._marginal - equations.spread(solved)[:, 0]

    @cached_property
    def gradient(self) -> Array:
        """The derivative of `deviance` in Θ."""
        parts = [
            each.restricted.sum(axis=0) - each.scores.T @ each.scores / self.scale
            for each in self.levels
        ]
        return block_diag(*parts) * self.rows.problem.free

    @property
    def _marginal(self) -> Array:
        return self.rows.problem.endog - self.rows.problem.predictor(self.params)

    def _roots(self, added: dict[int, Array]) -> list[Array]:
        """Return Λ for each level of each grouping, where ΛΛᵀ is the level's Θ."""
        roots = []
        for k, span in enumerate(self.rows.problem.spans):
            values, vectors = np.linalg.eigh(self.ratios[span, span])
            further = added.get(k, np.zeros(len(self.rows.sums[k])))
            roots.append(vectors * np.sqrt(values.clip(LEAST_RATIO) + further[:, None, None]))
        return roots


def spectral(matrix: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function to a symmetric matrix, through its eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T
