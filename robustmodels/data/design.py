"""Prepare columns for a formula engine, in training and for new rows."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data import engines, factors
from robustmodels.data.columns import as_floats, as_frame, plain
from robustmodels.data.response import code_response
from robustmodels.data.rows import column_titles, require_finite
from robustmodels.data.variables import Expression, Use, factor_column

# A formula that calls one of these looks at missing values or at neighbouring rows, so it must
# be evaluated before any row is dropped.
NEEDS_EVERY_ROW = re.compile(
    r"\b(fillna|[bf]fill|interpolate|isna|isnan|isnull|notna|notnull|isfinite|nan_to_num"
    r"|shift|lag|diff|pct_change|rolling|cumsum)\("
)
# Text that is used only in these ways is never needed as Python objects, which are slow.
AS_FACTOR = {Use.BARE, Use.FACTOR}


@dataclass(frozen=True)
class FormulaDesign:
    """One side of a formula, ready to encode new rows.

    `numeric` lists the columns that held numbers in training.
    """

    expression: Expression
    engine: engines.Engine
    numeric: list[str]

    @classmethod
    def train(
        cls, expression: Expression, frame: pd.DataFrame, namespace: dict[str, Any]
    ) -> tuple["FormulaDesign", Array]:
        """Learn levels and transforms from `frame`, and return its matrix as well."""
        typed = {name: _typed(frame[name], uses) for name, uses in expression.uses.items()}
        columns = {name: _trainable(typed[name], uses) for name, uses in expression.uses.items()}
        with _evaluating(expression):
            table = _engine_table(columns, expression, len(frame))
            engine, matrix = engines.train(expression, table, namespace)
        return cls(expression, engine, numeric_columns(typed)), matrix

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
        usable = np.ones(len(frame), bool)
        if not NEEDS_EVERY_ROW.search(self.expression.code):
            for _, column in frame.items():
                usable &= pd.notna(column.array)
        if len(frame) and usable.all():
            matrix = self._build(frame)
        else:
            matrix = np.full((len(frame), len(self.names)), np.nan, order="F")
            if usable.any():
                matrix[usable] = self._build(frame[usable])
        require_finite(matrix, column_titles(self.names), frame.index, gaps=True)
        return matrix, frame.index

    def _build(self, frame: pd.DataFrame) -> Array:
        table = _engine_table(self._conformed(frame), self.expression, len(frame))
        with _evaluating(self.expression):
            return self.engine.build(table)

    def _conformed(self, frame: pd.DataFrame) -> dict[str, pd.Series]:
        """Give new columns the types and levels that they had in training."""
        columns = {}
        for name, uses in self.expression.uses.items():
            column = _typed(frame[name], uses)
            if name in self.numeric and column.dtype.kind not in "if":
                column = pd.Series(as_floats(column, f"column {name!r}"))
            columns[name] = column
        for code, levels in self.engine.levels.items():
            if source := factor_column(self.expression.restore(code), list(columns)):
                column = columns[source]
                codes = factors.level_codes(column, levels, repr(source))
                if column.dtype.kind in "OU":
                    ordered = bool(getattr(column.dtype, "ordered", False))
                    columns[source] = pd.Series(pd.Categorical.from_codes(codes, levels, ordered))
        return columns


@dataclass(frozen=True)
class FormulaEncoder:
    """Encodes new rows as a formula encoded the training rows.

    `response` is a column's name, or the design of the left side. `classes` are in coded order.
    """

    design: FormulaDesign
    response: FormulaDesign | str
    classes: list[Any] | None

    def exog(self, data: Any) -> tuple[Array, pd.Index | None]:
        return self.design.encode(data)

    def endog(self, data: Any) -> tuple[Array, Array | None]:
        if isinstance(self.response, str):
            values = as_frame(data, [self.response])[self.response]
            return code_response(values, self.classes, f"the response {self.response!r}")
        matrix, rows = self.response.encode(data)
        return code_matrix(self.response, matrix, rows, self.classes)


def response_levels(design: FormulaDesign) -> list[Any] | None:
    """Give the levels of a left side that evaluates to a factor."""
    return next(iter(design.engine.levels.values()), None)


def code_matrix(
    design: FormulaDesign, matrix: Array, rows: pd.Index, classes: list[Any] | None
) -> tuple[Array, Array | None]:
    """Code what a left side evaluated to: numbers, two counts, or one dummy per class."""
    levels = response_levels(design)
    if levels is not None and classes is not None:
        return matrix @ [classes.index(c) if c in classes else np.nan for c in levels], None
    return code_response(pd.DataFrame(matrix, index=rows), None, "the response")


def numeric_columns(columns: Any) -> list[str]:
    """List the columns, of a frame or a dict, that hold numbers."""
    return [name for name, column in columns.items() if column.dtype.kind in "iuf"]


def _typed(column: pd.Series, uses: set[Use]) -> pd.Series:
    """Give a column a type that suits its uses."""
    if uses <= AS_FACTOR and factors.is_text(column):
        return column
    column = plain(column)
    # Powers and products of integers overflow in silence.
    quantity = column.dtype.kind == "i" and Use.NUMBER in uses and uses <= {Use.BARE, Use.NUMBER}
    return column.astype(np.float64) if quantity else column


def _trainable(column: pd.Series, uses: set[Use]) -> pd.Series:
    """Make a factor categorical, and refuse a column that would mislead the engine."""
    kind, declared = column.dtype.kind, isinstance(column.dtype, pd.CategoricalDtype)
    if kind in "mM" and Use.BARE in uses:
        raise ValueError(
            f"{column.name!r} holds dates or times; convert it to numbers, or wrap it in C()"
        )
    words = kind in "OU"
    # patsy reads a categorical at once, and other values one by one.
    if declared or (words and uses <= AS_FACTOR) or (kind in "if" and uses == {Use.FACTOR}):
        column = factors.as_factor(column)
    if words and not declared and uses & {Use.BARE, Use.NUMBER}:
        factors.refuse_written_numbers(column, factors.WRAP_IT)
    if Use.FACTOR in uses or (Use.BARE in uses and words):
        factors.refuse_identifier(column)
    return column


def _engine_table(
    columns: dict[str, pd.Series], expression: Expression, nrows: int
) -> engines.Table:
    index = pd.RangeIndex(nrows)
    named = {k: v if v.index.identical(index) else v.set_axis(index) for k, v in columns.items()}
    named |= {alias: named[name] for name, alias in expression.aliases.items()}
    # A column called C must not hide the function C.
    return engines.Table({k: v for k, v in named.items() if k not in expression.names}, index)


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
