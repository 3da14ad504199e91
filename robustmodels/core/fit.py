"""What each stage hands to the next: the search's bulk, and the finished fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from robustmodels.arrays import Array, mean_of, quantile
from robustmodels.core.driver import Run, Status, Step

# Maps a problem to one score per row, above 1 where the row lies far outside the others.
Remoteness = Callable[[Any], Array]


@dataclass(frozen=True)
class Bulk:
    """The search's answer: a fit to the main body of the data.

    Attributes
    ----------
    run : Run
        The winning start's run, on the near rows of the subsample that was searched.
    eps : float
        The budget that the search spent.
    objectives : tuple of float
        The objective of every start, when the winner was chosen.
    """

    run: Run
    eps: float
    remoteness: Remoteness
    objectives: tuple[float, ...]

    def far(self, problem: Any) -> Array:
        """Mark the rows of `problem` that are too remote to have a vote."""
        return far_rows(self.remoteness(problem), self.eps, problem.counts)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A finished estimate. A calibration adds what its results need in a subclass.

    Attributes
    ----------
    weights : ndarray
        Calibrated: the chance that each row is clean. Otherwise the rule's, of mean one.
    contamination : float
        The estimated share of contaminated rows; NaN when uncalibrated.
    rejected_share : float
        The share to set against the budget: the rows of weight zero or, since no label is ever
        flipped beyond doubt, the expected share of flips.
    far : ndarray or None
        Which rows are remote in their covariates.
    notes : tuple of str
        What a reader of the summary should know.
    complaints : tuple of Warning
        Raised as warnings, and printed under the summary.
    """

    params: Any
    weights: Array
    status: Status
    history: list[Step]
    calibrated: bool = False
    contamination: float = np.nan
    rejected_share: float = 0.0
    far: Array | None = None
    bulk: Bulk | None = None
    notes: tuple[str, ...] = ()
    complaints: tuple[Warning, ...] = ()

    @property
    def kept(self) -> Array:
        """Mark the rows that are not listed as down-weighted."""
        return self.weights >= (0.5 if self.calibrated else 0.1)

    def exceeds(self, eps: float) -> bool:
        """Tell whether more rows are rejected than `eps` allows, by more than rounding."""
        return self.rejected_share > eps + 1e-9


def far_rows(scores: Array, eps: float, counts: Array | None) -> Array:
    """Mark the scores above 1, but no more than a share `eps` of the rows."""
    far = scores > 1
    if mean_of(far, counts) > eps:
        # Identical rows that straddle the cut go together, if they leave a majority.
        tied = scores >= (cut := quantile(scores, 1 - eps, counts))
        heaped = np.count_nonzero(scores == cut) > 1 and mean_of(tied, counts) < 0.5
        return tied if heaped else scores > cut
    return far
