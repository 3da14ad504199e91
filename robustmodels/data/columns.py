"""Containers and dtypes: any table to pandas, any column to NumPy."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from scipy.sparse import issparse

from robustmodels.arrays import Array
from robustmodels.data.lazy import refuse_dask

# What pandas infers from objects, and the dtype that holds them.
INFERRED = {"boolean": bool, "integer": np.int64} | dict.fromkeys(
    ["floating", "mixed-integer-float", "decimal", "empty"], np.float64
)


def is_table(data: Any) -> bool:
    """Tell whether `data` has named columns."""
    fields = isinstance(data, np.ndarray) and data.dtype.names is not None
    return fields or isinstance(data, Mapping) or hasattr(data, "columns")


def column_names(data: Any) -> list[Any]:
    """List the columns of a pandas, polars or Arrow table, a dict or a record array."""
    if not is_table(data):
        raise TypeError(f"data must be a DataFrame or a dict of columns, not {type(data).__name__}")
    if isinstance(data, np.ndarray):
        return list(data.dtype.names or ())
    if isinstance(data, pd.DataFrame | Mapping):
        return list(data)
    return list(data.schema.names if hasattr(data, "num_rows") else data.columns)


def named_or_given(values: Any, table: Any, name: str) -> Any:
    """Return the column of `table` that an argument names, or else the argument itself."""
    if not isinstance(values, str):
        return values
    if table is None:
        raise ValueError(
            f"{name} names the column {values!r}, but this model keeps no table to find it in; "
            "pass the column itself"
        )
    return as_frame(table, [values])[values]


def as_frame(data: Any, wanted: Collection[Any] | None = None) -> pd.DataFrame:
    """Give the wanted columns of a table (by default all) as a pandas frame, without copying."""
    refuse_dask(data, "the data")
    names = column_names(data)
    wanted = names if wanted is None else wanted
    present = Counter(names)
    for name in wanted:
        if name not in present:
            raise ValueError(f"the data lacks the column {name!r}; it has {abridged(names)}")
        if present[name] > 1:
            raise ValueError(f"the data has several columns named {name!r}; rename or drop one")
    if isinstance(data, pd.DataFrame):
        # By position, which spares pandas an index of the names.
        return data if list(wanted) == names else data.take([*map(names.index, wanted)], axis=1)
    columns = {name: _foreign_column(data[name], name) for name in wanted}
    lengths = {name: len(column) for name, column in columns.items() if np.ndim(column)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns differ in length: {lengths}")
    if lengths:
        return pd.DataFrame(columns, copy=False)
    first = data[names[0]] if names else []
    return pd.DataFrame(columns, index=pd.RangeIndex(1 if np.isscalar(first) else len(first)))


def _foreign_column(column: Any, name: Any) -> Any:
    refuse_dask(column, f"column {name!r}")
    if isinstance(column, pd.Series | pd.Categorical) or np.isscalar(column) or column is None:
        return column
    if hasattr(getattr(column, "dtype", None), "categories") and hasattr(column, "to_list"):
        # A polars Enum orders its levels; a polars Categorical does not.
        levels = column.dtype.categories
        return pd.Categorical(
            column.to_list(), levels.to_list() if hasattr(levels, "len") else None
        )
    values = column.to_numpy() if hasattr(column, "to_numpy") else column
    if np.ndim(values) != 1:
        raise ValueError(
            f"column {name!r} must be one-dimensional, not of shape {np.shape(values)}"
        )
    return pd.Series(values, copy=False).array


def plain(column: pd.Series) -> pd.Series:
    """Give a column as bool, int64, float64, text, objects, dates or a pandas categorical."""
    dtype = column.dtype
    if dtype in (np.float64, np.int64, bool, "category") or dtype.kind in "mM":
        return column
    if dtype.kind == "c":
        raise ValueError(f"{column.name!r} holds complex numbers; pass real ones")
    target: Any = {"b": bool, "i": np.int64, "u": np.int64, "f": np.float64}.get(dtype.kind)
    if target is None:
        if infer_dtype(column, skipna=True) == "string":
            return column
        column = column.astype(object)
        target = INFERRED.get(infer_dtype(column, skipna=True))
    gaps = column.isna()
    if target is None or (target is bool and gaps.any()):
        return column.astype(object).mask(gaps, np.nan)
    if gaps.any() or (target is np.int64 and len(column) and column.max() > 2**63 - 1):
        target = np.float64
    values = column.to_numpy(target, na_value=np.nan) if gaps.any() else column.to_numpy(target)
    return pd.Series(values, index=column.index, name=column.name, copy=False)


def first_text(values: pd.Series) -> Any:
    """Find the value that best shows why a column is not numeric."""
    values = values.dropna().astype(object)
    unreadable = values[pd.to_numeric(values, errors="coerce").isna()]
    text = (
        value for value in (unreadable if len(unreadable) else values) if isinstance(value, str)
    )
    return next(text, values.iloc[0])


def level_codes(values: Any, levels: Sequence[Any], name: str) -> Array:
    """Give each value's position among `levels`, or -1 where it is missing."""
    codes, distinct = pd.factorize(values)
    position = {level: code for code, level in enumerate(levels)}
    try:
        return np.array([*(position[level] for level in distinct.tolist()), -1])[codes]
    except KeyError as unseen:
        raise ValueError(
            f"{name} has the level {unseen.args[0]!r}, which the fit has not seen; "
            f"its levels are {abridged(levels)}"
        ) from None


def refuse_written_numbers(distinct: Sequence[Any], name: str) -> None:
    """Raise if a text column's values are mostly numbers, which a stray entry made text."""
    # Numbers as spreadsheets write them: "1,5", "1 200", "$3", "12%", "<0.1".
    number = re.compile(r"\s*[<>]?[-+−]?[$€£]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?\s*[%$€£]?\s*")
    if 2 * sum(bool(number.fullmatch(str(value))) for value in distinct) > len(distinct):
        raise ValueError(
            f"{name!r} holds numbers as text, such as {first_text(pd.Series(distinct))!r}. Convert "
            "it with pd.to_numeric, or read the file with decimal= or na_values=; if it is a "
            "factor, wrap it in C()"
        )


def as_floats(values: Any, name: str) -> Array:
    """Convert numbers in any container and dtype to float64, with NaN where one is missing.

    Parameters
    ----------
    values : array_like, Series or table
        A float64 array is returned as it is, without a copy.
    name : str
        What error messages call the values.

    Returns
    -------
    ndarray
        Of the same shape. Infinities are left in.
    """
    refuse_dask(values, name)
    if issparse(values):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if isinstance(values, np.ma.MaskedArray) and not is_table(values):
        return np.where(np.ma.getmaskarray(values), np.nan, as_floats(values.data, name))
    if is_table(values):
        frame = values if isinstance(values, pd.DataFrame) else as_frame(values)
        if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in frame.dtypes):
            return frame.to_numpy(np.float64)
        columns = [as_floats(column, f"column {key!r} of {name}") for key, column in frame.items()]
        return np.array(columns).T
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"the rows of {name} differ in length") from error
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    flat = pd.Series(np.asarray(values, dtype=object).ravel(), dtype=object)
    given = flat[flat.notna()]
    try:
        if array.dtype.kind in "cmM" or any(isinstance(value, str | bytes) for value in given):
            raise TypeError
        numbers = flat.mask(flat.isna(), np.nan).to_numpy(np.float64)
    except (TypeError, ValueError):
        culprit = array.flat[0] if array.dtype.kind in "cmM" else first_text(given)
        raise ValueError(
            f"{name} must hold real numbers, but holds {culprit!r}; convert it or leave it out"
        ) from None
    return numbers.reshape(array.shape)


def abridged(values: Any, most: int = 8) -> str:
    """Write a list for a message, cut if it is long."""
    values = list(values)
    return ", ".join(map(repr, values[:most])) + (", ..." if len(values) > most else "")
