"""What each stage hands to the next: the search's bulk, and the finished fit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from robustmodels.arrays import Array, PerRow, mean_of, quantile
from robustmodels.core.driver import Run, Status, Step
from robustmodels.core.equations import Influence

# Maps a problem to each row's squared robust distance, in units of the cut-off for high leverage.
RobustDistance = Callable[[Any], Array]


@dataclass(frozen=True)
class Bulk:
    """The search's answer: a fit to the main body of the data.

    Attributes
    ----------
    run : Run
        The winning start's run, on the low-leverage rows of the subsample that was searched.
    sample : problem
        That subsample, with its rows of high leverage.
    eps : float
        The budget that the search spent.
    objectives : tuple of float
        The objective of every start, when the winner was chosen.
    """

    run: Run
    sample: Any
    eps: float
    robust_distance: RobustDistance
    objectives: tuple[float, ...]

    def high_leverage(self, problem: Any) -> Array:
        """Mark the rows of `problem` that the search leaves out for their robust distance."""
        return beyond_cutoff(self.robust_distance(problem), self.eps, problem.counts)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """An estimate, with its weights and how it was reached.

    Attributes
    ----------
    weights : ndarray
        Calibrated: the probability that each row is clean. Otherwise the rule's, of mean one.
    sampling : ndarray or float
        The sampling weights, of mean one, by which `params` were fitted as well.
    contamination : float
        The estimated share of contaminated rows; NaN when uncalibrated.
    rejected_share : float
        The share to set against the budget: the rows of weight zero or, since no label is ever
        flipped beyond doubt, the expected share of flips.
    high_leverage : ndarray or None
        Which rows are outlying in their covariates.
    calibration : object or None
        What the calibration learned, which weighs any row, fitted or new.
    state : object or None
        The calibration's last iterate, held only until the standard errors are found.
    inestimable : ndarray
        Marks the parameters that the kept rows do not determine.
    notes : tuple of str
        What a reader of the summary should know.
    warnings : tuple of Warning
        Raised as warnings, and printed under the summary.
    """

    params: Any
    weights: Array
    status: Status
    history: list[Step]
    sampling: PerRow = 1.0
    calibrated: bool = False
    contamination: float = np.nan
    rejected_share: float = 0.0
    high_leverage: Array | None = None
    bulk: Bulk | None = None
    calibration: Any = None
    state: Any = None
    inestimable: Array = field(default_factory=lambda: np.zeros(0, bool))
    notes: tuple[str, ...] = ()
    warnings: tuple[Warning, ...] = ()

    @property
    def kept(self) -> Array:
        """Mark the rows that are not listed as down-weighted."""
        return self.weights >= (0.5 if self.calibrated else 0.1)

    def as_calibrated(self) -> Self:
        """Count the ordinary fit as a calibrated one that found no contamination."""
        return self if self.calibrated else replace(self, calibrated=True, contamination=0.0)

    def exceeds(self, eps: float) -> bool:
        """Tell whether more rows are rejected than `eps` allows, by more than rounding."""
        return self.rejected_share > eps + 1e-9


@dataclass(frozen=True, kw_only=True)
class InferredFit(Fit):
    """A calibrated or classical fit of coefficients, with all that inference needs.

    Attributes
    ----------
    eta : ndarray
        Each row's linear predictor.
    root : ndarray
        F, where FFᵀ is the default covariance of `params`, of the kind named by `cov_type`.
    between_models : ndarray
        A root of the part of it that averaging over models adds, which `influence` leaves out.
    df_resid : float
        The weights' sum less the number of coefficients.
    leverage : ndarray
        Each row's leverage in the weighted fit. A rejected row's can exceed one.
    dispersion : float
        The weighted Pearson statistic over `df_resid`.
    is_exact : bool
        Whether the kept rows fit to within rounding, so that the dispersion is really zero.
    design : ndarray or None
        That of the estimating equations, which can be dear to rebuild.
    """

    eta: Array
    root: Array
    between_models: Array
    cov_type: str
    influence: Influence
    df_resid: float
    leverage: Array
    dispersion: float = 1.0
    is_exact: bool = False
    design: Array | None = None


def beyond_cutoff(scores: Array, eps: float, counts: Array | None) -> Array:
    """Mark the scores above 1, but no more than a share `eps` of the rows."""
    beyond = scores > 1
    if mean_of(beyond, counts) > eps:
        # Identical rows that straddle the cut go together, if they leave a majority.
        tied = scores >= (cut := quantile(scores, 1 - eps, counts))
        heaped = np.count_nonzero(scores == cut) > 1 and mean_of(tied, counts) < 0.5
        return tied if heaped else scores > cut
    return beyond
