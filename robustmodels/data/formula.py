"""Read a formula and a table, without building a statsmodels model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from robustmodels.arrays import Array, pick
from robustmodels.data.assembly import checked, private_family, take
from robustmodels.data.columns import as_floats, as_frame, column_names, named_or_given, plain
from robustmodels.data.data import Labels, RegressionData
from robustmodels.data.design import Design
from robustmodels.data.encoding import FormulaEncoder, computed, own_covariates, sees_every_row
from robustmodels.data.response import Response, event_last
from robustmodels.data.rows import (
    align,
    all_rows,
    column_gaps,
    column_titles,
    first_label,
    is_finite,
    narrow,
    require_finite,
    require_rows,
)
from robustmodels.data.syntax import Expression, read_sides


def read_formula(
    formula: str, data: Any, scope: Mapping[str, Any] | None = None, /, **options: Any
) -> RegressionData:
    """Read a regression from a formula. The other arguments are those of `read_formulas`."""
    return read_formulas([formula], data, {} if scope is None else scope, {}, **options)[0]


def read_formulas(
    formulas: list[str],
    data: Any,
    scope: Mapping[str, Any],
    gaps: dict[str, Array],
    /,
    *,
    family: Any = None,
    offset: Any = None,
    exposure: Any = None,
    weights: Any = None,
    var_weights: Any = None,
    freq_weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
) -> list[RegressionData]:
    """Read a regression from each formula, on the rows that all of them can use.

    Parameters
    ----------
    formulas : list of str
        All with the same left side.
    data : DataFrame, polars DataFrame or dict of columns
    scope : mapping
        The user's variables and functions, which a formula may name.
    gaps : dict
        Masks of the rows that lack some other value, such as a group, by its title in messages.
    family : statsmodels family, optional
        None means least squares.
    offset, exposure, weights, var_weights, freq_weights : array_like, Series or str, optional
        One value per row, or the name of a column. `weights` is another name for `var_weights`.
    subset : array_like, optional
        A mask, or the labels of the rows to use.
    missing : {"drop", "raise", "none"}
        Whether rows with missing values are dropped; the last two both refuse them.

    Returns
    -------
    list of RegressionData
    """
    if missing not in ("drop", "raise", "none"):
        raise ValueError(f"missing must be 'drop', 'raise' or 'none', not {missing!r}")
    if weights is not None and var_weights is not None:
        raise ValueError("weights and var_weights mean the same; pass only one")
    weights_name = "var_weights" if weights is None else "weights"
    given = {"offset": offset, "exposure": exposure, "freq_weights": freq_weights}
    given[weights_name] = var_weights if weights is None else weights
    model_name = "GLM" if family is not None else "OLS" if given[weights_name] is None else "WLS"
    family = _read_family(family, exposure)

    sides, table = _gather(formulas, data, scope)
    labels = _select(all_rows(table.index, len(table), []), subset)
    extras = {k: _per_row(v, data, labels, k) for k, v in given.items() if v is not None}
    usable = _usable(sides, table, labels, extras, gaps, missing)

    # Rows go before a formula sees them, so that they leave no mark on levels, centres or knots.
    # Those that only evaluating shows to be unusable, as in log(-1), cost a second pass.
    for _ in range(2):
        if not usable.all():
            labels, extras = narrow(labels, usable), {k: v[usable] for k, v in extras.items()}
        with np.errstate(all="ignore"):
            shared = {
                "family": family,
                "model_name": model_name,
                "offset": extras.get("offset"),
                "log_exposure": np.log(extras["exposure"]) if "exposure" in extras else None,
                "var_weights": extras.get(weights_name),
                "counts": extras.get("freq_weights"),
            }
        reads = list(_evaluate(formulas, sides, table, labels, shared))
        if reads[0].trials is not None and not isinstance(family, families.Binomial):
            raise ValueError("a response of two columns needs family=sm.families.Binomial()")
        usable = ~np.isnan(reads[0].endog)
        for read, side in zip(reads, sides[1:], strict=True):
            # The table's own columns have no gaps left.
            if (computed(read.terms) or side.variables) and not is_finite(read.exog):
                usable &= ~np.isnan(read.exog).any(axis=1)
            require_rows(labels, f"{read.formula!r} is NaN, or has no trials, in every row", usable)
        if missing != "drop" or usable.all():
            return [checked(read, weights_name) for read in reads]
    return [checked(take(read, usable), weights_name) for read in reads]


def _gather(
    formulas: list[str], data: Any, scope: Mapping[str, Any]
) -> tuple[list[Expression], pd.DataFrame]:
    """Give the sides and the columns that they name; per-row variables become columns."""

    def read(columns: list[Any]) -> list[Expression]:
        lefts, rights = zip(*(read_sides(each, columns, scope) for each in formulas), strict=True)
        return [lefts[0], *rights]

    sides = read(columns := column_names(data))
    table = as_frame(data, list(dict.fromkeys(name for side in sides for name in side.needs)))
    vectors = {
        name: align(values, all_rows(table.index, len(table), []), name)
        for side in sides
        for name, values in side.variables.items()
        if isinstance(values, np.ndarray | pd.Series) and values.shape == (len(table),)
    }
    return (read([*columns, *vectors]), table.assign(**vectors)) if vectors else (sides, table)


def _evaluate(
    formulas: list[str],
    sides: list[Expression],
    table: pd.DataFrame,
    labels: Labels,
    shared: dict[str, Any],
) -> Iterator[RegressionData]:
    """Yield each formula's regression. `shared` holds the fields that no formula decides."""
    (left, *rights), in_use = sides, _rows_of(table, labels.positions)

    def seen_by(side: Expression) -> tuple[pd.DataFrame, Array | slice]:
        if labels.positions is not None and sees_every_row(side, len(table)):
            return _rows_of(table, None), labels.positions
        return in_use, slice(None)

    seen, rows = seen_by(left)
    response = Response.learn(left, seen)
    if (levels := response.levels) is not None:
        if all(seen[column].dtype != "category" for column in left.needs):
            levels = sorted(levels, key=lambda c: c.casefold() if isinstance(c, str) else c)
        response = replace(response, classes=event_last(levels, left.name))
    endog, trials = (pick(values, rows) for values in response.code(seen))

    for formula, right in zip(formulas, rights, strict=True):
        seen, rows = seen_by(right)
        design, exog = Design.learn(right, seen)
        covariates = own_covariates(in_use, right.needs, exog := exog[rows], design.names)
        yield RegressionData(
            exog=exog,
            endog=endog,
            trials=trials,
            classes=response.classes,
            response_name=(left if trials is None else response.factors[0].expression).name,
            labels=replace(labels, columns=design.names),
            encoder=FormulaEncoder(right, design, response, covariates, exog),
            terms=design.terms,
            formula=formula,
            covariates=covariates,
            **shared,
        )


def _rows_of(frame: pd.DataFrame, positions: Array | None) -> pd.DataFrame:
    """Take some rows, or all, with numbers held as numbers and no level that none of them has."""
    frame = frame if positions is None else frame.take(positions)
    changed = {
        name: plain(frame[name]) if dtype == np.object_ else _without_unused_levels(frame[name])
        for name, dtype in frame.dtypes.items()
        if dtype == np.object_ or isinstance(dtype, pd.CategoricalDtype)
    }
    return frame.assign(**changed) if changed else frame


def _without_unused_levels(column: pd.Series) -> pd.Series:
    # pandas sorts every row to find them, which is slower than to see that there are none.
    all_used = column.nunique() == len(column.cat.categories)
    return column if all_used else column.cat.remove_unused_categories()


def _read_family(family: Any, exposure: Any) -> Any:
    if family is not None and not isinstance(family, families.Family):
        raise TypeError(
            f"family must be a statsmodels family such as sm.families.Poisson(), not {family!r}"
        )
    family = families.Gaussian() if family is None else private_family(family)
    if exposure is not None and not isinstance(family.link, families.links.Log):
        raise ValueError("exposure needs a family with the log link; otherwise pass offset")
    return family


def _select(labels: Labels, subset: Any) -> Labels:
    require_rows(labels, "")
    if subset is None:
        return labels
    if pd.api.types.infer_dtype(np.asarray(subset), skipna=True) == "boolean":
        labels = narrow(labels, as_floats(align(subset, labels, "subset"), "subset") == 1)
    else:
        positions = pd.Series(np.arange(labels.supplied), index=labels.rows)
        try:
            labels = narrow(labels, np.atleast_1d(positions.loc[subset]))
        except KeyError as error:
            raise ValueError(f"subset must be a mask or labels of the data: {error}") from None
    require_rows(labels, "subset selects none")
    return labels


def _per_row(values: Any, data: Any, labels: Labels, name: str) -> Array:
    numbers = as_floats(align(named_or_given(values, data, name), labels, name), name)
    if numbers.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have one value per row, not shape {numbers.shape}")
    return numbers.flatten()


def _usable(
    sides: list[Expression],
    table: pd.DataFrame,
    labels: Labels,
    extras: dict[str, Array],
    others: dict[str, Array],
    missing: str,
) -> Array:
    """Mark the rows that have every value, and some weight."""
    used = {name for side in sides if not sees_every_row(side, len(table)) for name in side.needs}
    gaps = {k: gap[labels.selection] for k, gap in (column_gaps(table, used) | others).items()}
    gaps |= {name: gap for name, values in extras.items() if (gap := np.isnan(values)).any()}
    usable = np.ones(len(labels.rows), dtype=bool)
    for title, gap in gaps.items():
        if missing != "drop" and gap.any():
            row = first_label(labels.rows, gap)
            raise ValueError(f'{title} is missing at row {row}; pass missing="drop" or fill it')
        usable &= ~gap
    counts = ", ".join(f"{gap.sum()} in {title}" for title, gap in gaps.items() if gap.any())
    require_rows(labels, f"each has a missing value ({counts})", usable)
    for name in extras.keys() - {"offset", "exposure"}:
        usable &= extras[name] != 0
    require_rows(labels, "every row has zero weight", usable)
    # Inside a transform such as center(), an infinity would spoil every row and hide its own.
    for name, column in table.items() if any("(" in side.code for side in sides[1:]) else ():
        if name in used and column.dtype.kind == "f":
            values = np.where(usable, as_floats(column, name)[labels.selection], 0)
            require_finite(values, column_titles([name]), labels.rows)
    return usable
