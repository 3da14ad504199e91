"""Read a table of numbers, and new rows of the same columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import abridged, as_floats, as_frame, column_names, is_table
from robustmodels.data.data import Labels
from robustmodels.data.response import code_response
from robustmodels.data.rows import (
    all_rows,
    column_titles,
    is_finite,
    narrow,
    require_finite,
    require_rows,
)


def read_matrix(data: Any, name: str = "data") -> tuple[Array, Labels]:
    """Read a table of numbers, dropping the rows that have a missing value.

    Parameters
    ----------
    data : array_like, Series or table
        One row per observation. One dimension is read as one column.
    name : str
        What error messages call the data.

    Returns
    -------
    matrix : ndarray of shape (n, p)
        Finite float64. It may be a view of `data`, and must not be written to.
    labels : Labels
        Unnamed columns are called x1, x2 and so on.
    """
    matrix, index, names = _numbers(data, name)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if not matrix.shape[1]:
        raise ValueError(f"{name} has no columns")
    names = names or [f"x{j + 1}" for j in range(matrix.shape[1])]
    labels = all_rows(index, len(matrix), names)
    cause = f"every row of {name} has a missing value"
    if not is_finite(matrix):
        gaps = np.isnan(matrix)
        if gaps.all(axis=0).any():
            cause = f"column {names[gaps.all(axis=0).argmax()]!r} of {name} is all missing"
        complete = np.asarray(~gaps.any(axis=1))
        matrix, labels = matrix[complete], narrow(labels, complete)
        require_finite(matrix, column_titles(names), labels.rows)
    require_rows(labels, cause)
    return matrix, labels


def _numbers(data: Any, name: str) -> tuple[Array, pd.Index | None, list[str] | None]:
    """Split data into its numbers, its row labels and its column names."""
    if is_table(data) and not isinstance(data, pd.DataFrame):
        data = as_frame(data)
    matrix = as_floats(data, name)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"{name} must have one or two dimensions, not shape {matrix.shape}")
    if isinstance(data, pd.Series):
        return matrix, data.index, None if data.name is None else [str(data.name)]
    if isinstance(data, pd.DataFrame):
        return matrix, data.index, [str(column) for column in data]
    return matrix, None, None


@dataclass(frozen=True)
class MatrixEncoder:
    """Encodes new rows for a fit without a formula: ``MatrixEncoder.of(labels).exog(new)``.

    Columns are matched by name when the training data and the new data both name them, and by
    position otherwise. One dimension is one row, unless the fit had a single column.
    """

    columns: list[str]
    named: bool
    classes: list[Any] | None = None

    @classmethod
    def of(cls, labels: Labels) -> "MatrixEncoder":
        """Make the encoder for the data that `labels` describes."""
        return cls(labels.columns, labels.pandas)

    def exog(self, data: Any) -> tuple[Array, pd.Index | None]:
        width = len(self.columns)
        if isinstance(data, pd.Series) and width > 1:
            data = data.to_frame().T
        if self.named and is_table(data):
            data = self._by_name(data)
        matrix, index, _ = _numbers([data] if np.isscalar(data) else data, "the new data")
        if matrix.ndim == 1:
            matrix = matrix[:, None] if width == 1 else matrix[None, :]
        if matrix.shape[1] != width:
            raise ValueError(
                f"the new data has {matrix.shape[1]} columns, but the fit has {width}: "
                f"{abridged(self.columns)}"
            )
        rows = pd.RangeIndex(len(matrix)) if index is None else index
        require_finite(matrix, column_titles(self.columns), rows, gaps=True)
        return matrix, index

    def endog(self, data: Any) -> tuple[Array, Array | None]:
        return code_response(data, self.classes, "the new response")

    def _by_name(self, data: Any) -> Any:
        given = column_names(data)
        if list(map(str, given)) == self.columns:
            return data
        keys = {str(key): key for key in given}
        return as_frame(data, [keys.get(column, column) for column in self.columns])
