"""What the regressor and the classifier share: a linear model of their own, or a wrapped one."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, validate_data

from robustmodels.arrays import Array, Matrix
from robustmodels.backends.storage import as_matrix
from robustmodels.core.driver import Status
from robustmodels.core.fit import Fit
from robustmodels.data.lazy import refuse_dask
from robustmodels.sklearn.base import RobustEstimator, Sample
from robustmodels.sklearn.heldout import Folds, Judge, cross_fit, requests
from robustmodels.threads import row_threads


class Supervised(RobustEstimator, ABC):
    """Fits its linear model, unless it has an `estimator` to wrap."""

    estimator: Any
    cv: Any
    coef_: Array
    intercept_: Any
    # The most rounds of refits that a wrapped estimator gets.
    _rounds: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model, and weight each row by the probability that it is clean.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
            A wrapped estimator receives it as it is, so it may hold whatever that accepts.
        y : array_like of shape (n_samples,)
        sample_weight : array_like of shape (n_samples,), optional
            Whole numbers count copies of a row. Other weights are relative.
        groups : array_like of shape (n_samples,), optional
            For a wrapped estimator, rows that must share a fold.

        Returns
        -------
        self
        """
        refuse_dask(X, "X")
        if self.estimator is None:
            X, y = validate_data(
                self, X, y, accept_sparse="csr", dtype=np.float64, ensure_min_samples=2
            )
        else:
            y = validate_data(self, y=y)
            X, y = indexable(*validate_data(self, X, y, skip_check_array=True))
        sample = self._read_sample(sample_weight, len(y))
        y = self._read_target(y, sample)
        if self.estimator is None:
            X = as_matrix(X if isinstance(sample.rows, slice) else X[sample.rows])
            with row_threads():
                fit = self._fit_linear(X, y[sample.rows], sample)
            self._report(fit, sample)
            return self
        folds = Folds(self.estimator, X, y, groups, sample, self.cv, self._seed())
        fit = Fit(
            params=None,
            weights=np.ones(len(folds.y)),
            status=Status.CONVERGED,
            history=[],
            contamination=0.0,
        )
        if self._doubts_rows:
            fit = cross_fit(self._judge(folds), fit.weights, sample.counts, self._rounds)
        self.estimator_ = folds.fit(self.estimator, self._final_weights(fit, folds.y, sample))
        self._report(fit, sample)
        return self

    def get_metadata_routing(self) -> Any:
        """Ask for `groups` if `cv` needs them, and otherwise leave them to other steps."""
        routing = super().get_metadata_routing()
        if routing.fit.requests["groups"] is None:
            routing.fit.add_request(param="groups", alias=requests(self.cv, "split", "groups"))
        return routing

    @property
    def _doubts_rows(self) -> bool:
        """Whether a response may be found wrong."""
        return self.eps > 0 and self._assumptions().labels != "trusted"

    @abstractmethod
    def _read_target(self, y: Array, sample: Sample) -> Array:
        """Check that the target suits this kind of estimator."""

    @abstractmethod
    def _fit_linear(self, X: Matrix, y: Array, sample: Sample) -> Fit:
        """Set `coef_` and `intercept_`."""

    @abstractmethod
    def _judge(self, folds: Folds) -> Judge:
        """Return what weights the rows by their held-out predictions, given the last weights."""

    def _final_weights(self, fit: Fit, y: Array, sample: Sample) -> Array:
        """Return what multiplies the sample weights in the reported fit."""
        return fit.weights

    def _linear(self, X: Any) -> Array:
        check_is_fitted(self)
        refuse_dask(X, "X")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        return X @ self.coef_.T + self.intercept_

    def _wrapped(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if self.estimator is not None:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags
