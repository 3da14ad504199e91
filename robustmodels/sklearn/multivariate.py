"""Stand-ins for ``MinCovDet`` and ``PCA``."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.covariance import EmpiricalCovariance
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from robustmodels.arrays import Array, counted
from robustmodels.backends.matrix import whiten
from robustmodels.data.lazy import refuse_dask
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.pca import PCA
from robustmodels.sklearn.base import RobustEstimator, Sample


class RobustCovariance(RobustEstimator, EmpiricalCovariance):
    """A mean and covariance that outliers cannot bend, with the methods of ``MinCovDet``.

    Parameters
    ----------
    eps : float
        The most contamination that the fit is built to withstand, from 0 to 0.5.
    tails : {"learned", "family"}
        As for `robustmodels.RobustModel`.
    random_state : int, RandomState or None
        Seeds the search.

    Attributes
    ----------
    location_, covariance_, precision_ : ndarray
    weights_ : ndarray of shape (n_samples,)
        The probability that each training row is clean; 0 for a row with no sample weight.
    inlier_mask_, support_ : ndarray of shape (n_samples,)
        Where that probability is at least one half.
    contamination_ : float
        The estimated share of outliers.
    dist_ : ndarray of shape (n_samples,)
        The training rows' squared Mahalanobis distances.
    """

    store_precision = True

    def __init__(self, *, eps: float = 0.2, tails: str = "learned", random_state: Any = 0) -> None:
        self.eps = eps
        self.tails = tails
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of `X`. `y` is ignored; whole sample weights count copies of a row."""
        X = _read_dense(self, X, ensure_min_samples=2)
        sample = self._read_sample(sample_weight, len(X))
        problem = _counted(Covariance, X, sample)
        fit = self._estimate(problem)
        self._report(fit, sample)
        # scikit-learn divides by the number of rows, and not by one less.
        rows = counted(fit.weights, sample.counts).sum()
        self.location_, self.covariance_ = fit.params[0], fit.params[1:] * max(rows - 1, 1) / rows
        self._root = whiten(self.covariance_, problem.columns.grain).root
        self.precision_ = self._root @ self._root.T
        self.support_, self.dist_ = self.inlier_mask_, self._distances(X)
        return self

    def mahalanobis(self, X: Any) -> Array:
        """Return each row's squared Mahalanobis distance."""
        check_is_fitted(self)
        return self._distances(_read_dense(self, X, reset=False))

    def _distances(self, X: Array) -> Array:
        whitened = (X - self.location_) @ self._root
        return np.vecdot(whitened, whitened)


class RobustPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, RobustEstimator):
    """Principal components that outliers cannot turn, with the attributes of ``PCA``.

    Parameters
    ----------
    n_components : int, float or None
        A number of components, or the share of the clean rows' variance that they must explain.
        None is one per column, but no more than a quarter of the rows.
    eps : float
        The most contamination that the fit is built to withstand, from 0 to 0.5.
    tails : {"learned", "family"}
        As for `robustmodels.RobustModel`.
    whiten : bool
        Whether `transform` gives the clean rows unit variance.
    random_state : int, RandomState or None
        Seeds the search.

    Attributes
    ----------
    components_, mean_, explained_variance_, explained_variance_ratio_, n_components_
        As in ``PCA``, for the clean rows.
    weights_ : ndarray of shape (n_samples,)
        The probability that each training row is clean; 0 for a row with no sample weight.
    inlier_mask_ : ndarray of shape (n_samples,)
        Where that probability is at least one half.
    contamination_ : float
        The estimated share of outliers.
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        eps: float = 0.2,
        tails: str = "learned",
        whiten: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.eps = eps
        self.tails = tails
        self.whiten = whiten
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to the rows of `X`. `y` is ignored; whole sample weights count copies of a row."""
        X = _read_dense(self, X, ensure_min_samples=2)
        sample = self._read_sample(sample_weight, len(X))
        asked, (nrows, ncols) = self.n_components, X[sample.rows].shape
        is_share = isinstance(asked, Real) and 0 < float(asked) < 1
        # With more components than this, a subspace could pass through the outliers.
        count: Any = min(ncols, max(nrows // 4, 1)) if asked is None or is_share else asked
        fit: Any = self._estimate(_counted(PCA, X, sample, count))
        self._report(fit, sample)

        params, variances = fit.params, fit.shape.variances
        shares = variances / (variances.sum() or 1.0)
        if is_share:
            count = min(nrows, ncols, 1 + int(np.sum(shares.cumsum() <= asked)))
        if count >= len(params):  # The share needs more components than judged the rows.
            params = _counted(PCA, X, sample, count).describe(fit.weights).params
        self.mean_, self.components_ = params[0], params[1 : 1 + count]
        self.explained_variance_, self.explained_variance_ratio_ = variances[:count], shares[:count]
        self.n_components_ = self._n_features_out = count
        return self

    def transform(self, X: Any) -> Array:
        """Return the coordinates of rows on the components."""
        check_is_fitted(self)
        X = _read_dense(self, X, reset=False)
        return (X - self.mean_) @ self.components_.T / self._units

    def inverse_transform(self, X: Any) -> Array:
        """Return the points of the subspace that have these coordinates."""
        check_is_fitted(self)
        return (check_array(X) * self._units) @ self.components_ + self.mean_

    @property
    def _units(self) -> Array:
        variances = self.explained_variance_
        return np.sqrt(np.where(self.whiten & (variances > 0), variances, 1))


def _read_dense(estimator: RobustEstimator, X: Any, **checks: Any) -> Array:
    """Check the rows, which must not be sparse."""
    if issparse(X):
        raise TypeError(
            f"{type(estimator).__name__} does not take sparse input: it judges each row by its "
            "distance from a centre, which suits measurements and not columns that are mostly "
            "zero. Give it the numeric columns alone, or pass X.toarray()."
        )
    refuse_dask(X, "X")
    return validate_data(estimator, X, dtype=np.float64, **checks)


def _counted(model: type, X: Array, sample: Sample, *args: Any) -> Any:
    """Declare a model of the rows in use. Its own `counts` argument takes only whole numbers."""
    whole = None if sample.counts is None else np.ceil(sample.counts)
    problem = model(X[sample.rows], *args, counts=whole)
    problem.counts = sample.counts
    return problem
