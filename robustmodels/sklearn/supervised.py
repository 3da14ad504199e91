"""What the regressor and the classifier share: a linear model of their own, or a wrapped one."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, validate_data

from robustmodels.arrays import Array
from robustmodels.core.driver import Status
from robustmodels.core.fit import Fit
from robustmodels.sklearn.base import RobustEstimator, Sample
from robustmodels.sklearn.heldout import Folds, HeldOut, Judge


class Supervised(RobustEstimator, ABC):
    """Fits its linear model, unless it has an `estimator` to wrap."""

    estimator: Any
    cv: Any
    coef_: Array
    intercept_: Any
    # The most rounds of refits that a wrapped estimator gets.
    _rounds: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, and weight each row by the chance that it is clean.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)
            A wrapped estimator receives it as it is, so it may hold whatever that accepts.
        y : array_like of shape (n_samples,)
        sample_weight : array_like of shape (n_samples,), optional
            Whole numbers count copies of a row. Other weights are relative.

        Returns
        -------
        self
        """
        if self.estimator is None:
            X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        else:
            y = validate_data(self, y=y)
            X, y = indexable(*validate_data(self, X, y, skip_check_array=True))
        sample = self._read_sample(sample_weight, len(y))
        y = self._read_target(y, sample)
        if self.estimator is None:
            verdict = self._fit_linear(X[sample.rows], y[sample.rows], sample.counts)
        else:
            folds = Folds(self.estimator, X, y, sample, self.cv, self._seed())
            verdict = self._fit_wrapped(folds, sample.counts)
            self.estimator_ = folds.fit(verdict.weights)
        self._report(verdict, sample)
        return self

    @property
    def _doubts_rows(self) -> bool:
        """Whether a response may be found wrong."""
        return self.eps > 0

    @abstractmethod
    def _read_target(self, y: Array, sample: Sample) -> Array:
        """Check that the target suits this kind of estimator."""

    @abstractmethod
    def _fit_linear(self, X: Array, y: Array, counts: Array | None) -> Fit:
        """Set `coef_` and `intercept_`."""

    @abstractmethod
    def _judge(self, folds: Folds, counts: Array | None) -> Judge:
        """Return what weights the rows by their held-out predictions, given the last weights."""

    def _fit_wrapped(self, folds: Folds, counts: Array | None) -> Fit:
        ones = np.ones(len(folds.y))
        if not self._doubts_rows:
            return Fit(
                params=None, weights=ones, status=Status.CONVERGED, history=[], contamination=0.0
            )
        return HeldOut(self._judge(folds, counts), counts).run(ones, self._rounds)

    def _linear(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return X @ self.coef_.T + self.intercept_

    def _wrapped(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is not None:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags
