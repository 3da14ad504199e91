"""Judge each row of a panel against the other rows of its levels."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow, blockwise
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.families import Family

# Under this share of a level's information, the other rows' sums are lost to rounding.
LEAST_SHARE = 1e-6
# Rows that are all zero predict this share of the fitted mean, since its logarithm is taken.
LEAST_RATIO = 1e-12
# A unit of fewer rows than this has no scale of its own, and any has this many of ordinary size.
LEAST_ROWS, PRIOR_ROWS = 5, 3
# A residual counts toward its unit's scale for at most this many deviations, so that a unit which
# is wrong throughout still stands out.
MOST_SIZE = 3.0
# A unit is noisy once it passes the rest by this many standard errors.
CHANCE_DEVIATIONS = 1.5


class LeftOut(NamedTuple):
    """What the other rows of its levels say of each row, with the slopes held.

    Attributes
    ----------
    mean : ndarray
        Their prediction.
    variance : ndarray
        Its variance over that of the row's noise: 1 / (T - 1) in a unit of T rows.
    odds : ndarray
        h / (1 - h), for the row's share h in its own fitted effects.
    """

    mean: Array
    variance: Array
    odds: Array

    @property
    def inflation(self) -> Array:
        """The variance of each row's noise over that of its plain residual."""
        return (1 + self.odds) ** 2 / (1 + self.variance)


def left_out(problem: Any, weights: Array, eta: Array) -> LeftOut:
    """Refit the effects without each row: exactly for one factor, and nearly so for several."""
    family, effects = problem.family, problem.effects
    scores, curvature = blockwise(family.score_and_curvature, problem.endog, eta, problem.size)
    totals = eta, np.zeros(len(eta)), np.zeros(len(eta))
    for codes, sizes in zip(effects.codes, effects.sizes, strict=True):
        # The rows of a pair have only each other to be judged by, whatever their weights.
        votes = np.where((sizes == 2)[codes], 1, weights) if (sizes == 2).any() else weights
        information = votes * curvature
        terms = information, votes * information, np.where(votes > 0, votes * scores, 0)
        add = partial(_add_factor, family.is_linear, [np.bincount(codes, term) for term in terms])
        totals = blockwise(add, codes, *totals, curvature, *terms)
    return LeftOut(family.mean(totals[0]), *totals[1:])


def _add_factor(
    is_linear: bool,
    sums: list[Array],
    codes: Array,
    eta: Array,
    variance: Array,
    odds: Array,
    curvature: PerRow,
    information: Array,
    spread: Array,
    score: Array,
) -> tuple[Array, Array, Array]:
    all_information, all_spread, all_scores = (each.take(codes) for each in sums)
    others = all_information - information
    inverse = 1 / np.where(others > LEAST_SHARE * all_information, others, np.inf)
    step = (all_scores - score) * inverse
    return (
        eta + (step if is_linear else np.log((1 + step).clip(LEAST_RATIO))),
        variance + (curvature * inverse) * ((all_spread - spread) * inverse),
        odds + information * inverse,
    )


def residuals(family: Family, endog: Array, size: PerRow, mean: Array, variance: Array) -> Array:
    """Return the signed root of the deviance that pooling a row with the others adds.

    It has the variance of the noise in a level of any size, and is finite if the others are zero.
    """
    if family.is_linear:
        return ((endog - mean) * np.sqrt(size / (1 + variance))).clip(-1e145, 1e145)
    pooled = mean + (endog - mean) * (variance / (1 + variance))
    theirs = family.deviance(mean, pooled, size / np.where(variance > 0, variance, np.inf))
    deviance = np.fmin(family.deviance(endog, pooled, size) + theirs, 1e290)
    return np.copysign(np.sqrt(deviance.clip(0)), endog - mean)


def unit_scales(codes: Array, sizes: Array, residuals: Array, typical: float) -> Array:
    """Tell how much noisier than most each row's unit is, by its other rows; at least one.

    `typical` is the median size of a residual.
    """
    scaled = np.fmin(np.abs(residuals) * (MAD_OF_NORMAL / (typical + 1e-300)), MOST_SIZE)
    scaled *= np.sqrt(np.pi / 2)  # A normal residual's mean size is then one.
    # What chance would add is taken off, so that even noise is left as it is.
    chance = CHANCE_DEVIATIONS * np.sqrt((np.pi / 2 - 1) * (sizes - 1))
    shares = (sizes >= LEAST_ROWS) / (sizes - 1 + PRIOR_ROWS + chance)
    others = (np.bincount(codes, scaled) + PRIOR_ROWS).take(codes) - scaled
    return np.maximum(others * shares.take(codes), 1)
