"""Averages of predictions, slopes and contrasts over the rows, with delta-method errors."""

from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import studentized_range
from statsmodels.stats.multitest import multipletests

from robustmodels.arrays import Array
from robustmodels.data.variables import Variables, probe
from robustmodels.inference.estimates import Estimates, critical_value
from robustmodels.inference.predictors import Mean, Predictor, Quantity, Slope

# A formula costs milliseconds to evaluate however few the rows, so blocks are larger than a cache.
BLOCK_NUMBERS, LEAST_BLOCK_ROWS = 2**20, 256
SLOPE = "dy/dx"
ADJUSTMENTS = ["holm", "tukey", "bonferroni", None]


class Target(NamedTuple):
    """A quantity to average, less its baseline if it has one."""

    term: Any
    label: Any
    quantity: Quantity
    baseline: Quantity | None = None


def effect_targets(variables: Variables, name: Any, kept: Array) -> list[Target]:
    """Give a number's slope, or each level's contrast with the first; nothing for a constant.

    A number that is 0 or 1 in every `kept` row has those two levels.
    """
    if (levels := variables.levels(name)) is None:
        values = distinct(variables.frame[name], kept)
        if values != {0, 1}:
            return [Target(name, SLOPE, Slope(variables.frame[name]))] * (len(values) > 1)
        levels = {0: 0, 1: 1}
    return pair_targets(mean_targets(name, levels))[: len(levels) - 1]


def mean_targets(name: Any, levels: dict[Any, Any]) -> list[Target]:
    """Give the prediction at each level."""
    return [Target(name, level, Mean({name: value})) for level, value in levels.items()]


def pair_targets(means: list[Target]) -> list[Target]:
    """Give each later mean less each earlier one."""
    return [
        Target(a.term, f"{b.label} - {a.label}", b.quantity, a.quantity)
        for a, b in combinations(means, 2)
    ]


def distinct(column: pd.Series, kept: Array) -> set[float]:
    """Return a number's values in the `kept` rows: all of them, or else at least three."""
    values, few = column.to_numpy(float), probe(len(column))
    found = np.unique(values[few][kept[few]])
    return set(found if len(found) > 2 else pd.unique(values[kept]))


@np.errstate(all="ignore")
def average(
    predictor: Predictor,
    coefficients: Estimates,
    targets: list[Target],
    weights: Array,
    groups: list[Array],
) -> Estimates:
    """Average the targets over each group of rows.

    The estimates run through the targets, then the predictor's outcomes, and then the groups.
    """
    quantities, tables = quantities_of(targets), []
    for group in groups:
        group = group[weights[group] > 0]  # A rejected row's prediction may not be finite.
        mass = weights[group].sum()
        sums: dict[Quantity | None, Any] = dict.fromkeys([*quantities, None], 0.0)
        for rows in row_blocks(predictor, group):
            shares = weights[rows] / mass
            each = predictor.evaluate(coefficients, rows, shares, quantities)
            for quantity, (values, gradient) in zip(quantities, each, strict=True):
                sums[quantity] += np.column_stack([np.dot(shares, values), gradient])
        tables.append(np.stack([sums[t.quantity] - sums[t.baseline] for t in targets], axis=1))
    table = np.reshape(tables, (-1, tables[0].shape[-1]))
    values, jacobian, names = table[:, 0], table[:, 1:], [""] * len(table)
    aliased, free = predictor.aliases()
    estimates = coefficients.given_zero(aliased).transformed(names, values, jacobian)
    if not aliased.any():
        return estimates
    # What depends on which column was dropped, as the mean of an empty cell does, is arbitrary.
    lost = replace(coefficients, inestimable=free).transformed(names, values, jacobian).invalid
    return replace(
        estimates, values=np.where(lost, np.nan, values), invalid=estimates.invalid | lost
    )


def quantities_of(targets: list[Target]) -> list[Quantity]:
    """List what must be evaluated, with a shared baseline only once."""
    parts = (part for target in targets for part in (target.quantity, target.baseline))
    return [part for part in dict.fromkeys(parts) if part is not None]


def row_blocks(predictor: Predictor, rows: Array) -> list[Array]:
    """Cut positions into as many as the predictor should evaluate at once."""
    size = max(BLOCK_NUMBERS // predictor.width, LEAST_BLOCK_ROWS)
    return np.array_split(rows, -(-len(rows) // size))


def adjusted(pairs: Estimates, nlevels: int, method: str | None, alpha: float) -> pd.DataFrame:
    """Tabulate differences, allowing for their number within each run of all pairs of levels.

    Holm's method has no intervals of its own, and takes Bonferroni's.
    """
    table, count = pairs.tidy(alpha), nlevels * (nlevels - 1) // 2
    if method is None or count == 1:
        return table
    raw = pairs.pvalues
    pvalues, reach = np.minimum(count * raw, 1), critical_value(alpha / count, pairs.df)
    if method == "holm":
        families = np.nan_to_num(raw, nan=1).reshape(-1, count)
        pvalues = np.ravel([multipletests(family, method="holm")[1] for family in families])
        pvalues[np.isnan(raw)] = np.nan
    elif method == "tukey":
        # A quantile is slow to find, and one for each whole number of degrees of freedom is enough.
        df = np.floor(np.maximum(pairs.df, 1)) * np.ones(len(raw))
        each, which = np.unique(df, return_inverse=True)
        reach = studentized_range.isf(alpha, nlevels, each)[which] / np.sqrt(2)
        reach = np.maximum(reach, critical_value(alpha, pairs.df))  # Under one degree of freedom.
        tails = studentized_range.sf(np.sqrt(2) * np.abs(pairs.tvalues), nlevels, df)
        pvalues = tails.clip(raw, pvalues)  # Far out, the integral is only rounding.
    low, high = pairs.values - reach * pairs.bse, pairs.values + reach * pairs.bse
    return table.assign(p_value=pvalues, conf_low=low, conf_high=high)
