"""Multinomial logistic regression, as statsmodels' `MNLogit` defines it."""

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any, Self

import numpy as np
from statsmodels.genmod.families import Binomial

from robustmodels.arrays import Array, counted
from robustmodels.fit import Fit, Remoteness
from robustmodels.inference.estimability import separation, undetermined, with_inestimable
from robustmodels.inference.sandwich import SOLE_SUPPORT
from robustmodels.problems.regression import MOST_COLUMNS, Regression
from robustmodels.problems.softmax import (
    Softmax,
    contrasts,
    information_root,
    log_softmax,
)
from robustmodels.reading import Labels, RegressionData, as_floats
from robustmodels.reading.columns import abridged

# In whitened columns, a direction that the rows see this faintly is one that they do not see.
UNSEEN = 1e-12
# A term this small, against the largest in such a direction, is rounding.
LEAST_SHARE = 1e-6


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
        width, columns = self.nclasses - 1, self.labels.columns
        causes = {
            cause: np.tile(marks, width)
            for cause, marks in undetermined(self.design, fit.kept).items()
        }
        fit, separated = separation(self, fit, fit.kept)
        response = self.data.response_name
        names = [f"{response}[{name}]:{column}" for name in self.names[1:] for column in columns]
        return with_inestimable(fit, names, causes | separated)

    def unseen(self, params: Array, rows: Array, deviance: float) -> Array:
        """Find the directions that only contests won to within `deviance` have a say in.

        A contest is between a row's label and one other class, and fixes their log-odds.
        """
        contested = rows & (2 * np.exp(self.log_chances(params)) > deviance)
        if contested.all():
            return np.empty((len(params), 0))
        odds = np.eye(self.nclasses)[1:]
        gaps = odds[:, :, None] - odds[:, None, self.classes]
        information = self._information(np.einsum("akn,bkn->abn", gaps * contested, gaps))
        values, vectors = np.linalg.eigh(information)
        directions = self._unwhitened(vectors[:, values < UNSEEN])
        terms = (
            np.abs(directions) * np.tile(np.abs(self.design.exog).mean(axis=0), len(odds))[:, None]
        )
        return np.where(terms > LEAST_SHARE * terms.max(axis=0), directions, 0)

    def run_out(self, params: Array, limit: Array, directions: Array) -> Array:
        """Move `params` along the orthonormal directions of `unseen`, as far as `limit` has."""
        exog = self.design.exog
        gaps = self.coefficients(limit - params).T @ exog.T
        return params + directions @ (((self.mass * gaps) @ exog).ravel() @ directions)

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
