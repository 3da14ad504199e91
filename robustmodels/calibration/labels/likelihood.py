"""The penalised likelihood of labels that may have been flipped, with its derivatives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, blocks
from robustmodels.core.labelled import LEAST_PROBABILITY, Labelled

# Past this cost per coefficient the prior grows only as a logarithm, so that it stops slopes from
# diverging without hiding a truly sharp boundary.
PRIOR_TAIL = 1.0


class Flips(NamedTuple):
    """One way in which labels go wrong, at a rate to be estimated.

    Attributes
    ----------
    matrix : ndarray of shape (K, K)
        Per unit of rate, the probability that true class j (column) gains or loses label k (row).
    rows : ndarray of shape (n,) or None
        Marks the rows that it applies to, unless it applies to all.
    cost : float
        The log-likelihood that it pays per unit of rate.
    """

    matrix: Array
    rows: Array | None
    cost: float


class Derivatives(NamedTuple):
    """The gradient and information in J predictors per row and in M rates.

    Attributes
    ----------
    scores, curvature : ndarrays of shape (J, n) and (J, J, n)
        The gradient and the information in each row's predictors.
    rate_scores, cross : ndarrays of shape (M, n) and (M, J, n)
        Each row's gradient in the rates, and the information that they share with its predictors.
        They are only ever summed over rows, so single precision serves and halves the memory.
    rate_gradient, rate_information : ndarrays of shape (M,) and (M, M)
        Of all the rows together. Only the gradient includes the rates' costs.
    """

    scores: Array
    curvature: Array
    rate_scores: Array
    cross: Array
    rate_gradient: Array
    rate_information: Array


class FlipLikelihood:
    """The observed label has probabilities (I + Σ rate·matrix)·mu, where mu are the true class's.

    Either all of the `flips` apply to every row, or each has rows of its own. `shrinkage` holds
    each row's share of the precision of a weak prior on the predictors.
    """

    def __init__(
        self, labels: Labelled, mass: Array, flips: list[Flips], shrinkage: Array | None
    ) -> None:
        self.labels, self.mass, self.flips, self.shrinkage = labels, mass, flips, shrinkage
        self.costs = np.array([each.cost for each in flips])
        self.matrices = np.array([each.matrix for each in flips])
        self._parts = list(self._divide_rows())

    def __call__(self, params: Array, rates: Array) -> tuple[float, Array, Derivatives]:
        """Return the value, the probability that each label is right, and the derivatives."""
        labels, eta = self.labels, self.labels.predictor(params)
        (width, nobs), nrates = eta.shape, len(rates)
        value = -self.costs @ rates - self.mass.sum() * labels.problem.penalty(params) / 2
        clean = np.ones(nobs)
        slopes = Derivatives(
            scores=np.empty((width, nobs)),
            curvature=np.empty((width, width, nobs)),
            rate_scores=np.zeros((nrates, nobs), np.float32),
            cross=np.zeros((nrates, width, nobs), np.float32),
            rate_gradient=-self.costs,
            rate_information=np.zeros((nrates, nrates)),
        )
        for rows, acting in self._parts:
            value += self._add_rows(slopes, clean, eta, rates, rows, acting)
        if self.shrinkage is not None:
            tail = PRIOR_TAIL * len(params)
            value -= _add_prior(slopes, labels.shrunk(eta), self.shrinkage, tail)
        # Rates that add up to more than one give negative probabilities.
        return value if clean.min() >= 0 else -np.inf, clean, slopes

    def priors(self, params: Array, rates: Array) -> float:
        """Return what the rates' costs and the weak prior take from the value."""
        if self.shrinkage is None:
            return self.costs @ rates
        shrunk, tail = self.labels.shrunk(self.labels.predictor(params)), PRIOR_TAIL * len(params)
        return self.costs @ rates + tail * np.log1p(_strain(shrunk, self.shrinkage, tail))

    def _add_rows(
        self, into: Derivatives, clean: Array, eta: Array, rates: Array, rows: Any, acting: Array
    ) -> float:
        """Enter one block's derivatives and weights; return its log-likelihood."""
        width, mass = len(eta), self.mass[rows]
        mu, slopes = self.labels.probabilities(eta[:, rows])
        labelled = mu = np.maximum(mu, LEAST_PROBABILITY)
        if len(acting):
            mixing = np.eye(len(mu)) + (self.matrices[acting].T @ rates[acting]).T
            labelled = np.maximum(mixing @ mu, LEAST_PROBABILITY)
            slopes = np.concatenate([mixing @ slopes, self.matrices[acting] @ mu])
        seen = self.labels.classes[rows] * len(mass) + np.arange(len(mass))
        relative, observed = slopes * (mass / labelled), labelled.take(seen)
        scores = relative.reshape(len(slopes), -1).take(seen, axis=1)
        curvature = np.einsum("akn,bkn->abn", relative, slopes[:width])
        into.scores[:, rows], into.curvature[..., rows] = scores[:width], curvature[:width]
        if len(acting):
            clean[rows] = (mixing.diagonal()[:, None] * mu).take(seen) / observed
            for number, each in enumerate(acting, width):
                into.rate_scores[each, rows] = scores[number]
                into.cross[each][:, rows] = curvature[number]
            into.rate_gradient[acting] += scores[width:].sum(axis=1)
            flat = (len(acting), -1)
            shared = relative[width:].reshape(flat) @ slopes[width:].reshape(flat).T
            into.rate_information[acting[:, None], acting] += shared
        return mass @ np.log(observed)

    def _divide_rows(self) -> Iterator[tuple[Any, Array]]:
        """Yield blocks of rows, each with the flips that act on all of it."""
        nobs, width = len(self.mass), 4 * self.labels.nclasses
        bands = [each.rows for each in self.flips if each.rows is not None]
        if not bands:
            yield from ((rows, np.arange(len(self.flips))) for rows in blocks(nobs, width))
            return
        for number, marks in enumerate([*bands, ~np.any(bands, axis=0)]):
            rows, acting = np.flatnonzero(marks), np.arange(len(bands))[number : number + 1]
            yield from ((rows[part], acting) for part in blocks(len(rows), width))


def _add_prior(into: Derivatives, shrunk: Array, shrinkage: Array, tail: float) -> float:
    """Enter the derivatives of the prior on the predictors; return its cost."""
    strain = _strain(shrunk, shrinkage, tail)
    for rows in blocks(len(shrinkage), 4 * len(shrunk)):
        precision = shrinkage[rows] / (1 + strain)
        into.scores[:, rows] -= precision * shrunk[:, rows]
        for place in range(len(shrunk)):
            into.curvature[place, place, rows] += precision
    return tail * np.log1p(strain)


def _strain(shrunk: Array, shrinkage: Array, tail: float) -> float:
    parts = blocks(len(shrinkage), 4 * len(shrunk))
    return sum(np.vdot(shrinkage[at] * shrunk[:, at], shrunk[:, at]) for at in parts) / (2 * tail)
