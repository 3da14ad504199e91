"""Learn which values of one variable are errors, when nothing is known of its shape.

Real columns have long tails, heaps and second modes, which a mixture readily takes for
contamination. So its rejection stands only for values that are very far out, or that would dominate
the variance. Values beyond a wide gap are errors whatever the mixture says.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, pick, quantile
from robustmodels.calibration.tails import (
    NEAREST,
    SIZES,
    Tails,
    histogram,
    inside_gaps,
    learn_tails,
)

# A gap is wide if the values beyond it are this many times as far out as those before it.
GAP_RATIO = 2.0
# A group dominates if its sum of squares is this many times that of the rest.
DOMINANCE = 2.0
# An honest tail fills this many deviations, of a column and of a distance. Rows that do not
# dominate are given twice the latter, which holds most subpopulations too.
COLUMN_REACH, REACH = 5.0, 7.0


class Margin(NamedTuple):
    """The tails of one variable about its centre; call it on values to weigh them."""

    tails: Tails
    centre: float = 0.0
    unit: float = 1.0

    def __call__(self, values: Array) -> Array:
        return self.tails((values - self.centre) / self.unit)

    def capped(self, most: float) -> "Margin":
        """Also reject the values above `most`, and none below the centre."""
        weights = np.minimum(self.tails.weights, _ramp(self.centre + self.unit * SIZES, most))
        weights[0] = weights[1, 0] = 1
        return self._replace(tails=self.tails._replace(weights=weights))


def column_margin(values: Array, counts: Array | None, eps: float) -> Margin:
    """Learn the tails of a column."""
    centre, unit, seen = _standardised(values, counts, 0.0)
    return Margin(_learn(seen, eps, COLUMN_REACH), centre, unit)


def distance_margin(scores: Array, counts: Array | None, eps: float) -> Margin:
    """Learn the upper tail of the normal scores of a distance."""
    centre, unit, seen = _standardised(scores, counts, 1.0)
    seen[0] = 0
    # Half of the rows are left, so the budget is twice the share of them.
    return Margin(_learn(seen, 2 * eps, REACH), centre, unit)


def _learn(counts: Array, eps: float, reach: float) -> Tails:
    """Reject what a lenient mixture claims if that dominates, and else what a strict one does."""
    tails = learn_tails(counts, eps, False, row_penalty=0.05)
    # The centre counts as a value, so that a side of nothing but errors has a gap.
    inside = inside_gaps(counts + (SIZES == 0), GAP_RATIO, NEAREST / GAP_RATIO)
    seen = counts * inside
    weights, squares = _widened(seen, tails.weights, reach), seen * SIZES**2
    if np.sum(squares * (1 - weights)) <= DOMINANCE * np.sum(squares * weights):
        weights = _widened(seen, weights, 2 * REACH)
        if np.any(seen * (1 - weights)):
            weights = np.maximum(weights, learn_tails(counts, eps, False, row_penalty=2).weights)
    return tails._replace(weights=np.minimum(weights, inside))


def _standardised(values: Array, counts: Array | None, least: float) -> tuple[float, float, Array]:
    """Return the median, a scale of at least `least`, and the histogram in those terms."""
    centre = quantile(values, 0.5, counts)
    # Rows that tie with the median say nothing of the spread.
    untied = values != centre
    offsets, counts = values[untied] - centre, pick(counts, untied)
    unit = max(quantile(np.abs(offsets), 0.6, counts) / ndtri(0.8), least) if untied.any() else 1.0
    return centre, unit, histogram(offsets / unit, 1.0 if counts is None else counts)


def _widened(counts: Array, weights: Array, deviations: float) -> Array:
    """Readmit the values within so many deviations of the kept ones, until no more come in."""
    while True:
        kept = counts * weights
        spread = np.sqrt((np.sum(kept * SIZES**2) + 1) / (kept.sum() + 1))
        weights = np.maximum(weights, _ramp(SIZES, deviations * spread))
        if not np.sum(counts * weights - kept) > 0.01:
            return weights


def _ramp(sizes: Array, cut: float) -> Array:
    """Return weights that fall from one to zero within a fifth of the cut, so that none jumps."""
    return (3 - 2.5 * sizes / cut).clip(0, 1)
