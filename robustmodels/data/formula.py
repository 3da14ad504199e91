"""Read a formula and a table, without building a statsmodels model."""

import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from robustmodels.arrays import Array
from robustmodels.data.assembly import ALL_WEIGHTLESS, checked, has_weight, private_family, take
from robustmodels.data.columns import as_floats, as_frame, column_names
from robustmodels.data.data import Labels, RegressionData
from robustmodels.data.design import (
    NEEDS_EVERY_ROW,
    FormulaDesign,
    FormulaEncoder,
    code_matrix,
    response_levels,
)
from robustmodels.data.engines import Sum
from robustmodels.data.response import code_response, event_last, two_classes
from robustmodels.data.rows import (
    align,
    all_rows,
    column_titles,
    first_label,
    is_finite,
    narrow,
    require_finite,
    require_rows,
)
from robustmodels.data.variables import Expression, look_up, scan, split_sides


def read_formula(
    formula: str,
    data: Any,
    *,
    family: Any = None,
    offset: Any = None,
    exposure: Any = None,
    weights: Any = None,
    var_weights: Any = None,
    freq_weights: Any = None,
    subset: Any = None,
    missing: str = "drop",
    depth: int = 0,
) -> RegressionData:
    """Read a regression from a formula.

    Parameters
    ----------
    formula : str
    data : DataFrame, polars DataFrame or dict of columns
    family : statsmodels family, optional
        None means least squares.
    offset, exposure, weights, var_weights, freq_weights : array_like, Series or str, optional
        One value per row, or the name of a column. `weights` is another name for `var_weights`.
    subset : array_like, optional
        A mask, or the labels of the rows to use.
    missing : {"drop", "raise", "none"}
        Whether rows with missing values are dropped; the last two both refuse them.
    depth : int
        The number of stack frames between the caller and the code whose variables the formula
        may name.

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

    caller = sys._getframe(depth + 1)
    source = _gather(formula, data, ChainMap(caller.f_locals, caller.f_globals))
    labels = _select(source.labels, subset)
    extras = {name: _per_row(values, data, labels, name) for name, values in arguments.items()}
    usable = _usable(source, labels, extras, missing)

    def build(labels: Labels, extras: dict[str, Array]) -> RegressionData:
        with np.errstate(all="ignore"):
            log_exposure = np.log(extras["exposure"]) if "exposure" in extras else None
        return RegressionData(
            **source.evaluate(labels),
            family=family,
            model_name=model_name,
            formula=formula,
            offset=extras.get("offset"),
            log_exposure=log_exposure,
            var_weights=extras.get(weights_name),
            counts=extras.get("freq_weights"),
        )

    # Rows go before the formula sees them, so that they leave no mark on levels, centres or knots.
    # Those that only evaluating shows to be unusable, as in log(-1), cost a second pass.
    for _ in range(2):
        if not usable.all():
            labels, extras = narrow(labels, usable), {k: v[usable] for k, v in extras.items()}
        read = build(labels, extras)
        if read.trials is not None and not isinstance(family, families.Binomial):
            raise ValueError("a response of two columns needs family=sm.families.Binomial()")
        usable = _evaluated(read) if missing == "drop" else np.ones(len(read.endog), dtype=bool)
        if usable.all():
            return checked(read, weights_name)
        require_rows(narrow(labels, usable), f"{formula!r} is NaN, or has no trials, in every row")
    return checked(take(read, usable), weights_name)


@dataclass(frozen=True)
class _Source:
    """The two sides of a formula, with everything that they name, on all the rows supplied."""

    left: Expression
    right: Expression
    frame: pd.DataFrame
    namespace: dict[str, Any]

    @property
    def labels(self) -> Labels:
        return all_rows(self.frame.index, len(self.frame), [])

    def evaluate(self, labels: Labels) -> dict[str, Any]:
        """Give the fields of `RegressionData` that the formula decides."""
        frame = self.frame if labels.positions is None else self.frame.take(labels.positions)
        design, exog = self._train(self.right, frame, labels)
        name = self.left.restore(self.left.code)
        response: FormulaDesign | str | None = self.left.sole_column()
        if isinstance(response, str):
            classes = two_classes(frame[response], response)
            endog, trials = code_response(frame[response], classes, f"the response {name!r}")
            endog = endog.copy()
        else:
            left = replace(self.left, code=f"0 + {self.left.code}")
            response, matrix = self._train(left, frame, labels)
            levels = response_levels(response)
            classes = None if levels is None else event_last(levels, name)
            endog, trials = code_matrix(response, matrix, labels.rows, classes)
            name = response.names[0] if trials is not None else name
        if isinstance(design.engine, Sum):  # The design already holds a copy of them.
            values = exog[:, int(design.engine.intercept) :]
            covariates = pd.DataFrame(values, frame.index, list(self.right.uses), copy=False)
        else:
            covariates = frame[list(self.right.uses)].copy()
        return {
            "exog": exog,
            "endog": endog,
            "trials": trials,
            "classes": classes,
            "response_name": name,
            "labels": replace(labels, columns=design.names),
            "encoder": FormulaEncoder(design, response, classes),
            "terms": design.terms,
            "covariates": covariates,
        }

    def needs_every_row(self, side: Expression) -> bool:
        """Tell whether a side looks at gaps or neighbours, or names a matrix of the user's."""
        values = (self.namespace.get(name) for name in side.names)
        shapes = [value.shape for value in values if isinstance(value, np.ndarray | pd.DataFrame)]
        tables = any(shape[:1] == (len(self.frame),) for shape in shapes)
        return tables or bool(NEEDS_EVERY_ROW.search(side.code))

    def _train(
        self, side: Expression, frame: pd.DataFrame, labels: Labels
    ) -> tuple[FormulaDesign, Array]:
        if labels.positions is None or not self.needs_every_row(side):
            return FormulaDesign.train(side, frame, self.namespace)
        design, matrix = FormulaDesign.train(side, self.frame, self.namespace)
        return design, matrix[labels.positions]


def _gather(formula: str, data: Any, scope: Mapping[str, Any]) -> _Source:
    """Collect the columns and variables that a formula names; per-row variables become columns."""
    texts, columns = split_sides(formula), column_names(data)
    left, right = (scan(text, columns) for text in texts)
    frame = as_frame(data, list(left.uses | right.uses))
    namespace = look_up(left.names | right.names, scope)
    vectors = {
        name: align(values, all_rows(frame.index, len(frame), []), name)
        for name, values in namespace.items()
        if isinstance(values, np.ndarray | pd.Series) and values.shape == (len(frame),)
    }
    if vectors:
        left, right = (scan(text, [*columns, *vectors]) for text in texts)
        frame = frame.assign(**vectors)
        namespace = {name: value for name, value in namespace.items() if name not in vectors}
    return _Source(left, right, frame, namespace)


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


def _usable(source: _Source, labels: Labels, extras: dict[str, Array], missing: str) -> Array:
    """Mark the rows that have every value, and some weight."""
    sides = [side for side in (source.left, source.right) if not source.needs_every_row(side)]
    used = {name for side in sides for name in side.uses}
    columns = {name: column for name, column in source.frame.items() if name in used}
    rows = slice(None) if labels.positions is None else labels.positions
    gaps = {f"column {name!r}": pd.isna(column.array)[rows] for name, column in columns.items()}
    gaps |= {name: np.isnan(values) for name, values in extras.items()}
    gaps = {title: gap for title, gap in gaps.items() if gap.any()}
    usable = np.ones(len(labels.rows), dtype=bool)
    for title, gap in gaps.items():
        if missing != "drop":
            row = first_label(labels.rows, gap)
            raise ValueError(f'{title} is missing at row {row}; pass missing="drop" or fill it')
        usable &= ~gap
    if not usable.any():
        counts = ", ".join(f"{gap.sum()} in {title}" for title, gap in gaps.items())
        raise ValueError(f"no rows are left: each has a missing value ({counts})")
    for name, values in extras.items():
        if name.endswith("weights"):
            usable[usable] = has_weight(values[usable], name, labels.rows[usable])
    if not usable.any():
        raise ValueError(f"no rows are left: {ALL_WEIGHTLESS}")
    # Inside a transform such as center(), an infinity would spoil every row and hide its own.
    for name in source.right.uses if "(" in source.right.code else ():
        if name in columns and columns[name].dtype.kind == "f":
            values = np.where(usable, as_floats(columns[name], name)[rows], 0)
            require_finite(values, column_titles([name]), labels.rows)
    return usable


def _evaluated(read: RegressionData) -> Array:
    """Mark the rows at which both sides of the formula have a value."""
    usable = ~np.isnan(read.endog)
    return usable if is_finite(read.exog) else usable & ~np.isnan(read.exog).any(axis=1)
