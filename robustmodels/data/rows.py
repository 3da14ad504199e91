"""Which rows are in use: dropping them, naming them, and aligning arguments with them."""

from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, blocks, sum_blocks
from robustmodels.data.columns import as_frame, is_table
from robustmodels.data.data import Labels
from robustmodels.data.lazy import refuse_dask


def all_rows(index: pd.Index | None, nrows: int, columns: list[str]) -> Labels:
    """Label an input from which no row has been dropped."""
    rows = pd.RangeIndex(nrows) if index is None else index
    return Labels(rows, columns, index is not None, None, nrows)


def narrow(labels: Labels, keep: Array) -> Labels:
    """Keep some of the rows in use, given as a mask or as positions among them."""
    if keep.dtype == bool and keep.all():
        return labels
    positions = np.arange(labels.supplied)[labels.selection]
    return replace(labels, rows=labels.rows[keep], positions=positions[keep])


def first_label(rows: pd.Index, mask: Array) -> str:
    """Write the label of the first row that `mask` marks."""
    position = int(np.argmax(mask))
    label = rows[position : position + 1].tolist()[0]
    return repr(label) if isinstance(label, str) else str(label)


def is_finite(values: Array) -> bool:
    """Tell whether every value is finite, in one pass when it is so."""
    with np.errstate(all="ignore"):
        sums = sum_blocks(lambda rows: values[rows].sum(), blocks(len(values), values[:1].size))
    return bool(np.isfinite(sums) or np.isfinite(values).all())


def require_finite(values: Array, names: list[str], rows: pd.Index, gaps: bool = False) -> None:
    """Raise at the first infinity, or NaN unless `gaps`, naming its column and row."""
    if is_finite(values):
        return
    table = values.reshape(len(values), -1)
    faulty = np.isinf(table) if gaps else ~np.isfinite(table)
    if faulty.any():
        row, column = np.argwhere(faulty)[0]
        where = f"at row {first_label(rows, faulty[:, column])}"
        if np.isnan(table[row, column]):
            raise ValueError(f'{names[column]} is missing {where}; pass missing="drop" or fill it')
        raise ValueError(f"{names[column]} is infinite {where}; correct the value or drop the row")


def require_rows(labels: Labels, cause: str, keep: Array | bool = True) -> None:
    """Raise if no row is in use, or if `keep` marks none."""
    if not len(labels.rows) or not np.any(keep):
        raise ValueError(f"no rows are left: {cause if labels.supplied else 'the data is empty'}")


def column_titles(names: Any) -> list[str]:
    """Name columns as messages do."""
    return [f"column {name!r}" for name in names]


def column_gaps(table: pd.DataFrame, names: Container[str]) -> dict[str, Array]:
    """Mark the missing values of those of some columns that have any, under their titles."""
    marks = zip(table, column_titles(table), table.isna().to_numpy().T, strict=True)
    return {title: gap for name, title, gap in marks if name in names and gap.any()}


def align(values: Any, labels: Labels, name: str) -> Array:
    """Take a per-row argument to the rows in use.

    Parameters
    ----------
    values : array_like, Series or DataFrame
        Of any dtype, with one entry for each row supplied or for each row in use. pandas
        objects are matched by label when the data was labelled.
    labels : Labels
    name : str
        What error messages call the argument.

    Returns
    -------
    ndarray
        One entry, or row of entries, for each row in use.
    """
    refuse_dask(values, name)
    if labels.pandas and isinstance(values, pd.Series | pd.DataFrame):
        matches = _match_labels(values.index, labels, name)
        if matches is not None:
            return values.to_numpy()[matches]
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()  # Masked entries become None.
    array = as_frame(values).to_numpy() if is_table(values) else np.asarray(values)
    if array.ndim and len(array) == labels.supplied:
        return array[labels.selection]
    if array.ndim and len(array) == len(labels.rows):
        return array
    in_use = "" if labels.positions is None else f" (or {len(labels.rows)}, for the rows in use)"
    raise ValueError(
        f"{name} must have one value per row, {labels.supplied}{in_use}, "
        f"but has {len(array) if array.ndim else 'a single one'}"
    )


def _match_labels(index: pd.Index, labels: Labels, name: str) -> Array | slice | None:
    """Find the rows in use in `index`; None if its labels say nothing, so that order decides."""
    rows = labels.rows
    if index.equals(rows):
        return slice(None)
    if len(index) == labels.supplied and index[labels.selection].equals(rows):
        return labels.selection
    way_out = f"give it the data's index, or pass {name} as an array to match rows by position"
    comparable = index.nlevels == rows.nlevels
    found = rows.isin(index) if comparable else np.zeros(len(rows), dtype=bool)
    if not found.any() and index.equals(pd.RangeIndex(len(index))):
        return None
    if not found.all():
        raise ValueError(f"{name} has no entry for row {first_label(rows, ~found)}; {way_out}")
    if not (index.is_unique and rows.is_unique):
        raise ValueError(f"repeated row labels make the order of {name} ambiguous; {way_out}")
    return index.get_indexer(rows)
