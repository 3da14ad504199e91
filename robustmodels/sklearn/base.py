"""What the estimators share: sample weights, the fit itself, and the attributes it leaves."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state

from robustmodels.arrays import Array, Matrix
from robustmodels.backends.storage import joined
from robustmodels.calibration.alternation import Assumptions
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem
from robustmodels.data import MatrixEncoder, RegressionData
from robustmodels.data.rows import all_rows
from robustmodels.fitting.settings import Settings, read_assumptions
from robustmodels.weighting import Entropy
from robustmodels.weighting.rule import check_eps


@dataclass(frozen=True)
class Sample:
    """The rows that have some weight.

    Attributes
    ----------
    rows : ndarray or slice
        Their positions in the input.
    weights : ndarray or None
        Their sample weights, as given.
    counts : ndarray or None
        How many observations each stands for. Whole weights count copies; any others say only
        how the rows compare, so they are scaled to mean one.
    unit : float
        The sample weight that stands for one observation.
    """

    supplied: int
    rows: Array | slice
    weights: Array | None
    counts: Array | None
    unit: float = 1.0

    @classmethod
    def read(cls, sample_weight: Any, nrows: int) -> "Sample":
        """Check a ``sample_weight`` argument."""
        if sample_weight is None:
            return cls(nrows, slice(None), None, None)
        weights = check_array(
            np.full(nrows, sample_weight) if np.isscalar(sample_weight) else sample_weight,
            ensure_2d=False,
            dtype=np.float64,
            ensure_non_negative=True,
            input_name="sample_weight",
        )
        if weights.shape != (nrows,):
            raise ValueError(f"sample_weight must have shape ({nrows},); got {weights.shape}")
        if not weights.any():
            raise ValueError("every sample_weight is zero, so no rows are left")
        rows = slice(None) if weights.all() else np.flatnonzero(weights)
        weights = weights[rows]
        unit = 1.0 if np.all(weights == weights.round()) else weights.mean()
        counts = None if np.allclose(weights / unit, 1) else weights / unit
        return cls(nrows, rows, weights, counts, unit)


class RobustEstimator(BaseEstimator):
    """An estimator with a budget `eps`, which reports a weight for each training row."""

    eps: float
    tails: str
    random_state: Any

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _assumptions(self) -> Assumptions:
        return read_assumptions(tails=self.tails)

    def _estimate(self, problem: BaseProblem) -> Fit:
        rule = Entropy(float(self.eps))
        return Settings(rule, self._assumptions(), seed=self._seed(), progress=False).estimate(
            problem
        )

    def _read_sample(self, sample_weight: Any, nrows: int) -> Sample:
        check_eps(self.eps, most=0.5)
        self._assumptions()
        return Sample.read(sample_weight, nrows)

    def _report(self, fit: Fit, sample: Sample) -> None:
        self.weights_ = np.zeros(sample.supplied)
        self.weights_[sample.rows] = fit.weights
        self.inlier_mask_ = self.weights_ >= 0.5
        self.contamination_ = fit.contamination
        for warning in fit.warnings:
            warnings.warn(warning, stacklevel=3)

    def _names(self) -> list[str]:
        unnamed = [f"x{column}" for column in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", unnamed))


def regression_data(
    X: Matrix, y: Array, names: list[str], intercept: bool, family: Any, **more: Any
) -> RegressionData:
    """Describe arrays that are already checked; an intercept becomes the first column."""
    if intercept:
        X, names = joined(np.ones((len(y), 1)), X), ["intercept", *names]
    labels = all_rows(None, len(y), names)
    return RegressionData(X, y, family, "GLM", "y", labels, MatrixEncoder.of(labels), **more)
