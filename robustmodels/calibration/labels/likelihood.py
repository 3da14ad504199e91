"""The penalised likelihood of labels that may have been flipped, with its derivatives."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, blocks, sum_blocks
from robustmodels.core.labelled import (
    LEAST_PROBABILITY,
    Labelled,
    from_pairs,
    label_positions,
    mean_square,
    over_pairs,
)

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


class RowInformation(NamedTuple):
    """The expected information in each row's J predictors and in M rates.

    Attributes
    ----------
    pairs : ndarray of shape (K·J / 2, n)
        In the log-odds of each pair of classes.
    cross : ndarray of shape (M, J, n)
        What the rates share with the predictors, in single precision.
    rates : ndarray of shape (M, M)
        Of all the rows together.
    """

    pairs: Array
    cross: Array
    rates: Array


class Derivatives(NamedTuple):
    """The gradient in J predictors per row and in M rates.

    Attributes
    ----------
    scores, rate_scores : ndarrays of shape (J, n) and (M, n)
        Each row's. The second is only ever summed over rows, so single precision serves.
    rate_gradient : ndarray of shape (M,)
        Of all the rows together, less the rates' costs.
    information : callable
        Returns the `RowInformation`, which is K times as dear and less often needed. Given a
        stride, it reads only one row in so many, which stands for them all.
    """

    scores: Array
    rate_scores: Array
    rate_gradient: Array
    information: Callable[[int], RowInformation]

    @property
    def curvature(self) -> Array:
        """The information in each row's predictors, of shape (J, J, n)."""
        return from_pairs(self.information(1).pairs, len(self.scores) + 1)


class FlipLikelihood:
    """The observed label has probabilities (I + Σ rate·matrix)·mu, where mu are the true class's.

    Either all of the `flips` apply to every row, or each has rows of its own. `shrinkage` holds
    each row's share of the precision of a weak prior on the predictors.
    """

    def __init__(
        self, labels: Labelled, mass: Array, flips: list[Flips], shrinkage: Array | None
    ) -> None:
        self.labels, self.mass, self.flips, self.shrinkage = labels, mass, flips, shrinkage
        self.costs, self.nobs = np.array([each.cost for each in flips]), mass.sum()
        self.matrices = np.reshape([each.matrix for each in flips], (-1, *[labels.nclasses] * 2))
        self._bands = list(self._divide_rows())

    def __call__(self, params: Array, rates: Array) -> tuple[float, Array, Derivatives]:
        """Return the value, the probability that each label is right, and the derivatives."""
        labels, eta = self.labels, self.labels.predictor(params)
        shrunk, nobs = labels.shrunk(eta), eta.shape[1]
        cost, strength = self._prior(shrunk, len(params))
        clean, scores = np.ones(nobs), np.empty(eta.shape)
        rate_scores = np.zeros((len(rates), nobs), np.float32)

        def enter(acting: slice, mixing: Array, rows: Any) -> Array:
            mu, link = labels.probabilities(eta[:, rows])
            classes, mass = labels.classes[rows].astype(np.intp), self.mass[rows]
            seen = label_positions(classes)
            own, moved = mu.take(seen), self._moved(acting, mu)
            moved = moved.reshape(-1, mu.size).take(seen, axis=1)
            exact = own + np.dot(rates[acting], moved) if len(moved) else own
            observed = np.maximum(exact, LEAST_PROBABILITY)
            relative = mass / observed
            slopes = mixing.T[1:].take(classes, axis=1) - exact
            slopes *= mu[1:]
            slopes *= relative * link
            if self.shrinkage is not None:
                pull = np.dot(strength * mean_square(len(mu)), shrunk[:, rows])
                slopes -= pull * self.shrinkage[rows]
            scores[:, rows] = slopes
            sums = np.zeros(1 + len(rates))
            sums[0] = np.dot(mass, np.log(observed))
            if len(moved):
                kept = mixing.diagonal().take(classes) * np.maximum(own, LEAST_PROBABILITY)
                clean[rows] = kept / observed
                moved *= relative
                rate_scores[acting, rows], sums[1:][acting] = moved, moved.sum(axis=1)
            return sums

        sums = self._sum_rows(enter, rates, 1)
        value = sums[0] - self.costs @ rates - cost - self.nobs * labels.problem.penalty(params) / 2
        information = partial(self._information, eta, rates, strength)
        derivatives = Derivatives(scores, rate_scores, sums[1:] - self.costs, information)
        # Rates that add up to more than one give negative probabilities.
        return value if clean.min() >= 0 else -np.inf, clean, derivatives

    def priors(self, params: Array, rates: Array) -> float:
        """Return what the rates' costs and the weak prior take from the value."""
        shrunk = self.labels.shrunk(self.labels.predictor(params))
        return self.costs @ rates + self._prior(shrunk, len(params))[0]

    def _information(
        self, eta: Array, rates: Array, strength: float, stride: int
    ) -> RowInformation:
        (width, nobs), nrates = eta.shape, len(rates)
        pairs = np.zeros((width * (width + 1) // 2, nobs))
        cross = np.zeros((nrates, width, nobs), np.float32)

        def enter(acting: slice, mixing: Array, rows: Any) -> Array:
            mu, link = self.labels.probabilities(eta[:, rows])
            mass, moved = stride * self.mass[rows], self._moved(acting, mu)
            shared, block = np.zeros((nrates, nrates)), over_pairs(np.multiply, mu * link)
            if len(moved):
                relative = mass / np.maximum(np.dot(mixing, mu), LEAST_PROBABILITY)
                # Two classes are told apart less well for each label that both may be given.
                alike = over_pairs(np.multiply, mixing.T)
                block *= np.dot(
                    np.column_stack([np.ones(len(alike)), -alike]), np.vstack([mass, relative])
                )
                scaled, flat = moved * relative, (len(moved), -1)
                cross[acting, :, rows] = mixing.T[1:] @ scaled * (mu[1:] * link)
                shared[acting, acting] = np.dot(scaled.reshape(flat), moved.reshape(flat).T)
            else:
                block *= mass
            if self.shrinkage is not None:
                block += self.shrinkage[rows] * (stride * strength / len(block))
            pairs[:, rows] = block
            return shared

        return RowInformation(pairs, cross, self._sum_rows(enter, rates, stride))

    def _moved(self, acting: slice, mu: Array) -> Array:
        """Return the slopes of the labels' probabilities in the acting rates, (M, K, n)."""
        return np.dot(self.matrices[acting].reshape(-1, len(mu)), mu).reshape(-1, *mu.shape)

    def _prior(self, shrunk: Array, nparams: int) -> tuple[float, float]:
        """Return the weak prior's cost, and the share of its precision that is left there."""
        if (shrinkage := self.shrinkage) is None:
            return 0.0, 0.0
        square, tail = mean_square(len(shrunk) + 1), PRIOR_TAIL * nparams

        def squares(rows: slice) -> Any:
            return np.vdot(square, np.dot(shrunk[:, rows] * shrinkage[rows], shrunk[:, rows].T))

        strain = sum_blocks(squares, self._blocks(len(shrinkage))) / (2 * tail)
        return tail * np.log1p(strain), 1 / (1 + strain)

    def _sum_rows(self, function: Callable[..., Array], rates: Array, stride: int) -> Any:
        """Add up a function of the acting flips, their misclassification matrix and some rows."""

        def of_band(acting: slice, rows: Array | None) -> Any:
            mixing = np.eye(self.labels.nclasses) + (self.matrices[acting].T @ rates[acting]).T

            def of_block(part: slice) -> Array:
                part = slice(part.start, part.stop, stride)
                return function(acting, mixing, part if rows is None else rows[part])

            return sum_blocks(of_block, self._blocks(len(self.mass if rows is None else rows)))

        return sum(of_band(*band) for band in self._bands)

    def _blocks(self, nrows: int) -> Iterator[slice]:
        return blocks(nrows, 4 * self.labels.nclasses)

    def _divide_rows(self) -> Iterator[tuple[slice, Array | None]]:
        """Yield the flips that act together, with their rows unless they act on all."""
        bands = [each.rows for each in self.flips if each.rows is not None]
        if not bands:
            yield slice(None), None
            return
        for number, marks in enumerate([*bands, ~np.any(bands, axis=0)]):
            yield slice(number, number + 1), np.flatnonzero(marks)
