"""Prepare columns for a formula engine, in training and for new rows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.reading import engines
from robustmodels.reading.columns import as_floats, as_frame, plain, refuse_written_numbers
from robustmodels.reading.response import code_response
from robustmodels.reading.rows import column_titles, require_finite
from robustmodels.reading.variables import Expression, Use, scan

# Up to here a factor is cheap to build, and the fit can say whether there are rows enough.
FEW_LEVELS = 50
# A formula that calls one of these looks at missing values or at neighbouring rows, so it must
# be evaluated before any row is dropped.
NEEDS_EVERY_ROW = re.compile(
    r"\b(fillna|[bf]fill|interpolate|isna|isnan|isnull|notna|notnull|isfinite|nan_to_num"
    r"|shift|lag|diff|pct_change|rolling|cumsum)\("
)


@dataclass(frozen=True)
class Design:
    """One side of a formula, ready to encode new rows.

    `numeric` lists the columns that held numbers in training.
    """

    expression: Expression
    engine: engines.Engine
    numeric: list[str]

    @classmethod
    def train(
        cls, expression: Expression, frame: pd.DataFrame, namespace: dict[str, Any]
    ) -> tuple["Design", Array]:
        """Learn levels and transforms from `frame`, and return its matrix as well."""
        columns = {name: _trainable(frame[name], uses) for name, uses in expression.uses.items()}
        with _evaluating(expression):
            table = _engine_frame(columns, expression, len(frame))
            engine, matrix = engines.train(expression.code, table, namespace)
        return cls(expression, engine, numeric_columns(columns)), matrix

    @property
    def names(self) -> list[str]:
        return [self.expression.restore(name) for name in self.engine.names]

    @property
    def terms(self) -> dict[str, list[int]]:
        return {self.expression.restore(name): span for name, span in self.engine.terms.items()}

    def encode(self, data: Any) -> tuple[Array, pd.Index]:
        """Return one row for each row of `data`, all NaN where a value is missing."""
        data = data.to_frame().T if isinstance(data, pd.Series) else data
        frame = as_frame(
            pd.DataFrame(data) if isinstance(data, list) else data, self.expression.uses
        )
        usable = frame.notna().all(axis=1).to_numpy()
        if NEEDS_EVERY_ROW.search(self.expression.code):
            usable = np.ones_like(usable)
        matrix = np.full((len(frame), len(self.names)), np.nan, order="F")
        if usable.any():
            columns = self._conformed(frame if usable.all() else frame[usable])
            with _evaluating(self.expression):
                table = _engine_frame(columns, self.expression, int(usable.sum()))
                matrix[slice(None) if usable.all() else usable] = self.engine.build(table)
        require_finite(matrix, column_titles(self.names), frame.index, gaps=True)
        return matrix, frame.index

    def _conformed(self, frame: pd.DataFrame) -> dict[str, pd.Series]:
        """Give new columns the types and levels that they had in training."""
        columns = {}
        for name, uses in self.expression.uses.items():
            column = plain(frame[name])
            if name in self.numeric and column.dtype.kind not in "if":
                column = pd.Series(as_floats(column, f"column {name!r}"))
            columns[name] = _widened(column, uses)
        for code, levels in self.engine.levels.items():
            factor = scan(self.expression.restore(code), list(columns))
            for name, uses in factor.uses.items():
                if factor.sole_column() or (uses == {Use.FACTOR} and code.startswith("C(")):
                    engines.refuse_unseen(columns[name], levels, name)
                    if columns[name].dtype.kind == "O" or Use.BARE in uses:
                        columns[name] = _as_factor(columns[name], levels)
        return columns


@dataclass(frozen=True)
class FormulaEncoder:
    """Encodes new rows as a formula encoded the training rows.

    `response` is a column's name, or the design of the left side. `classes` are in coded order.
    """

    design: Design
    response: Design | str
    classes: list[Any] | None

    def exog(self, data: Any) -> tuple[Array, pd.Index | None]:
        return self.design.encode(data)

    def endog(self, data: Any) -> tuple[Array, Array | None]:
        if isinstance(self.response, str):
            values = as_frame(data, [self.response])[self.response]
            return code_response(values, self.classes, f"the response {self.response!r}")
        matrix, rows = self.response.encode(data)
        return code_matrix(self.response, matrix, rows, self.classes)


def response_levels(design: Design) -> list[Any] | None:
    """Give the levels of a left side that evaluates to a factor."""
    return next(iter(design.engine.levels.values()), None)


def code_matrix(
    design: Design, matrix: Array, rows: pd.Index, classes: list[Any] | None
) -> tuple[Array, Array | None]:
    """Code what a left side evaluated to: numbers, two counts, or one dummy per class."""
    levels = response_levels(design)
    if levels is not None and classes is not None:
        return matrix @ [classes.index(c) if c in classes else np.nan for c in levels], None
    return code_response(pd.DataFrame(matrix, index=rows), None, "the response")


def numeric_columns(columns: Any) -> list[str]:
    """List the columns, of a frame or a dict, that hold numbers."""
    return [name for name, column in columns.items() if column.dtype.kind in "iuf"]


def _trainable(column: pd.Series, uses: set[Use]) -> pd.Series:
    """Give a column the type that the engine should see, refusing those that would mislead it."""
    name, column = column.name, plain(column)
    if column.dtype.kind in "mM" and Use.BARE in uses:
        raise ValueError(f"{name!r} holds dates or times; convert it to numbers, or wrap it in C()")
    if column.dtype == object:
        if uses & {Use.BARE, Use.NUMBER}:
            refuse_written_numbers(column, name, "; if it is a factor, wrap it in C()")
        if uses <= {Use.BARE, Use.FACTOR}:
            # patsy reads a categorical at once, and objects one by one.
            column = column.astype("category")
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.remove_unused_categories()
    if Use.FACTOR in uses or (Use.BARE in uses and column.dtype.kind == "O"):
        levels, nrows = column.nunique(), len(column)
        if levels > FEW_LEVELS and (2 * levels > nrows or engines.is_too_wide(levels, nrows)):
            raise ValueError(
                f"{name!r} has {levels} levels in {nrows} rows, too many for a factor; leave it "
                "out if it is an identifier, or merge its rare levels"
            )
    return _widened(column, uses)


def _widened(column: pd.Series, uses: set[Use]) -> pd.Series:
    # Powers and products of integers overflow in silence.
    quantity = column.dtype.kind == "i" and Use.NUMBER in uses and uses <= {Use.BARE, Use.NUMBER}
    return column.astype(np.float64) if quantity else column


def _as_factor(column: pd.Series, levels: list[Any]) -> pd.Series:
    position = {level: code for code, level in enumerate(levels)}
    codes, distinct = pd.factorize(column)
    recoded = np.array([*(position[level] for level in distinct), -1])[codes]
    ordered = bool(getattr(column.dtype, "ordered", False))
    return pd.Series(pd.Categorical.from_codes(recoded, levels, ordered))


def _engine_frame(
    columns: dict[str, pd.Series], expression: Expression, nrows: int
) -> pd.DataFrame:
    index = pd.RangeIndex(nrows)
    named = {name: column.set_axis(index) for name, column in columns.items()}
    named |= {alias: named[name] for name, alias in expression.aliases.items()}
    # A column called C must not hide the function C.
    named = {name: column for name, column in named.items() if name not in expression.names}
    return pd.DataFrame(named, index=index, copy=False)


@contextmanager
def _evaluating(expression: Expression) -> Iterator[None]:
    """Report whatever an engine or the user's function raises as a fault of the formula."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MemoryError:
        raise
    except Exception as error:
        message = f"cannot evaluate {expression.code!r}: {getattr(error, 'message', error)}"
        if origin := getattr(error, "origin", None):
            message += f", in {origin.relevant_code()!r}"
        raise ValueError(expression.restore(message)) from error
