"""Encode new rows as a formula encoded the training rows."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import as_floats, as_frame, level_codes
from robustmodels.data.response import Response
from robustmodels.data.rows import column_titles, require_finite
from robustmodels.data.syntax import Expression

NEIGHBOURS = (
    r"\b([bf]fill|interpolate|shift|lag|diff|pct_change|rolling|expanding|ewm"
    r"|cum(sum|prod|min|max|count))\("
)


def sees_every_row(side: Expression, nrows: int) -> bool:
    """Tell whether a side looks at gaps or neighbouring rows, or names a matrix of the user's."""
    gaps = r"\b(fillna|isna|isnan|isnull|notna|notnull|isfinite|nan_to_num)\("
    tables = (v for v in side.variables.values() if isinstance(v, np.ndarray | pd.DataFrame))
    return bool(re.search(f"{gaps}|{NEIGHBOURS}", side.code)) or any(
        table.shape[:1] == (nrows,) for table in tables
    )


@dataclass(frozen=True)
class FormulaEncoder:
    """The `Encoder` of a formula.

    Attributes
    ----------
    side : Expression
        The right side.
    design : Design or FormulaicDesign
    response : Response
    covariates : pandas.DataFrame
        The training rows of the columns that `side` names. A loaded fit has only their types.
    fitted : ndarray
        The same rows, encoded.
    """

    side: Expression
    design: Any
    response: Response
    covariates: pd.DataFrame
    fitted: Array

    def exog(self, data: Any) -> tuple[Array, pd.Index]:
        frame = self._conformed(data)
        pending = np.ones(len(frame), bool)
        if not sees_every_row(self.side, len(frame)):
            for _, column in frame.items():
                pending &= pd.notna(column.array)
        # A training row keeps the rank or the lag that it had, whichever rows come with it.
        positions = np.full(len(frame), -1)
        if self.sample_dependence or re.search(NEIGHBOURS, self.side.code):
            positions = self._training_positions(frame)
        known = positions >= 0
        if self.sample_dependence and (pending := pending & ~known).any():
            raise ValueError(
                f"{self.sample_dependence}, so new rows cannot be encoded like the fitted ones; "
                "compute it as a column of the data"
            )
        if len(frame) and pending.all():
            matrix = self.design.build(frame)
        else:
            matrix = np.full((len(frame), len(self.design.names)), np.nan, order="F")
            if pending.any():
                matrix[pending] = self.design.build(frame[pending])
        matrix[known] = self.fitted[positions[known]]
        require_finite(matrix, column_titles(self.design.names), frame.index, gaps=True)
        return matrix, frame.index

    def endog(self, data: Any) -> tuple[Array, Array | None]:
        return self.response.code(_as_rows(data, self.response.needs))

    def _conformed(self, data: Any) -> pd.DataFrame:
        """Give the columns that were numbers or categoricals in training those types again."""
        frame, changed = _as_rows(data, self.side.needs), {}
        for name, dtype in self.covariates.dtypes.items():
            if dtype.kind in "iuf" and frame[name].dtype.kind not in "iuf":
                changed[name] = as_floats(frame[name], f"column {name!r}")
            elif isinstance(dtype, pd.CategoricalDtype):
                codes = level_codes(frame[name], dtype.categories.tolist(), repr(name))
                changed[name] = pd.Categorical.from_codes(codes, dtype=dtype)
        return frame.assign(**changed) if changed else frame

    def _training_positions(self, frame: pd.DataFrame) -> Array:
        """Find rows among the training rows by label; all are new (-1) if any value differs."""
        labels, new = self.covariates.index, np.full(len(frame), -1)
        if frame.index.equals(labels):
            positions = np.arange(len(frame))
        else:
            positions = labels.get_indexer(frame.index.to_flat_index()) if labels.is_unique else new
        given, own = (
            rows.to_numpy(object, na_value=None)
            for rows in (frame[positions >= 0], self.covariates.iloc[positions[positions >= 0]])
        )
        return positions if np.array_equal(given, own) else new

    @cached_property
    def sample_dependence(self) -> str | None:
        """Name a term, such as a rank, whose value at a row changes with the other rows."""
        terms = computed(self.design.terms) if len(self.fitted) else {}
        if not (terms := {k: span for k, span in terms.items() if not re.search(NEIGHBOURS, k)}):
            return None
        # An extreme row on its own has a centre, a range and a rank least like the sample's.
        columns = [self.fitted[:, span[-1]] for span in terms.values() if span]
        ends = [row for column in columns for row in (column.argmin(), column.argmax())]
        extremes, nrows = list(dict.fromkeys(ends))[:20], len(self.fitted)
        sample = self.covariates.iloc[[*extremes, *range(0, nrows, nrows // 200 + 1)]]
        try:
            together = self.design.build(sample)
            for row in range(len(extremes)):
                alone = self.design.build(sample.iloc[[row, row]])
                if term := first_difference(terms, alone, together, [row, row], 1e-7):
                    return f"{term!r} depends on the other rows"
        except ValueError as error:
            return f"the formula fails on a part of the rows ({error})"
        return None


def own_covariates(
    frame: pd.DataFrame, names: list[str], exog: Array, exog_names: list[str]
) -> pd.DataFrame:
    """Copy some variables, but for the floats of which `exog` already holds a copy."""
    held = {name: j for j, name in enumerate(exog_names) if name != "Intercept"}
    held = {k: held[k] for k, dtype in frame.dtypes.items() if k in held and dtype.kind == "f"}
    columns = {k: exog[:, held[k]] if k in held else frame[k].array.copy() for k in names}
    return pd.DataFrame(columns, frame.index, copy=False)


def computed(terms: dict[str, list[int]]) -> dict[str, list[int]]:
    """Keep the terms that are more than a column, or the levels of one."""
    return {k: v for k, v in terms.items() if not re.fullmatch(r"\w+|C\(\w+\)", k)}


def first_difference(
    terms: dict[str, list[int]], built: Array, fitted: Array, rows: Any, tolerance: float
) -> str | None:
    """Name the first term whose columns are not some rows of `fitted`, relative to their size."""
    for term, span in terms.items():
        size = np.abs(np.nan_to_num(fitted[:, span], posinf=0, neginf=0)).max(axis=0)
        if not np.isclose(built[:, span], fitted[:, span][rows], 0, tolerance * size, True).all():
            return term
    return None


def _as_rows(data: Any, wanted: list[str]) -> pd.DataFrame:
    """Read a table, a Series as one row, or a list as records."""
    if isinstance(data, pd.Series):
        data = data.to_frame().T
    return as_frame(pd.DataFrame(data) if isinstance(data, list) else data, wanted)
