"""Test whether the rejected rows gather in one level or one range of a covariate.

If rows are rejected at random, the number that fall in any fixed set is hypergeometric. Each
covariate offers its likeliest set, and Bonferroni's bound pays for all that were tried.
"""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import xlogy
from scipy.stats import hypergeom

from robustmodels.arrays import Array
from robustmodels.core.fit import Fit

# The probability of a false alarm, over all the covariates together.
LEVEL = 0.01
# Outliers are somewhat easier to see in some places, which large data would prove. So a bunch must
# also have this many times the rate of the other rows.
LEAST_RATIO = 3
LEAST_ROWS = 3
# A number with more values than this is cut at as many quantiles.
BINS = 16
# Sampling by outcome leaves the test valid, and these rows give it ample power.
MOST_REJECTED, MOST_KEPT = 1000, 4000
# A formula's way to declare that a column of numbers names levels, as in C(site) or C(Q("a b")).
FACTOR = re.compile(r"""\b(?:C|factor)\((?:Q\(["'])?([^,()"']+)["']?[,)]""")


class Bunch(NamedTuple):
    """The rows whose `name` lies from `low` to `high`, or is the one level that both are."""

    p_value: float
    name: Any
    low: Any
    high: Any


def regression_bunches(problem: Any, kept: Array, near: Array, mean: Array) -> list[str]:
    """Test a regression's `near` rows, by its formula's variables or else by its columns."""
    data, is_binary = problem.data, problem.family.is_binary
    if np.count_nonzero(near & ~kept) < LEAST_ROWS:
        return []
    if is_binary:
        # A wrong label is seen only where the model is sure, which is one range of each number.
        certainty = np.abs(mean - 0.5)
        near = near & (certainty >= certainty[near & ~kept].min())
    if data.covariates is None:
        columns = dict(zip(data.labels.columns, data.exog.T, strict=True))
    else:
        factors = FACTOR.findall(" ".join(data.terms))
        columns = {
            name: column.astype("category").array if name in factors else column.array
            for name, column in data.covariates.items()
        }
    return _bunches(columns, kept, near, ranges=not is_binary)


def column_bunches(problem: Any, fit: Fit, names: list[str]) -> list[str]:
    """Test the rows of any problem with covariates, by its columns."""
    if fit.high_leverage is None:  # The ordinary fit.
        return []
    columns = dict(zip(names, problem.covariates.T, strict=True))
    return _bunches(columns, fit.kept, ~fit.high_leverage)


def sample_of(marked: Array, most: int, rng: np.random.Generator) -> Array:
    """Return the positions of the marked rows, or of `most` of them drawn at random."""
    rows = np.flatnonzero(marked)
    return rows if len(rows) <= most else rng.choice(rows, most, replace=False)


def _bunches(columns: dict[Any, Any], kept: Array, pool: Array, ranges: bool = True) -> list[str]:
    """Describe the most significant bunch among the rejected rows of `pool`, if there is one.

    A row of bad leverage is extreme in its covariates by definition, so `pool` leaves it out.
    """
    if np.count_nonzero(pool & ~kept) < LEAST_ROWS:
        return []
    rng = np.random.default_rng(0)
    rejected = sample_of(pool & ~kept, MOST_REJECTED, rng)
    others = sample_of(pool & kept, MOST_KEPT, rng)
    stands_for = np.bincount(kept[pool], minlength=2) / [len(rejected), max(len(others), 1)]

    rows = np.append(rejected, others)
    found = [
        bunch
        for name, column in columns.items()
        if (bunch := _likeliest(name, column[rows], len(rejected), stands_for, ranges))
    ]
    best = min(found, key=lambda bunch: bunch.p_value, default=None)
    if best is None or best.p_value * len(columns) > LEVEL:
        return []
    return [_describe(best, columns[best.name], ~kept)]


def _likeliest(
    name: Any, values: Any, nrejected: int, stands_for: Array, ranges: bool
) -> Bunch | None:
    """Find one covariate's best set.

    The first `nrejected` of `values` belong to rejected rows. `stands_for` says how many rows of
    the data each of those represents, and each of the rest. Without `ranges`, a number of many
    values is passed over.
    """
    is_number = values.dtype.kind in "iuf"
    if is_number:
        values = np.asarray(values, dtype=float)
        ordered = np.sort(values)
        levels = ordered[np.append(True, ordered[1:] > ordered[:-1])]
        if len(levels) > BINS:
            if not ranges:
                return None
            levels = np.unique(ordered[np.arange(BINS) * len(values) // BINS])
        codes = np.searchsorted(levels, values, side="right") - 1
        first, last = np.triu_indices(len(levels))
    else:
        codes, levels = pd.factorize(pd.Series(values), use_na_sentinel=False)
        first = last = np.arange(len(levels))

    def within(codes: Array) -> Array:
        running = np.append(0, np.bincount(codes, minlength=len(levels)).cumsum())
        return running[last + 1] - running[first]

    hits, sizes, total = within(codes[:nrejected]), within(codes), len(values)
    # Each set's table: inside or outside it, by rejected or kept.
    cells = np.array([[hits, sizes - hits], [nrejected - hits, total - sizes - nrejected + hits]])
    rows = stands_for @ cells
    # The two rates are compared without dividing, since either set may be empty.
    notable = (hits >= LEAST_ROWS) & (hits * rows[1] > LEAST_RATIO * cells[1, 0] * rows[0])
    if not notable.any():
        return None
    margins = cells.sum(axis=1)
    likelihood = xlogy(cells, cells).sum(axis=(0, 1)) - xlogy(margins, margins).sum(axis=0)
    best = np.where(notable, likelihood, -np.inf).argmax()
    tried = np.count_nonzero((sizes >= LEAST_ROWS) & (sizes < total))
    p_value = tried * hypergeom.sf(hits[best] - 1, total, nrejected, sizes[best])
    if not is_number:
        return Bunch(p_value, name, levels[best], levels[best])
    inside = values[(codes >= first[best]) & (codes <= last[best])]
    return Bunch(p_value, name, inside.min(), inside.max())


def _describe(bunch: Bunch, column: Any, rejected: Array) -> str:
    column, (_, name, low, high) = pd.Series(column), bunch
    if pd.isna(low):
        inside, place = column.isna(), "missing"
    elif low == high:
        inside, place = column == low, f"{low:.15g}" if isinstance(low, float) else str(low)
    else:
        digits = 4 + int(np.log10(max(abs(low), abs(high), high - low) / (high - low)))
        inside, place = column.between(low, high), f"from {low:.{digits}g} to {high:.{digits}g}"
    inside = inside.to_numpy(bool, na_value=False)
    here, there = (f"{rejected[at].sum()} of {at.sum()}" for at in (inside, ~inside))
    return (
        f"The down-weighted rows bunch where {name} is {place}: {here} rows there, against "
        f"{there} elsewhere. The model may be wrong for these rows, and not the data: consider a "
        "further term, a transformation or a variance of their own."
    )
