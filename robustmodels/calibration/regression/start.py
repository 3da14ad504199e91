"""Where a regression's calibration begins, and how small its scale may become."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from robustmodels.arrays import Array, mean_of, pick, quantile
from robustmodels.backends.design import Design
from robustmodels.families import Family
from robustmodels.families.family import MEDIAN_DEVIANCE

if TYPE_CHECKING:
    from robustmodels.models.regression import Regression

# Calibration starts from the near rows within this many standard deviations of the search.
START_RESIDUAL = 3.0
# Under a wide budget the median is taken again, over the rows within this many deviations. With
# few rows a coefficient it is not: their residuals are too small already.
WIDE_BUDGET, RETRIMS, RETRIM, ROWS_TO_RETRIM = 0.3, 3, 2.5, 15
# A quarter of the rows at one value can pull a scale towards zero.
TIED_SHARE = 0.25
# When no more rows than this are untied, they are the outliers of an exact fit.
UNTIED_OUTLIERS = 0.2
# Steps of reweighted least squares that bring an estimate near the median's.
MEDIAN_STEPS = 40
# A little over half, so that a level split evenly is left as it is.
MAJORITY = 0.53


def initial_family(problem: Regression, eta: Array, near: Array, eps: float = 0.0) -> Family:
    """Estimate the dispersion from the near rows, of which a share `eps` may be outliers."""
    mean = problem.family.mean(eta)

    def started(rows: Array) -> Family:
        return problem.family.started(problem.endog[rows], mean[rows], pick(problem.size, rows))

    family = started(near)
    # So many outliers inflate even a median, enough to let the nearest of them in.
    if eps >= WIDE_BUDGET and near.sum() >= ROWS_TO_RETRIM * problem.dimension:
        for _ in range(RETRIMS):
            inner = near & (np.abs(family.residuals(problem.endog, eta, problem.size)) < RETRIM)
            family = started(inner) if 2 * inner.sum() > near.sum() else family
    return family


def tied_rows(problem: Regression) -> Array | None:
    """Mark the rows at the most common response, if they are too many for a continuous family."""
    endog, family = problem.endog, problem.family
    if not family.has_scale:
        return None
    # A value that fills a quarter of the rows is one of these quantiles.
    ordered = np.sort(endog[:: max(len(endog) // 1000, 1)])
    candidates = ordered[(np.arange(1, 8) * len(ordered)) // 8]
    value = max(candidates, key=lambda value: np.count_nonzero(ordered == value))
    if family.expects_ties(value) or np.count_nonzero(ordered == value) < max(3, len(ordered) / 5):
        return None
    tied = endog == value
    return tied if mean_of(tied, problem.counts) > TIED_SHARE else None


def untied_scale(problem: Regression, eta: Array, tied: Array) -> float:
    """Return the scale to judge rows by when many tie, since ties say nothing about spread.

    If the other rows are few enough to be the contamination, it is zero; but the ones in a
    response of zeros and ones are never outliers.
    """
    share = mean_of(~tied, problem.counts)
    is_indicator = np.all((problem.endog == 0) | (problem.endog == 1))
    if share == 0 or (share <= UNTIED_OUTLIERS and not is_indicator):
        return 0.0
    deviance = problem.family.deviance(problem.endog, problem.family.mean(eta), problem.size)
    typical = quantile(deviance[~tied], 0.5, pick(problem.counts, ~tied))
    return typical if is_indicator else share * typical / MEDIAN_DEVIANCE


def first_weights(
    problem: Regression, family: Family, params: Array, eta: Array, far: Array
) -> tuple[Array, Array, Array]:
    """Keep the near rows that the search fits; return these weights, the parameters and eta.

    Losing a rare level costs a search almost nothing, so it may have dropped the level whole or
    fitted it to its outliers. Such a level is refitted to the median of its own rows.
    """

    def fits(eta: Array) -> Array:
        return np.abs(family.residuals(problem.endog, eta, problem.size)) < START_RESIDUAL

    kept = fits(eta) & ~far
    if kept.all() or not problem.is_free:
        return 1.0 * kept, params, eta
    design = problem.design_at(params)
    if (dropped := design.null_space(kept)).size:
        params = params + _median_step(problem, eta, dropped, ~kept)
        eta, before = problem.predictor(params), eta
        kept = np.where(np.abs(eta - before) > 1e-9 * np.abs(eta - before).max(), fits(eta), kept)
    if (outvoted := _outvoted(design, kept, kept | ~far)).size:
        refit = params + _median_step(problem, eta, outvoted, kept | ~far)
        moved = problem.predictor(refit)
        if np.sum(rekept := fits(moved) & (kept | ~far)) > kept.sum():
            return 1.0 * rekept, refit, moved
    return 1.0 * kept, params, eta


def _outvoted(design: Design, kept: Array, voters: Array) -> Array:
    """Find the directions in which most of the voters' information has been rejected."""
    root = design.root(1.0 * voters)
    lost, directions = np.linalg.eigh(design.gram(1.0 * (voters & ~kept), root))
    return root @ directions[:, lost > MAJORITY]


def _median_step(problem: Regression, eta: Array, directions: Array, rows: Array) -> Array:
    """Minimise these rows' absolute residuals, on the predictor's scale, along the directions."""
    effects = Design(problem.design.exog[rows] @ directions)
    gaps = (problem.family.observed_predictor(problem.endog, problem.size) - eta)[rows]
    weights = np.ones(len(gaps))
    for _ in range(MEDIAN_STEPS):
        root = effects.root(weights)
        shift = root @ (root.T @ ((weights * gaps) @ effects.exog))
        misses = np.abs(gaps - effects.exog @ shift)
        weights = 1 / np.maximum(misses, 1e-6 * np.median(misses) + 1e-150)
    return directions @ shift
