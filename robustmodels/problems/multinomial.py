"""Multinomial logistic regression, as statsmodels' `MNLogit` defines it."""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
from statsmodels.genmod.families import Binomial

from robustmodels.arrays import Array, counted
from robustmodels.complaints import EstimabilityWarning
from robustmodels.driver import Status
from robustmodels.fit import Fit, Remoteness
from robustmodels.inference.estimability import SATURATED_DEVIANCE
from robustmodels.inference.sandwich import SOLE_SUPPORT
from robustmodels.problems.regression import MOST_COLUMNS, Regression
from robustmodels.problems.softmax import (
    Softmax,
    SoftmaxFit,
    contrasts,
    information_root,
    log_softmax,
)
from robustmodels.reading import Labels, RegressionData, as_floats
from robustmodels.reading.columns import abridged

# In whitened columns, a direction that the rows see this faintly is one that they do not see.
UNSEEN = 1e-12


class Multinomial(Softmax):
    """The log-odds of each class against the first are X · coefficients.

    The parameters are the (p, K - 1) coefficients of statsmodels, one class after another.

    Parameters
    ----------
    data : RegressionData
    precisions : ndarray of shape (p,), optional
        A ridge: the precision of a normal prior on each column's coefficients. With more than two
        classes it acts on their differences from their mean, so the first class is not special.
    """

    def __init__(self, data: RegressionData, precisions: Array | None = None) -> None:
        self.data, self.names = data, list(data.classes or ())
        if len(self.names) < 2:
            raise ValueError(
                f"the response {data.response_name!r} has only one class, {abridged(self.names)}; "
                "it needs at least two"
            )
        if (size := data.exog.shape[1] * (len(self.names) - 1)) > MOST_COLUMNS:
            raise ValueError(
                f"a logistic model may have at most {MOST_COLUMNS:,} coefficients, and "
                f"{data.exog.shape[1]:,} columns with {len(self.names):,} classes make {size:,}. "
                "Merge classes, use fewer columns, or give RobustClassifier an estimator to wrap."
            )
        super().__init__(data.endog.astype(np.intp), len(self.names), data.counts)
        # What concerns the covariates alone is as in any regression on them.
        self.rows = Regression(replace(data, endog=1.0 * (data.endog > 0), family=Binomial()))
        self.is_free, self.design = precisions is None, self.rows.design

        logits = contrasts(self.nclasses)
        self._from_odds = np.linalg.inv(logits[1:] - logits[0])
        spread = np.eye(self.nclasses - 1) - (self.nclasses > 2) / self.nclasses
        diagonal = np.zeros(self.design.ncols) if precisions is None else precisions
        self._ridge = np.kron(spread, np.diag(diagonal / self.mass.sum()))
        # Whitened columns keep the information well conditioned, and leave out aliased ones.
        self._basis = self.design.root(self.mass) if self.is_free else None
        self.dimension = self.rows.dimension + self.nclasses - 2 if self.is_free else 1

    @property
    def labels(self) -> Labels:
        return self.data.labels

    @property
    def ridge(self) -> Array:
        return self._ridge

    def coefficients(self, params: Array) -> Array:
        """Arrange one value per parameter as statsmodels does, in shape (p, K - 1)."""
        return params.reshape(self.nclasses - 1, -1).T

    def predictor(self, params: Array) -> Array:
        return self._from_odds @ self.coefficients(params).T @ self.design.exog.T

    def gradient(self, scores: Array) -> Array:
        sums = self._from_odds.T @ (scores @ self.design.exog)
        return sums.reshape(*scores.shape[:-2], len(self.ridge))

    def row_gradients(self, scores: Array) -> Array:
        """Return each row's term of `gradient`, in shape (n, parameters)."""
        terms = (scores.T @ self._from_odds)[:, :, None] * self.design.exog[:, None]
        return terms.reshape(self.nobs, -1)

    def factor(self, curvature: Array, mass: float) -> Array:
        in_odds = np.tensordot(self._from_odds.T, self._from_odds.T @ curvature, 1)
        information = self._information(in_odds)
        if self._basis is None:
            return information_root(information + mass * self.ridge)
        return self._unwhitened(information_root(information))

    def held_out(self, weights: Array, params: Array) -> Array:
        """Return each row's log-chances (K, n) one Newton step towards the fit that omits it."""
        mass, width, exog = counted(weights, self.counts), self.nclasses - 1, self.design.exog
        scores, curvature = self._derivatives(mass, params)
        root = self.factor(curvature, mass.sum())
        root = np.tensordot(self._from_odds, root.reshape(width, self.design.ncols, -1), 1)
        spans = np.array([[np.sum(exog @ (a @ b.T) * exog, axis=1) for a in root] for b in root]).T
        # A row that alone sets a parameter has no prediction; this keeps its system solvable.
        rest = (1 + SOLE_SUPPORT) * np.eye(width) - spans @ curvature.T
        shift = np.linalg.solve(rest, spans @ scores.T[..., None])[..., 0].T
        return log_softmax(contrasts(self.nclasses) @ (self.predictor(params) - shift))

    def read_start(self, params: Any) -> Array:
        params, shape = as_floats(params, "start"), (self.design.ncols, self.nclasses - 1)
        if params.shape not in (shape, (len(self.ridge),)) or not np.isfinite(params).all():
            raise ValueError(f"start must hold finite coefficients, in shape {shape}")
        return params.ravel(order="F")

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.rows = self.rows.take(rows)
        part.design = part.rows.design
        return part

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        levels = self.rows.rare_rows(sample.rows, rng) if self.is_free else np.empty(0, int)
        return np.union1d(super().rare_rows(sample, rng), levels)

    def remoteness(self, rng: np.random.Generator) -> Remoteness:
        return self.rows.remoteness(rng)

    def review(self, fit: Fit) -> Fit:
        if not self.is_free:
            return fit
        aliased, messages = self.design.aliased, []
        if aliased.any():
            columns = abridged(np.compress(aliased, self.labels.columns).tolist())
            cause = "Each is a combination of earlier columns, and is left out."
            messages.append(f"Not estimable: {columns}. {cause}")
        diverging = self._diverging(fit.params, fit.kept)
        if diverging.any():
            messages.append(self._separation(diverging, fit.kept))
            fit = replace(fit, status=Status.DIVERGING)
        if isinstance(fit, SoftmaxFit):
            fit = replace(fit, inestimable=diverging | np.tile(aliased, self.nclasses - 1))
        return replace(fit, complaints=(*fit.complaints, *map(EstimabilityWarning, messages)))

    def _information(self, curvature: Array) -> Array:
        """Sum each row's information in its log-odds, (J, J, n), into that in whitened columns."""
        width = len(curvature)
        grams = {
            pair: self.design.gram(curvature[pair], self._basis)
            for pair in combinations_with_replacement(range(width), 2)
        }
        return np.block([[grams[min(j, k), max(j, k)] for k in range(width)] for j in range(width)])

    def _unwhitened(self, directions: Array) -> Array:
        by_class = np.split(directions, self.nclasses - 1)
        return np.vstack([self._basis @ block for block in by_class])

    def _diverging(self, params: Array, rows: Array) -> Array:
        """Mark the parameters that only comparisons won beyond doubt have a say in."""
        contested = rows & (self.log_chances(params) > np.log(SATURATED_DEVIANCE / 2))
        if contested.all():
            return np.zeros(len(params), bool)
        # A contest fixes the log-odds between a row's label and another class.
        odds = np.eye(self.nclasses)[1:]
        gaps = odds[:, :, None] - odds[:, None, self.classes]
        information = self._information(np.einsum("akn,bkn->abn", gaps * contested, gaps))
        values, vectors = np.linalg.eigh(information)
        unseen = self._unwhitened(vectors[:, values < UNSEEN])
        spans = np.linalg.norm(self._unwhitened(vectors), axis=1)
        return np.linalg.norm(unseen, axis=1) > 1e-5 * spans

    def _separation(self, diverging: Array, kept: Array) -> str:
        everything = np.ones(self.nobs, bool)
        inherent = kept.all() or self._diverging(self.solve(1.0 * everything), everything).any()
        cause = "The data itself shows" if inherent else "Down-weighting has caused"
        lost = self.coefficients(diverging)
        columns = abridged(np.compress(lost.any(axis=1), self.labels.columns).tolist())
        classes = abridged([self.names[1 + j] for j in np.flatnonzero(lost.any(axis=0))])
        return (
            f"Not estimable: {columns}, for {classes} against {self.names[0]!r}. {cause} "
            "separation of the classes, so the coefficients grow without bound. "
            "Predictions still hold."
        )
