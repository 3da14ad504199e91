"""The penalised likelihood of labels that may have been flipped, with its derivatives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, blocks
from robustmodels.calibration.labels.classifier import LEAST_CHANCE, Labelled

# Under this many rows a second block costs more in overhead than it saves.
FEW_ROWS = 500
# Past this cost per coefficient the prior grows only as a logarithm, so that it stops slopes from
# diverging without hiding a truly sharp boundary.
PRIOR_TAIL = 1.0


class Channel(NamedTuple):
    """One way in which labels go wrong, at a rate to be estimated.

    Attributes
    ----------
    flow : ndarray of shape (K, K)
        Per unit of rate, the chance that true class j (column) gains or loses label k (row).
    rows : ndarray of shape (n,)
        Marks the rows that it applies to.
    cost : float
        The log-likelihood that it pays per unit of rate.
    is_far : bool
        Whether it serves far rows, whose rate has a Beta(2, 2) prior in place of a cost.
    """

    flow: Array
    rows: Array
    cost: float
    is_far: bool = False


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
        Of all the rows together. Only the gradient includes the rates' costs and priors.
    """

    scores: Array
    curvature: Array
    rate_scores: Array
    cross: Array
    rate_gradient: Array
    rate_information: Array


class FlipLikelihood:
    """The observed label has chances P = (I + Σ rate·flow)·mu, where mu are the clean model's.

    `shrinkage` holds each row's share of the precision of a weak prior on the predictors.
    """

    def __init__(self, labels: Labelled, channels: list[Channel], shrinkage: Array | None) -> None:
        self.labels, self.channels, self.shrinkage = labels, channels, shrinkage
        self.costs = np.array([channel.cost for channel in channels])
        self.is_far = np.array([channel.is_far for channel in channels], dtype=float)
        self._flows = np.array([channel.flow for channel in channels])
        self._parts = list(self._divide_rows())

    def __call__(self, params: Array, rates: Array) -> tuple[float, Array, Derivatives]:
        """Return the value, the chance that each label was not flipped, and the derivatives."""
        labels, eta = self.labels, self.labels.predictor(params)
        (width, nobs), nrates = eta.shape, len(rates)
        value = self.is_far @ np.log(4 * rates * (1 - rates)) - self.costs @ rates
        value -= labels.mass.sum() * labels.problem.penalty(params) / 2
        clean = np.ones(nobs)
        slopes = Derivatives(
            scores=np.empty((width, nobs)),
            curvature=np.empty((width, width, nobs)),
            rate_scores=np.zeros((nrates, nobs), np.float32),
            cross=np.zeros((nrates, width, nobs), np.float32),
            rate_gradient=self.is_far * (1 / rates - 1 / (1 - rates)) - self.costs,
            rate_information=np.zeros((nrates, nrates)),
        )
        for part in self._parts:
            value += self._add_rows(slopes, clean, eta, rates, *part)
        if self.shrinkage is not None:
            value -= _add_prior(
                slopes, labels.shrunk(eta), self.shrinkage, PRIOR_TAIL * len(params)
            )
        # Rates that add up to more than one give negative chances.
        return value if clean.min() >= 0 else -np.inf, clean, slopes

    def _add_rows(
        self,
        into: Derivatives,
        clean: Array,
        eta: Array,
        rates: Array,
        rows: Array | slice,
        included: Array | None,
        acting: Array,
        applies: Array | None,
    ) -> float:
        """Enter one block's derivatives and weights; return its log-likelihood."""
        width, mass = len(eta), self.labels.mass[rows]
        mass = mass if included is None else mass * included
        chances, slopes, unflipped = self._chances(eta[:, rows], rates, acting, applies)
        seen = self.labels.classes[rows] * len(mass) + np.arange(len(mass))
        relative = slopes * (mass / chances)
        scores = relative.reshape(len(slopes), -1).take(seen, axis=1)
        curvature = np.einsum("akn,bkn->abn", relative, slopes[:width])
        into.scores[:, rows], into.curvature[..., rows] = scores[:width], curvature[:width]
        observed = chances.take(seen)
        if len(acting):
            clean[rows], flat = unflipped.take(seen) / observed, (len(acting), -1)
            for number, channel in enumerate(acting, width):
                into.rate_scores[channel, rows] = scores[number]
                into.cross[channel][:, rows] = curvature[number]
            into.rate_gradient[acting] += scores[width:].sum(axis=1)
            shared = relative[width:].reshape(flat) @ slopes[width:].reshape(flat).T
            into.rate_information[acting[:, None], acting] += shared
        return mass @ np.log(observed)

    def _chances(
        self, eta: Array, rates: Array, acting: Array, applies: Array | None
    ) -> tuple[Array, Array, Array]:
        """Return each label's chance (K, n), its slopes (J + M, K, n), and its unflipped part."""
        mu, slopes = self.labels.probabilities(eta)
        mu = np.maximum(mu, LEAST_CHANCE)
        if not len(acting):
            return mu, slopes, mu
        flows, rates = self._flows[acting], rates[acting]
        if applies is None:
            mixing = np.eye(len(mu)) + (flows.T @ rates).T
            chances, slopes, rate_slopes = mixing @ mu, mixing @ slopes, flows @ mu
            kept = mixing.diagonal()[:, None]
        else:
            local = rates[:, None] * applies
            rate_slopes = (flows @ mu) * applies[:, None]
            chances = mu + (rate_slopes.T @ rates).T
            slopes = slopes + np.einsum("mjkn,mn->jkn", flows[:, None] @ slopes, local)
            kept = 1 + flows.diagonal(axis1=1, axis2=2).T @ local
        return np.maximum(chances, LEAST_CHANCE), np.concatenate([slopes, rate_slopes]), kept * mu

    def _divide_rows(self) -> Iterator[tuple[Array | slice, Array | None, Array, Array | None]]:
        """Yield blocks of rows: which of them count, the channels that act, and where they do.

        Most rows share one set of channels. The rest follow in blocks of their own, which
        overwrite them, so that a channel of few rows costs little.
        """
        nobs, width = len(self.labels.mass), 4 * self.labels.nclasses
        applies = np.array([channel.rows for channel in self.channels], bool).reshape(-1, nobs)
        common = np.array([2 * np.count_nonzero(rows) > nobs for rows in applies], bool)
        odd = (applies != common[:, None]).any(axis=0)
        if odd.any() and nobs < FEW_ROWS:
            odd[:] = True
        for rows in blocks(0 if odd.all() else nobs, width):
            yield rows, ~odd[rows] if odd[rows].any() else None, np.flatnonzero(common), None
        others = np.flatnonzero(odd)
        for part in blocks(len(others), width):
            yield others[part], None, np.arange(len(common)), applies[:, others[part]]


def _add_prior(into: Derivatives, shrunk: Array, shrinkage: Array, tail: float) -> float:
    """Enter the derivatives of the prior on the predictors; return its cost."""
    parts = list(blocks(len(shrinkage), 4 * len(shrunk)))
    strain = sum(np.vdot(shrinkage[at] * shrunk[:, at], shrunk[:, at]) for at in parts) / (2 * tail)
    for rows in parts:
        precision = shrinkage[rows] / (1 + strain)
        into.scores[:, rows] -= precision * shrunk[:, rows]
        for place in range(len(shrunk)):
            into.curvature[place, place, rows] += precision
    return tail * np.log1p(strain)
