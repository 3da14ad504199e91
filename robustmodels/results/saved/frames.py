"""Store tables, with their labels and dtypes."""

import re
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.results.saved.archive import ZONE, Record

# The dtypes that are stored by name. Any other, such as Arrow's, is inferred from the values.
DTYPES = (
    r"object|str|string|bool|boolean|(u?int|U?Int|[fF]loat)\d+|period\[[\w-]+\]"
    rf"|(datetime|timedelta)64\[\w+(, {ZONE})?\]"
)


def write_frame(frame: pd.DataFrame) -> Record:
    """Describe a table."""
    return {
        "index": write_index(frame.index),
        "columns": write_index(frame.columns),
        "values": [_write_vector(pd.Index(column, column.dtype)) for _, column in frame.items()],
    }


def read_frame(record: Record) -> pd.DataFrame:
    """Invert `write_frame`."""
    index, vectors = read_index(record["index"]), map(_read_vector, record["values"])
    columns = {j: pd.Series(vector, dtype=vector.dtype) for j, vector in enumerate(vectors)}
    frame = pd.DataFrame(columns) if columns else pd.DataFrame(index=index)
    return frame.set_axis(index).set_axis(read_index(record["columns"]), axis=1)


def write_index(index: pd.Index) -> list[Record]:
    """Describe labels, level by level."""
    levels = map(index.get_level_values, range(index.nlevels))
    return [{"name": level.name} | _write_vector(level) for level in levels]


def read_index(levels: list[Record]) -> pd.Index:
    """Invert `write_index`."""
    vectors = [_read_vector(level).set_names([level["name"]]) for level in levels]
    return vectors[0] if len(vectors) == 1 else pd.MultiIndex.from_arrays(vectors)


def shaped(record: Record, key: str, *shape: int | None) -> Array:
    """Return an array of a record, which must have this shape; None stands for any length."""
    array = record[key]
    fits = isinstance(array, np.ndarray) and array.ndim == len(shape)
    if not fits or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(f"its {key!r} does not have the shape that the model needs")
    return array


def _write_vector(values: pd.Index) -> Record:
    if isinstance(values, pd.CategoricalIndex):
        # The unused categories of an identifier are the labels of all the other rows.
        used = values.remove_unused_categories()
        categories = {"categories": _write_vector(used.categories), "ordered": used.ordered}
        return {"dtype": "category", "values": np.asarray(used.codes)} | categories
    dtype: Any = values.dtype
    is_numeric = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
    return {
        "dtype": str(dtype) if re.fullmatch(DTYPES, str(dtype)) else None,
        "values": values.to_numpy() if is_numeric else values.tolist(),
    }


def _read_vector(record: Record) -> pd.Index:
    dtype, values = record["dtype"], record["values"]
    if dtype == "category":
        categories = _read_vector(record["categories"])
        return pd.Index(pd.Categorical.from_codes(values, categories, record["ordered"]))
    if dtype is not None and not re.fullmatch(DTYPES, dtype):
        raise ValueError(f"it names the unknown dtype {dtype!r}")
    # Before pandas 3, "str" would turn a missing label into the text "nan".
    if dtype == "str":
        dtype = pd.Index([""]).dtype
    return pd.Index(values, dtype, tupleize_cols=False)
