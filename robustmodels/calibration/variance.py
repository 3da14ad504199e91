"""Learn how the size of honest residuals varies with the covariates and the fitted value.

The logarithm of the scale is a sum of terms, chosen one at a time. Rejected rows take part, or a
noisy group would never get back in; so sizes are capped, and a term must show in both signs.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, Matrix, PerRow, map_columns
from robustmodels.backends.storage import column_blocks, column_of

# A size counts for at most this many times this quantile of the sizes.
CAP, CAP_QUANTILE = 1.5, 0.7
# A term needs a squared t of this plus the logarithm of the number of candidates, and this t
# among the residuals of each sign, since outliers that bunch in one place have one sign.
LEAST_SQUARED_T, LEAST_T_OF_A_SIGN = 6, 1.7
# A term that chance has made would let near outliers in, so the strict test asks this instead.
STRICT_SQUARED_T = 15
# It needs this over the number of rows besides: a few rows of both signs make a term by chance.
SMALL_SAMPLE = 200
# A term must rest on this many rows, or two rows that disagree would pass for a noisy level.
LEAST_SUPPORT = 8
MOST_TERMS, MOST_STEPS = 6, 20
# A row's scale lies between these multiples of the median.
LEAST_SCALE, MOST_SCALE = 0.25, 1e4


class VarianceFunction(NamedTuple):
    """The scale of a residual, as a function of its row.

    Attributes
    ----------
    terms : ndarray
        Positions among the p covariates, then p for the predictor, p + 1 for its distance from
        the middle, and p + 2 for the prior weight.
    knots : ndarray of shape (4, terms)
        Each term is asinh((x - centre) / spread), with x held between a low and a high end. For
        a skewed column that acts as a logarithm, and the scale as a power.
    """

    terms: Array = np.empty(0, int)
    knots: Array = np.empty((4, 0))
    slopes: Array = np.empty(0)
    level: float = 0.0

    def scales(self, covariates: Array, predictor: Array, size: PerRow) -> PerRow:
        """Return each row's scale, relative to the median."""
        if not len(self.terms):
            return 1.0
        ncols, others = covariates.shape[1], _others(predictor, size)
        columns = [column_of(covariates, j) if j < ncols else others[j - ncols] for j in self.terms]
        low, centre, spread, high = self.knots[..., None]
        free, folded = np.arcsinh((np.array(columns) - centre) / spread), self.terms == ncols + 1
        held = free.clip(np.arcsinh((low - centre) / spread), np.arcsinh((high - centre) / spread))
        # The largest units are the noisiest, so a rising scale goes on rising beyond the ends.
        logs = np.maximum(*(self.slopes.dot(_folded(each, folded)) for each in (held, free)))
        logs -= self.level
        return np.exp(logs.clip(np.log(LEAST_SCALE), np.log(MOST_SCALE)))

    def causes(self, ncols: int, names: list[str]) -> list[str]:
        """Name what the scale varies with, given the `names` of the covariates if they have any."""
        others = ["the fitted value"] * (2 if names else ncols + 2)
        every = [*names, *others, "the prior weight"]
        return list(dict.fromkeys(every[term] for term in self.terms))


class Columns(NamedTuple):
    """Candidate terms, one per row, centred and of unit length; see `VarianceFunction`."""

    terms: Array
    knots: Array
    features: Array
    means: Array
    lengths: Array


def covariate_terms(covariates: Matrix) -> Columns:
    """Gather the candidate terms among the columns of a design."""
    parts = []
    for first, block in column_blocks(covariates):
        parts += map_columns(partial(_terms_of, block, first), *block.shape)
    if len(parts) == 1:
        return parts[0]
    terms, knots, features, means, lengths = zip(*parts, strict=True)
    return Columns(
        np.hstack(terms), np.hstack(knots), np.vstack(features), *map(np.hstack, (means, lengths))
    )


def _terms_of(block: Array, first: int, columns: slice) -> Columns:
    return _candidate_terms(np.ascontiguousarray(block.T[columns]), first + columns.start)


def _candidate_terms(columns: Array, first: int, folded: int = -1) -> Columns:
    """Transform columns, given one per row and numbered from `first`; drop the useless ones."""
    shares = np.array([0.01, 0.25, 0.5, 0.75, 0.99]) * columns.shape[1]
    low, lower, centre, upper, high = np.sort(columns)[:, shares.astype(int)].T
    # Most values may tie, as in a dummy, or along the flat base of a peak.
    spread = np.maximum(upper - lower, (high - low) / 30) + 1e-300
    knots, terms = np.array([low, centre, spread, high]), first + np.arange(len(columns))
    features = (columns.clip(low[:, None], high[:, None]) - centre[:, None]) / spread[:, None]
    features = _folded(np.arcsinh(features), terms == folded)
    means = features.mean(axis=1)
    features -= means[:, None]
    squares = features * features
    sums = squares.sum(axis=1)
    usable = sums**2 > LEAST_SUPPORT * np.vecdot(squares, squares)
    lengths = np.sqrt(sums[usable])
    features = features[usable] / lengths[:, None]
    return Columns(terms[usable], knots[:, usable], features, means[usable], lengths)


def fit_variance(
    residuals: Array, covariates: Columns, ncols: int, predictor: Array, size: PerRow, strict: bool
) -> VarianceFunction:
    """Choose among the terms of `ncols` covariates, the predictor and the prior weights."""
    others = _candidate_terms(np.array(_others(predictor, size)), ncols, ncols + 1)
    terms, means, lengths = (np.append(covariates[k], others[k]) for k in (0, 3, 4))
    features, sizes = [*covariates.features, *others.features], np.abs(residuals)
    least = STRICT_SQUARED_T if strict else LEAST_SQUARED_T
    least += np.log(len(features) + 1e-9) + SMALL_SAMPLE / len(sizes)

    def products(values: Array) -> Array:
        return np.append(covariates.features @ values, others.features @ values)

    # An orthonormal basis of the chosen features, and every feature's coordinates in it.
    basis, loadings = np.empty((0, len(sizes))), np.empty((len(features), 0))
    chosen, slopes, excess = list[int](), np.empty(0), _excess(sizes)
    while len(chosen) < MOST_TERMS:
        spreads = (1 - np.vecdot(loadings, loadings)).clip(0) * excess.dot(excess) / len(sizes)
        t = (products(excess) - loadings @ (basis @ excess)) / np.sqrt(spreads + 1e-6)
        for best in np.argsort(-(t**2))[: np.sum(t**2 > least)]:
            unexplained = features[best] - loadings[best] @ basis
            if _shows_in_both_signs(unexplained * np.sign(t[best]), excess, residuals):
                break
        else:
            break
        chosen.append(int(best))
        basis = np.vstack([basis, unexplained / np.linalg.norm(unexplained)])
        loadings = np.column_stack([loadings, products(basis[-1])])
        used, slopes = np.array([features[j] for j in chosen]), np.append(slopes, 0)
        regression = np.linalg.inv(used @ used.T)
        # The cap shortens each scoring step, so a group five times as noisy takes several.
        for _ in range(MOST_STEPS):
            slopes = slopes + (step := regression @ (used @ excess))
            excess = _excess(sizes / np.exp(slopes @ used))
            if step @ step < 0.02:
                break
    if not chosen:
        return VarianceFunction()
    level = np.median(slopes @ used) + slopes @ (means / lengths)[chosen]
    knots = np.hstack([covariates.knots, others.knots])[:, chosen]
    return VarianceFunction(terms[chosen], knots, slopes / lengths[chosen], level)


def _others(predictor: Array, size: PerRow) -> list[Array]:
    return [predictor, predictor, size] if isinstance(size, np.ndarray) else [predictor, predictor]


def _folded(features: Array, folded: Array) -> Array:
    return np.abs(features, out=features, where=folded[:, None]) if folded.any() else features


def _excess(sizes: Array) -> Array:
    """Return each capped size over their mean, less one: the score of a log scale."""
    rank = int(CAP_QUANTILE * len(sizes))
    capped = np.fmin(sizes, CAP * np.partition(sizes, rank)[rank])
    return capped * (len(sizes) / (capped.sum() + 1e-300)) - 1


def _shows_in_both_signs(feature: Array, excess: Array, residuals: Array) -> bool:
    """Tell whether the sizes rise with a feature among the residuals of each sign."""
    signs = 1.0 * np.array([residuals > 0, residuals < 0])
    rows, sums = signs.sum(axis=1) + 1e-9, signs @ feature
    spreads = (signs @ feature**2 - sums**2 / rows).clip(0) * excess.dot(excess) / len(excess)
    slopes = signs @ (feature * excess) - sums * (signs @ excess) / rows
    return bool(np.all(slopes > LEAST_T_OF_A_SIGN * np.sqrt(spreads + 1e-6)))
