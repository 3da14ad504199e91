"""A robust regressor: linear, or around any other."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from statsmodels.genmod.families import Gaussian

from robustmodels.arrays import Array, Matrix
from robustmodels.backends.shrinkage import PenalizedDesign
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.problem import no_distance
from robustmodels.models.penalized import Penalized
from robustmodels.models.regression import Regression
from robustmodels.sklearn.base import Sample, regression_data
from robustmodels.sklearn.heldout import Folds, Judge
from robustmodels.sklearn.supervised import Supervised


class Stacked(Regression):
    """The response against its held-out prediction, with a line to undo the estimator's bias."""

    checks_covariates = False

    def __init__(self, y: Array, predictions: Array, counts: Array | None) -> None:
        columns = predictions[:, None]
        super().__init__(
            regression_data(columns, y, ["prediction"], True, Gaussian(), counts=counts)
        )

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        # An extreme prediction comes from other rows, and is no cause to suspect this one.
        return no_distance

    def review(self, fit: Fit) -> Fit:
        # The line is never reported, so its faults are not the user's concern.
        return fit


class RobustRegressor(RegressorMixin, Supervised):
    """A regression that outliers cannot bend, and that keeps all the rows of clean data.

    Parameters
    ----------
    estimator : regressor, optional
        Any regressor that takes ``sample_weight``, or a pipeline that ends in one. By default
        the model is linear.
    eps : float
        The most contamination that the fit is built to withstand, from 0 to 0.5.
    tails : {"learned", "family"}
        As for `robustmodels.RobustModel`.
    alpha, l1_ratio : float
        The linear model's elastic net penalty, as in `robustmodels.Penalized`.
    fit_intercept : bool
        Whether the linear model has an intercept.
    cv : int, splitter or list of splits
        The folds that judge a wrapped estimator's rows. Each row is held out once.
    random_state : int, RandomState or None
        Seeds the search and the folds.

    Attributes
    ----------
    weights_ : ndarray of shape (n_samples,)
        The probability that each training row is clean; 0 for a row with no sample weight.
    inlier_mask_ : ndarray of shape (n_samples,)
        Where that probability is at least one half.
    contamination_ : float
        The estimated share of outliers.
    coef_, intercept_ : ndarray of shape (n_features,), float
        The linear model.
    estimator_ : regressor
        The wrapped estimator, fitted under `weights_`.
    """

    # Gross outliers spoil the first fits, and each round uncovers smaller ones.
    _rounds = 6

    def __init__(
        self,
        estimator: Any = None,
        *,
        eps: float = 0.2,
        tails: str = "learned",
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        cv: Any = 5,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.eps = eps
        self.tails = tails
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.random_state = random_state

    def predict(self, X: Any) -> Array:
        """Predict the response of clean rows."""
        return self._linear(X) if self.estimator is None else self._wrapped().predict(X)

    def _read_target(self, y: Array, sample: Sample) -> Array:
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")

    def _fit_linear(self, X: Matrix, y: Array, sample: Sample) -> Fit:
        data = regression_data(
            X, y, self._names(), self.fit_intercept, Gaussian(), counts=sample.counts
        )
        problem = Penalized(data, self.alpha, self.l1_ratio) if self.alpha else Regression(data)
        if self.alpha and not self.fit_intercept:
            # `Penalized` would take a constant column for the intercept, and spare it.
            problem.design = PenalizedDesign(X, np.ones(X.shape[1], bool))
        problem.has_covariance = False  # No standard errors are reported.
        fit = self._estimate(problem)
        self.coef_ = fit.params[-X.shape[1] :]
        self.intercept_ = float(fit.params[0]) if self.fit_intercept else 0.0
        return fit

    def _judge(self, folds: Folds) -> Judge:
        def judge(weights: Array) -> Fit:
            guesses = folds.held_out(self.estimator, weights, lambda fit, X: fit.predict(X))
            return self._estimate(Stacked(folds.y, guesses.ravel(), folds.sample.counts))

        return judge
