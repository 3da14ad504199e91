"""Read a formula and a table, without building a statsmodels model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from robustmodels.arrays import Array
from robustmodels.data.assembly import checked, private_family, take
from robustmodels.data.columns import as_floats, as_frame, column_names, plain
from robustmodels.data.data import Labels, RegressionData
from robustmodels.data.design import Design
from robustmodels.data.encoding import FormulaEncoder, sees_every_row
from robustmodels.data.response import Response, event_last
from robustmodels.data.rows import (
    align,
    all_rows,
    first_label,
    is_finite,
    narrow,
    require_finite,
    require_rows,
)
from robustmodels.data.syntax import Expression, read_sides


def read_formula(
    formula: str,
    data: Any,
    scope: Mapping[str, Any] | None = None,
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
) -> RegressionData:
    """Read a regression from a formula.

    Parameters
    ----------
    formula : str
    data : DataFrame, polars DataFrame or dict of columns
    scope : mapping, optional
        The user's variables and functions, which the formula may name.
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
    RegressionData
    """
    if missing not in ("drop", "raise", "none"):
        raise ValueError(f"missing must be 'drop', 'raise' or 'none', not {missing!r}")
    if weights is not None and var_weights is not None:
        raise ValueError("weights and var_weights mean the same; pass only one")
    weights_name = "var_weights" if weights is None else "weights"
    arguments = {"offset": offset, "exposure": exposure, "freq_weights": freq_weights}
    arguments[weights_name] = var_weights if weights is None else weights
    arguments = {name: values for name, values in arguments.items() if values is not None}
    model_name = "GLM" if family is not None else "WLS" if weights_name in arguments else "OLS"
    family = _read_family(family, exposure)

    left, right, frame = _gather(formula, data, {} if scope is None else scope)
    labels = _select(all_rows(frame.index, len(frame), []), subset)
    extras = {name: _per_row(values, data, labels, name) for name, values in arguments.items()}
    usable = _usable([left, right], frame, labels, extras, missing)

    # Rows go before the formula sees them, so that they leave no mark on levels, centres or knots.
    # Those that only evaluating shows to be unusable, as in log(-1), cost a second pass.
    for _ in range(2):
        if not usable.all():
            labels, extras = narrow(labels, usable), {k: v[usable] for k, v in extras.items()}
        with np.errstate(all="ignore"):
            read = RegressionData(
                **_evaluate(left, right, frame, labels),
                family=family,
                model_name=model_name,
                formula=formula,
                offset=extras.get("offset"),
                log_exposure=np.log(extras["exposure"]) if "exposure" in extras else None,
                var_weights=extras.get(weights_name),
                counts=extras.get("freq_weights"),
            )
        if read.trials is not None and not isinstance(family, families.Binomial):
            raise ValueError("a response of two columns needs family=sm.families.Binomial()")
        usable = ~np.isnan(read.endog)
        if not is_finite(read.exog):
            usable &= ~np.isnan(read.exog).any(axis=1)
        if missing != "drop" or usable.all():
            return checked(read, weights_name)
        require_rows(narrow(labels, usable), f"{formula!r} is NaN, or has no trials, in every row")
    return checked(take(read, usable), weights_name)


def _gather(
    formula: str, data: Any, scope: Mapping[str, Any]
) -> tuple[Expression, Expression, pd.DataFrame]:
    """Give a formula's sides and the columns that they name; per-row variables become columns."""
    columns = column_names(data)
    left, right = read_sides(formula, columns, scope)
    frame = as_frame(data, list(dict.fromkeys(left.needs + right.needs)))
    vectors = {
        name: align(values, all_rows(frame.index, len(frame), []), name)
        for name, values in (left.variables | right.variables).items()
        if isinstance(values, np.ndarray | pd.Series) and values.shape == (len(frame),)
    }
    if not vectors:
        return left, right, frame
    return *read_sides(formula, [*columns, *vectors], scope), frame.assign(**vectors)


def _evaluate(
    left: Expression, right: Expression, frame: pd.DataFrame, labels: Labels
) -> dict[str, Any]:
    """Give the fields of `RegressionData` that the formula decides."""
    in_use = _rows_of(frame, labels.positions)

    def seen_by(side: Expression) -> tuple[pd.DataFrame, Array | slice]:
        if labels.positions is not None and sees_every_row(side, len(frame)):
            return _rows_of(frame, None), labels.positions
        return in_use, slice(None)

    seen, rows = seen_by(right)
    design, exog = Design.learn(right, seen)
    exog = exog[rows]
    if design.names[1:] == right.needs:  # The design already holds a copy of them.
        covariates = pd.DataFrame(exog[:, 1:], in_use.index, right.needs, copy=False)
    else:
        covariates = in_use[right.needs].copy()

    seen, rows = seen_by(left)
    response = Response.learn(left, seen)
    if (levels := response.levels) is not None:
        if all(seen[column].dtype != "category" for column in left.needs):
            levels = sorted(levels, key=lambda c: c.casefold() if isinstance(c, str) else c)
        response = replace(response, classes=event_last(levels, left.name))
    endog, trials = response.code(seen)
    return {
        "exog": exog,
        "endog": endog[rows],
        "trials": None if trials is None else trials[rows],
        "classes": response.classes,
        "response_name": (left if trials is None else response.factors[0].expression).name,
        "labels": replace(labels, columns=design.names),
        "encoder": FormulaEncoder(right, design, response, covariates, exog),
        "terms": design.terms,
        "covariates": covariates,
    }


def _rows_of(frame: pd.DataFrame, positions: Array | None) -> pd.DataFrame:
    """Take some rows, or all, with numbers held as numbers and no level that none of them has."""
    frame = frame if positions is None else frame.take(positions)
    changed = {
        name: plain(frame[name]) if dtype == np.object_ else _without_unused_levels(frame[name])
        for name, dtype in frame.dtypes.items()
        if dtype in ("category", object)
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
    if isinstance(values, str):
        values = as_frame(data, [values])[values]
    numbers = as_floats(align(values, labels, name), name)
    if numbers.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have one value per row, not shape {numbers.shape}")
    return numbers.flatten()


def _usable(
    sides: list[Expression],
    frame: pd.DataFrame,
    labels: Labels,
    extras: dict[str, Array],
    missing: str,
) -> Array:
    """Mark the rows that have every value, and some weight."""
    used = [name for side in sides if not sees_every_row(side, len(frame)) for name in side.needs]
    rows = slice(None) if labels.positions is None else labels.positions
    columns = {f"column {name!r}": frame[name].array[rows] for name in used}
    gaps = {title: gap for title, v in (columns | extras).items() if (gap := pd.isna(v)).any()}
    usable = np.ones(len(labels.rows), dtype=bool)
    for title, gap in gaps.items():
        if missing != "drop":
            row = first_label(labels.rows, gap)
            raise ValueError(f'{title} is missing at row {row}; pass missing="drop" or fill it')
        usable &= ~gap
    counts = ", ".join(f"{gap.sum()} in {title}" for title, gap in gaps.items())
    require_rows(narrow(labels, usable), f"each has a missing value ({counts})")
    for name, values in extras.items():
        if name.endswith("weights"):
            usable &= values != 0
    require_rows(narrow(labels, usable), "every row has zero weight")
    # Inside a transform such as center(), an infinity would spoil every row and hide its own.
    for title, column in columns.items() if "(" in sides[1].code else ():
        if column.dtype.kind == "f":
            require_finite(np.where(usable, as_floats(column, title), 0), [title], labels.rows)
    return usable
