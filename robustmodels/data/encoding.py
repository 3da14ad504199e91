"""Encode new rows as a formula encoded the training rows."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import as_floats, as_frame
from robustmodels.data.levels import level_codes
from robustmodels.data.response import Response
from robustmodels.data.rows import column_titles, require_finite
from robustmodels.data.syntax import Expression

# A formula that calls one of these must be evaluated before any row is dropped.
NEIGHBOURS = re.compile(r"\b([bf]fill|interpolate|shift|lag|diff|pct_change|rolling|cumsum)\(")
GAPS = re.compile(r"\b(fillna|isna|isnan|isnull|notna|notnull|isfinite|nan_to_num)\(")


def sees_every_row(side: Expression) -> bool:
    """Tell whether a side of a formula looks at missing values or at neighbouring rows."""
    return bool(GAPS.search(side.code) or NEIGHBOURS.search(side.code))


class Builder(Protocol):
    """Builds a formula's columns: a `Design`, or what formulaic made for statsmodels."""

    @property
    def names(self) -> list[str]:
        """The name of each column."""

    @property
    def terms(self) -> dict[str, list[int]]:
        """The columns of each term."""

    def build(self, frame: pd.DataFrame) -> Array:
        """Return one row for each row of `frame`."""


@dataclass(frozen=True)
class FormulaEncoder:
    """The `Encoder` of a formula. `covariates` holds the training rows of what `side` names."""

    side: Expression
    design: Builder
    response: Response
    covariates: pd.DataFrame

    def exog(self, data: Any) -> tuple[Array, pd.Index]:
        frame = self._conformed(data)
        usable = np.ones(len(frame), bool)
        if not sees_every_row(self.side):
            for _, column in frame.items():
                usable &= pd.notna(column.array)
        if self._sample_dependence and not frame[usable].equals(self.covariates):
            raise ValueError(
                f"{self._sample_dependence}, so new rows cannot be encoded like the fitted ones; "
                "compute it as a column of the data"
            )
        if len(frame) and usable.all():
            matrix = self.design.build(frame)
        else:
            matrix = np.full((len(frame), len(self.design.names)), np.nan, order="F")
            if usable.any():
                matrix[usable] = self.design.build(frame[usable])
        require_finite(matrix, column_titles(self.design.names), frame.index, gaps=True)
        return matrix, frame.index

    def endog(self, data: Any) -> tuple[Array, Array | None]:
        return self.response.code(as_frame(_as_table(data), self.response.needs))

    def _conformed(self, data: Any) -> pd.DataFrame:
        """Give the columns that were numbers or categoricals in training those types again."""
        frame, changed = as_frame(_as_table(data), self.side.needs), {}
        for name, dtype in self.covariates.dtypes.items():
            if dtype.kind in "iuf" and frame[name].dtype.kind not in "iuf":
                changed[name] = as_floats(frame[name], f"column {name!r}")
            elif isinstance(dtype, pd.CategoricalDtype):
                codes = level_codes(frame[name], dtype.categories.tolist(), repr(name))
                changed[name] = pd.Categorical.from_codes(codes, dtype=dtype)
        return frame.assign(**changed) if changed else frame

    @cached_property
    def _sample_dependence(self) -> str | None:
        """Name a term, such as a rank, whose value at a row changes with the other rows."""
        computes = re.search(r"[(.\[{]", self.side.code) or self.side.variables
        if not computes or NEIGHBOURS.search(self.side.code):
            return None
        sample = self.covariates.iloc[:: max(len(self.covariates) // 200, 1)]
        # Extreme rows on their own have a centre, a range and ranks least like the sample's.
        order = sample.select_dtypes("number").to_numpy(float, na_value=0).argsort(axis=0)
        subsets = [np.arange(len(sample) // 2 + 1), *order[:2].T[:5], *order[-2:].T[:5]]
        try:
            together = self.design.build(sample)
            for rows in subsets:
                apart = self.design.build(sample.iloc[rows])
                if term := first_difference(self.design.terms, apart, together[rows]):
                    return f"{term!r} depends on the other rows"
        except ValueError as error:
            return f"the formula fails on a part of the rows ({error})"
        return None


def first_difference(terms: dict[str, list[int]], built: Array, expected: Array) -> str | None:
    """Name the first term whose columns are not as expected, to single precision."""
    with np.errstate(invalid="ignore"):
        differs = np.abs(built - expected) > 1e-4 * np.abs(expected).max(axis=0)
    return next((term for term, span in terms.items() if differs[:, span].any()), None)


def _as_table(data: Any) -> Any:
    """Read a Series as one row, and a list as records."""
    if isinstance(data, pd.Series):
        return data.to_frame().T
    return pd.DataFrame(data) if isinstance(data, list) else data
