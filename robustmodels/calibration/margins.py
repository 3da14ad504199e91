"""Learn which values of one variable are errors, when nothing is known of its shape.

Real columns have long tails, heaps and second modes, which a mixture readily takes for
contamination. So its rejection stands only for values that are very far out, or that would dominate
the variance. Values beyond a wide gap are errors whatever the mixture says. Each of these tests is
passed by degrees, so that nearly equal samples get nearly equal weights.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, pick, quantile
from robustmodels.calibration.tails import (
    NEAREST,
    SIZES,
    Tails,
    fit_candidates,
    histogram,
)

# A gap begins to count, and counts in full, where the values beyond it are this many times as far
# out as those before it.
GAP_RATIOS = 1.8, 2.2
# A group dominates if its sum of squares is about this many times that of the rest.
DOMINANCE = 2.0
# What a mixture pays, in log-likelihood, for each row that it claims. The lenient one's claims are
# tested again, and the strict one's are rows that stand well apart.
LENIENT, STRICT = 0.05, 2.0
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
    return _learn(values, counts, eps, COLUMN_REACH, 0.0)


def distance_margin(scores: Array, counts: Array | None, eps: float) -> Margin:
    """Learn the tails of a distance's normal scores, whose scale ties must not shrink."""
    return _learn(scores, counts, eps, REACH, 1.0)


def _learn(values: Array, counts: Array | None, eps: float, reach: float, least: float) -> Margin:
    """Reject what a lenient mixture claims if that dominates, and else what a strict one does."""
    centre = quantile(values, 0.5, counts)
    # Rows that tie with the median say nothing of the spread.
    untied = values != centre
    offsets, counts = values[untied] - centre, pick(counts, untied)
    unit = max(quantile(np.abs(offsets), 0.6, counts) / ndtri(0.8), least) if untied.any() else 1.0
    scores = offsets / unit
    inside = np.array([_before_gaps(-scores), _before_gaps(scores)])
    seen = histogram(scores, 1.0 if counts is None else counts) * inside

    # A second look, without the rows that the first claims, would take the honest tail for a group.
    models = fit_candidates(seen, eps * seen.sum())
    lenient, strict = models.averaged(LENIENT), models.averaged(STRICT)
    near = _widened(seen, lenient.weights, reach)
    far = np.maximum(_widened(seen, near, 2 * REACH), strict.weights)
    lost, kept = (np.vecdot(seen * part, SIZES**2) for part in (1 - near, near))
    # A group on one side says nothing against the tail on the other.
    dominance = np.minimum(lost.sum() / (kept.sum() + 1), lost / (kept + 1))
    weights = near + _ramp(dominance, DOMINANCE)[:, None] * (far - near)
    return Margin(lenient._replace(weights=np.minimum(weights, inside)), centre, unit)


def _before_gaps(scores: Array) -> Array:
    """Weigh the nodes of the upper side by the widest gap between them and the centre."""
    # The sizes start inside the core, so that a side of nothing but errors has a gap.
    least = NEAREST / GAP_RATIOS[0]
    sizes = np.sort(np.append(least, scores[scores > least])).clip(max=SIZES[-1])
    passed = np.interp(sizes[1:] / sizes[:-1], GAP_RATIOS, (1, 0))
    middles = np.sqrt(sizes[1:] * sizes[:-1])
    return np.minimum.accumulate(np.append(1, passed))[np.searchsorted(middles, SIZES)]


def _widened(counts: Array, weights: Array, deviations: float) -> Array:
    """Readmit the values within so many deviations of the kept ones, until no more come in."""
    while True:
        kept = counts * weights
        # The spread is held to the unit of all the values, which allows for a large second mode.
        spread = max(np.sqrt((np.sum(kept * SIZES**2) + 1) / (kept.sum() + 1)), 1)
        weights = np.maximum(weights, _ramp(SIZES, deviations * spread))
        if not np.sum(counts * weights - kept) > 0.01:
            return weights


def _ramp(sizes: Array, cut: float) -> Array:
    """Return weights that fall from one to zero within a fifth of the cut, so that none jumps."""
    return (3 - 2.5 * sizes / cut).clip(0, 1)
