"""Huber's M-estimator and outlier correction, which both clip the length of each residual."""

from numbers import Real
from typing import Any

import numpy as np

from robustmodels.arrays import Array, counted, quantile
from robustmodels.baselines.residuals import clipped
from robustmodels.baselines.results import (
    BaselineResults,
    NotDefinedError,
    independent_rows,
    report,
)
from robustmodels.weighting.rule import DEFAULT_EPS, check_eps


def huber(model: Any, threshold: float = 1.345) -> BaselineResults:
    """Fit Huber's M-estimator, with its scale estimated jointly (his Proposal 2).

    A generalised linear model clips its Pearson residuals and subtracts their expectation, as in
    Cantoni and Ronchetti (2001). `Location` and `PCA` clip the length of the residual vector, and
    `Covariance` the Mahalanobis distance.

    Parameters
    ----------
    model : statsmodels model or problem
        As for `RobustModel`, if it has residuals: not ``MNLogit``, ``NegativeBinomial``, `Convex`
        or a `Likelihood` or `Problem` of your own.
    threshold : float
        Where a residual is clipped, in standard deviations. A vector is clipped at the length
        that the same share of normal rows exceeds. At the default, a linear fit to normal data
        is 95% efficient.

    Returns
    -------
    BaselineResults
        A weight is the share of the row's residual that is left after clipping.
    """
    _require_positive("threshold", threshold)
    problem = independent_rows(model)
    return report("huber", problem, clipped(problem, threshold, _joint_scale).fit())


def outlier_correction(
    model: Any, lam: float | None = None, *, eps: float = DEFAULT_EPS
) -> BaselineResults:
    """Minimise Σ‖rᵢ - oᵢ‖² + lam·Σ‖oᵢ‖ over the model and a correction oᵢ to each residual rᵢ.

    The best correction is r·max(0, 1 - lam / (2‖r‖)), which leaves Huber's loss with the fixed
    threshold lam / 2. That is minimised from the classical fit (Giannakis, Mateos et al., 2011).

    Parameters
    ----------
    model : statsmodels model or problem
        A least-squares problem: a Gaussian regression of any kind, `Location` or `PCA`.
    lam : float, optional
        The price of a correction, in the data's units.
    eps : float
        Without `lam`, the price is the one at which this share of the rows is corrected.

    Returns
    -------
    BaselineResults
        A weight is the share of the row's residual that is left after its correction.
    """
    check_eps(eps, most=0.5)
    if lam is not None:
        _require_positive("lam", lam)

    def scale(squares: Array, counts: Array | None, limit: float, _: float, last: float) -> float:
        wanted = (quantile(squares, 1 - eps, counts) if lam is None else (lam / 2) ** 2) / limit
        # Going only half way keeps the cut-off and the fit from chasing each other in a cycle.
        return np.sqrt(wanted) * np.sqrt(last or wanted)

    problem = independent_rows(model)
    # The scale carries the price, so any threshold would do.
    residuals = clipped(problem, 1.0, scale)
    if not residuals.is_least_squares:
        raise NotDefinedError(
            "outlier_correction is defined for least squares alone: Gaussian regressions, "
            "Location and PCA. Use huber, which extends it to this model."
        )
    return report("outlier_correction", problem, residuals.fit())


def _joint_scale(
    squares: Array, counts: Array | None, limit: float, expected: float, _: float
) -> float:
    """Solve Σ min(squares / scale, limit) = expected.

    Times the scale, the equation is concave and piecewise linear, so Newton's method from above
    ends exactly.
    """
    mass = counted(np.ones_like(squares), counts)
    scale, previous = mass @ squares / expected, np.inf
    while 0 < scale < previous:
        inside = squares <= limit * scale
        rest = expected - limit * mass[~inside].sum()
        scale, previous = mass[inside] @ squares[inside] / rest, scale
    return scale


def _require_positive(name: str, value: float) -> None:
    if not isinstance(value, Real) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a positive, finite number; got {value!r}")
