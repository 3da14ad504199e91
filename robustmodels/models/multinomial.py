"""Multinomial logistic regression, as statsmodels' `MNLogit` defines it."""

from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from statsmodels.genmod.families import Binomial

from robustmodels.arrays import Array, blocks, counted, map_blocks
from robustmodels.backends.newton import MAX_NEWTON_STEPS
from robustmodels.backends.storage import dense
from robustmodels.core.equations import SOLE_SUPPORT
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.labelled import pairs
from robustmodels.data import Labels, RegressionData, as_floats
from robustmodels.data.columns import abridged
from robustmodels.data.rows import first_label
from robustmodels.models.estimability import separation, undetermined, with_inestimable
from robustmodels.models.regression import MOST_COLUMNS, Regression
from robustmodels.models.softmax import Softmax, information_of, information_root, log_softmax

# In whitened columns, a direction that the rows see this faintly is one that they do not see.
UNSEEN = 1e-12
# A term this small, against the largest in such a direction, is rounding.
LEAST_SHARE = 1e-6
# A fit that only judges the labels stops within this squared error, in standard errors.
ROUGH_FALL = 1e-3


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

    checks_covariates = True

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

        spread = np.eye(self.nclasses - 1) - (self.nclasses > 2) / self.nclasses
        diagonal = np.zeros(self.design.ncols) if precisions is None else precisions
        self.ridge = np.kron(spread, np.diag(diagonal / self.mass.sum()))
        # Whitened columns keep the information well conditioned, and leave out aliased ones.
        with np.errstate(all="ignore"):
            self._metric = self.mass * self.design.equilibrium()
            self._basis = self.design.root(self._metric) if self.is_free else None
        if not self._metric.all():
            raise ValueError(
                f"row {first_label(data.labels.rows, self._metric == 0)} holds a value too large "
                "to square. If it is a code for a missing value, replace it with NaN."
            )
        self.dimension = self.rows.dimension + self.nclasses - 2 if self.is_free else 1

    @property
    def labels(self) -> Labels:
        return self.data.labels

    @property
    def covariates(self) -> Array:
        """The design matrix."""
        return self.design.exog

    def with_covariates(self, covariates: Array) -> Self:
        """Return the problem with other values in its columns."""
        other = copy(self)
        other.rows = self.rows.with_covariates(covariates)
        other.design = other.rows.design
        return other

    def coefficients(self, params: Array) -> Array:
        """Arrange one value per parameter as statsmodels does, in shape (p, K - 1)."""
        return params.reshape(self.nclasses - 1, -1).T

    def predictor(self, params: Array) -> Array:
        return self.coefficients(params).T @ self.design.exog.T

    def gradient(self, scores: Array) -> Array:
        sums = self.design.sums(scores.reshape(-1, self.nobs))
        return sums.reshape(*scores.shape[:-2], len(self.ridge))

    def row_gradients(self, scores: Array) -> Array:
        """Return each row's term of `gradient`, in shape (n, parameters)."""
        return _row_gradients(scores, self.design.exog)

    def factor(self, curvature: Array, mass: float) -> Array:
        information = information_of(self.design, curvature, self.nclasses, self._basis)
        if self._basis is None:
            return information_root(information + mass * self.ridge)
        return self._unwhitened(information_root(information))

    def held_out(self, weights: Array, start: Array) -> tuple[Array, Array]:
        """Fit roughly; return that, and each row's log-probabilities (K, n) were it left out.

        Leaving a row out is taken as one Newton step.
        """
        params, root, _ = self.descend(weights, start, MAX_NEWTON_STEPS, ROUGH_FALL * len(start))
        mass, eta = counted(weights, self.counts), self.predictor(params)
        mu = self.probabilities(eta)[0]
        scores, covariance = self._scores(mass, mu), root @ root.T

        def shift_of(rows: slice) -> Array:
            exog = dense(self.design.exog[rows])
            terms = _row_gradients(scores[:, rows], exog)
            moves = (csr_array(terms) if self.design.is_sparse else terms) @ covariance
            return np.einsum("njp,np->jn", moves.reshape(len(exog), len(eta), -1), exog)

        shift = np.hstack(map_blocks(shift_of, blocks(self.nobs, len(params))))
        # The row's own information is taken out along its shift alone, which spares a solve for
        # each row. With two classes there is no other direction.
        own = mass * ((mu[1:] * shift**2).sum(axis=0) - (mu[1:] * shift).sum(axis=0) ** 2)
        leverage = (own / (scores * shift).sum(axis=0).clip(1e-300)).clip(0, 1)
        # A row that alone sets a parameter has no prediction; this keeps its shift finite.
        return params, log_softmax(eta - shift / (1 + SOLE_SUPPORT - leverage))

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

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        return self.rows.robust_distance(rng)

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
        """Find the directions that only log-odds fitted to within `deviance` depend on.

        Each row informs the log-odds of its label against each other class.
        """
        undecided = rows & (2 * np.exp(self.log_probabilities(params)) > deviance)
        if undecided.all():
            return np.empty((len(params), 0))
        (first, second), width = pairs(self.nclasses), self.nclasses - 1
        seen = self.classes == np.arange(self.nclasses)[:, None]
        informed = seen[first] & undecided[second] | seen[second] & undecided[first]
        information = information_of(self.design, 1.0 * informed, self.nclasses, self._basis)
        values, vectors = np.linalg.eigh(information)
        directions = self._unwhitened(vectors[:, values < UNSEEN])
        if not directions.size:
            return directions
        terms = np.abs(directions) * np.tile(abs(self.design.exog).mean(axis=0), width)[:, None]
        return np.where(terms > LEAST_SHARE * terms.max(axis=0), directions, 0)

    def run_out(self, params: Array, limit: Array, directions: Array) -> Array:
        """Move `params` along the orthonormal directions of `unseen`, as far as `limit` has."""
        exog = self.design.exog
        gaps = self.coefficients(limit - params).T @ exog.T
        return params + directions @ (((self._metric * gaps) @ exog).ravel() @ directions)

    def _unwhitened(self, directions: Array) -> Array:
        by_class = np.split(directions, self.nclasses - 1)
        return np.vstack([self._basis @ block for block in by_class])


def _row_gradients(scores: Array, exog: Array) -> Array:
    return (scores.T[:, :, None] * exog[:, None]).reshape(len(exog), -1)
