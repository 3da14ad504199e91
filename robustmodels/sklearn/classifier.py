"""A classifier that withstands wrong labels: logistic, or around any other."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.utils import check_scalar, compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from robustmodels.arrays import Array, Matrix, counted, mean_of
from robustmodels.backends.storage import as_matrix, column_blocks, shifted
from robustmodels.calibration.alternation import Assumptions
from robustmodels.calibration.labels.mislabelling import first_weights
from robustmodels.calibration.labels.ranks import Ranked, judge_by_ranks
from robustmodels.core.fit import Fit
from robustmodels.fitting.settings import read_assumptions
from robustmodels.models.multinomial import Multinomial
from robustmodels.sklearn.base import Sample, regression_data
from robustmodels.sklearn.heldout import Folds, Judge, cross_fit
from robustmodels.sklearn.supervised import Supervised

# With fewer rows for each coefficient, a logistic model bends towards its wrong labels enough to
# hide them, so they are judged as a wrapped estimator's are.
ROWS_PER_COEFFICIENT = 100
# A label that is less likely than this to be right gets no weight at all.
IMPOSSIBLE = 1e-6


def _offers(method: str) -> Any:
    def check(self: Any) -> bool:
        # Some estimators have a method only once they are fitted.
        inner = getattr(self, "estimator_", self.estimator)
        return self.estimator is None or hasattr(inner, method)

    return available_if(check)


class RobustClassifier(ClassifierMixin, Supervised):
    """A classifier that finds the wrong labels in its training data, and discounts them.

    Parameters
    ----------
    estimator : classifier, optional
        Any classifier that takes ``sample_weight``, or a pipeline that ends in one. By default
        the model is a multinomial logistic regression.
    eps : float
        The most contamination that the fit is built to withstand, from 0 to 0.5.
    labels : {"auto", "trusted", "noisy"}
        As for `robustmodels.RobustModel`.
    C : float
        The inverse strength of the logistic model's ridge, as in ``LogisticRegression``.
        ``numpy.inf`` is no penalty.
    fit_intercept : bool
        Whether the logistic model has intercepts.
    class_weight : dict, "balanced" or None
        Weights each class in the final fit, as in ``LogisticRegression``. It has no say in which
        labels are found wrong, and ``"balanced"`` counts only the others.
    cv : int, splitter or list of splits
        The folds that judge a wrapped estimator's labels. Each row is held out once.
    random_state : int, RandomState or None
        Seeds the search and the folds.

    Attributes
    ----------
    weights_ : ndarray of shape (n_samples,)
        The probability that each training label is right; 0 for a row with no sample weight.
    inlier_mask_ : ndarray of shape (n_samples,)
        Where that probability is at least one half.
    contamination_ : float
        The estimated share of wrong labels.
    classes_ : ndarray of shape (n_classes,)
    coef_, intercept_ : ndarray
        The logistic model, with one row per class, or a single row for two classes.
    estimator_ : classifier
        The wrapped estimator, fitted under `weights_`.
    """

    # Later rounds only feed the classifier its own opinions.
    _rounds = 3

    def __init__(
        self,
        estimator: Any = None,
        *,
        eps: float = 0.2,
        labels: str = "auto",
        C: float = 1.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        cv: Any = 5,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.eps = eps
        self.labels = labels
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.cv = cv
        self.random_state = random_state

    def predict(self, X: Any) -> Array:
        """Predict the true class."""
        if self.estimator is not None:
            return self._wrapped().predict(X)
        best = _per_class(self.decision_function(X)).argmax(axis=1)
        return self.classes_[best]

    @_offers("predict_proba")
    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each true class, in the order of `classes_`."""
        if self.estimator is not None:
            return self._wrapped().predict_proba(X)
        return softmax(_per_class(self.decision_function(X)), axis=1)

    @_offers("predict_proba")
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        if self.estimator is None:
            return log_softmax(_per_class(self.decision_function(X)), axis=1)
        if hasattr(self._wrapped(), "predict_log_proba"):
            return self.estimator_.predict_log_proba(X)
        return np.log(self.predict_proba(X))

    @_offers("decision_function")
    def decision_function(self, X: Any) -> Array:
        """Score each class; with two classes, only the second."""
        if self.estimator is not None:
            return self._wrapped().decision_function(X)
        scores = self._linear(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _assumptions(self) -> Assumptions:
        return read_assumptions(labels=self.labels)

    def _read_target(self, y: Array, sample: Sample) -> Array:
        check_classification_targets(y)
        self.classes_ = np.unique(y[sample.rows])
        if len(self.classes_) < 2:
            raise ValueError(
                f"y has only one class, {self.classes_.item()!r}; it needs two or more"
            )
        return y

    def _fit_linear(self, X: Matrix, y: Array, sample: Sample) -> Fit:
        check_scalar(self.C, "C", Real, min_val=0, max_val=np.inf, include_boundaries="right")
        # Centring leaves the slopes alone, and keeps a distant origin from costing digits.
        # A sparse column's median is zero, so it stays sparse.
        parts = column_blocks(X[:: max(len(y) // 1000, 1)])
        centre = np.hstack([np.median(block, axis=0) for _, block in parts]) * self.fit_intercept
        codes, classes = np.searchsorted(self.classes_, y), self.classes_.tolist()
        data = regression_data(
            shifted(X, centre), codes, self._names(), self.fit_intercept, None,
            counts=sample.counts, classes=classes,
        )  # fmt: skip
        # C multiplies the sum of the losses under the weights as they were given.
        precisions = np.full(data.exog.shape[1], 1 / (float(self.C) * sample.unit))
        precisions[: int(self.fit_intercept)] = 0
        problem = Multinomial(data, precisions if precisions.any() else None)
        problem.has_covariance = False  # No standard errors are reported.
        few_rows = problem.nobs < ROWS_PER_COEFFICIENT * len(problem.ridge)
        fit = self._held_out(problem) if self._doubts_rows and few_rows else self._estimate(problem)
        params = fit.params
        if self.class_weight is not None:
            weights = self._final_weights(fit, y, sample)
            # The ridge is per unit of weight, and must not grow with the class weights.
            problem.ridge *= mean_of(fit.weights, sample.counts) / mean_of(weights, sample.counts)
            with np.errstate(all="ignore"):
                params = problem.solve(weights, params)
        params = problem.coefficients(params).T
        if len(classes) > 2:
            params = np.vstack([np.zeros_like(params[0]), params])
            params -= params.mean(axis=0)
        self.coef_ = params[:, -X.shape[1] :]
        self.intercept_ = params[:, 0] * self.fit_intercept - self.coef_ @ centre
        return fit

    def _held_out(self, problem: Multinomial) -> Fit:
        """Judge the labels by leave-one-out scores.

        Rows of high leverage mask each other under those, so a rough fit gives the first weights.
        """
        problem.check(self.eps)
        start: Array

        def judge(weights: Array) -> Fit:
            nonlocal start
            start, scores = problem.held_out(weights, start)
            fit = judge_by_ranks(
                Ranked(scores, problem.classes, problem.counts, problem.covariates),
                self.labels == "noisy",
                self.eps,
            )
            return replace(fit, weights=fit.weights * possible)

        with np.errstate(all="ignore"):
            start, first = first_weights(problem, self.eps, np.random.default_rng(self._seed()))
            # Ranks cannot show how gross a row is, and any weight would let it flatten the fit.
            possible = first >= IMPOSSIBLE
            fit = cross_fit(judge, first * possible, problem.counts, self._rounds)
            return problem.review(replace(fit, params=problem.solve(fit.weights, start)))

    def _final_weights(self, fit: Fit, y: Array, sample: Sample) -> Array:
        if self.class_weight != "balanced":
            return fit.weights * compute_sample_weight(self.class_weight, y)
        codes = np.searchsorted(self.classes_, y)
        totals = np.bincount(codes, counted(fit.weights, sample.counts))
        return fit.weights * totals.mean() / np.where(totals, totals, 1)[codes]

    def _judge(self, folds: Folds) -> Judge:
        # An SVC can score pairs of classes, but a label needs a score for each class.
        shapes = [key for key in self.estimator.get_params() if "decision_function_shape" in key]
        scorer = clone(self.estimator).set_params(**dict.fromkeys(shapes, "ovr"))
        classes, scores = np.searchsorted(self.classes_, folds.y), list[Array]()
        columns = _numeric_columns(folds.X, len(classes))

        def judge(weights: Array) -> Fit:
            # Pooling the rounds averages away the luck of any one, which matters for forests.
            scores.append(folds.held_out(scorer, weights, self._scores))
            ranked = Ranked(np.sum(scores, axis=0).T, classes, folds.sample.counts, columns)
            with np.errstate(all="ignore"):
                return judge_by_ranks(ranked, self.labels == "noisy", self.eps)

        return judge

    def _scores(self, fitted: Any, X: Any) -> Array:
        """Score every class; one that the fit never saw is the least likely."""
        if hasattr(fitted, "predict_proba"):
            known = fitted.predict_proba(X)
        elif hasattr(fitted, "decision_function"):
            known = _per_class(fitted.decision_function(X))
        else:
            raise TypeError(
                f"{type(fitted).__name__} has neither predict_proba nor decision_function, and "
                "labels are judged by such scores"
            )
        scores = np.full((len(known), len(self.classes_)), known.min())
        scores[:, np.searchsorted(self.classes_, fitted.classes_)] = known
        return scores


def _per_class(scores: Array) -> Array:
    """Give the first of two classes a column of its own."""
    return np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores


def _numeric_columns(X: Any, nrows: int) -> Matrix:
    """Return the complete numeric columns of a table; other inputs have none."""
    if issparse(X):
        matrix = as_matrix(X).astype(float)
        return matrix[:, np.isfinite(matrix.sum(axis=0))]
    if np.asarray(X[:1], object).ndim != 2:
        return np.empty((nrows, 0))
    table = pd.DataFrame(np.asarray(X)).infer_objects().select_dtypes(["number", "bool"])
    values = table.to_numpy(float)
    return values[:, np.isfinite(values).all(axis=0)]
