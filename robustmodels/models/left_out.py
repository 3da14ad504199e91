"""Judge each row of a panel against the other rows of its levels."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow, blockwise
from robustmodels.backends.effects import level_sums
from robustmodels.core.equations import SOLE_SUPPORT
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.families import Family
from robustmodels.models.centred import REMOTE

# Rows that are all zero predict this share of the fitted mean, since its logarithm is taken.
LEAST_RATIO = 1e-12
# A unit of fewer rows than this has no scale of its own, and any has this many of ordinary size.
LEAST_ROWS, PRIOR_ROWS = 5, 3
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
    inflation : ndarray
        The variance of the row's noise over that of its plain residual.
    """

    mean: Array
    variance: Array
    odds: Array
    inflation: Array


def left_out(problem: Any, weights: Array, eta: Array) -> LeftOut:
    """Refit the effects without each row: exactly for one factor, and nearly so for several."""
    family, effects, factors = problem.family, problem.effects, []
    own = weights, *blockwise(family.score_and_curvature, problem.endog, eta, problem.size)
    for codes, sizes in zip(effects.codes, effects.sizes, strict=True):
        terms = partial(_terms, sizes == 2)
        factors.append((terms, level_sums(terms, codes, sizes, codes, *own)))

    def block(eta: Array, weights: Array, scores: Array, curvature: PerRow, *levels: Array) -> Any:
        variance, odds = np.zeros((2, len(eta)))
        for codes, (terms, sums) in zip(levels, factors, strict=True):
            information, spread, score = terms(codes, weights, scores, curvature)
            all_information, all_spread, all_scores = sums.take(codes, axis=1)
            others = all_information - information
            inverse = 1 / np.where(others > SOLE_SUPPORT * all_information, others, np.inf)
            step = (all_scores - score) * inverse
            eta = eta + (step if family.is_linear else np.log((1 + step).clip(LEAST_RATIO)))
            variance += (curvature * inverse) * ((all_spread - spread) * inverse)
            odds += information * inverse
        return family.mean(eta), variance, odds, (1 + odds) ** 2 / (1 + variance)

    return LeftOut(*blockwise(block, eta, *own, *effects.codes))


def _terms(
    is_pair: Array, codes: Array, weights: Array, scores: Array, curvature: PerRow
) -> tuple[Array, Array, Array]:
    """Return what each row adds to its level's information, score's variance and score."""
    # The rows of a pair have only each other to be judged by, whatever their weights.
    votes = np.where(is_pair.take(codes), 1, weights) if is_pair.any() else weights
    information = votes * curvature
    return information, votes * information, np.where(votes > 0, votes * scores, 0)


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

    def capped(residuals: Array) -> Array:
        # So that a unit which is wrong throughout still stands out. Normal ones average one.
        deviations = np.abs(residuals) * (MAD_OF_NORMAL / (typical + 1e-300))
        return np.fmin(deviations, REMOTE) * np.sqrt(np.pi / 2)

    def scale(codes: Array, own: Array) -> Array:
        return np.maximum((totals.take(codes) - own) * shares.take(codes), 1)

    scaled = blockwise(capped, residuals)
    totals = np.bincount(codes, scaled) + PRIOR_ROWS
    # What chance would add is taken off, so that even noise is left as it is.
    chance = CHANCE_DEVIATIONS * np.sqrt((np.pi / 2 - 1) * (sizes - 1))
    shares = (sizes >= LEAST_ROWS) / (sizes - 1 + PRIOR_ROWS + chance)
    return blockwise(scale, codes, scaled)
