"""Categorical columns: their levels, their codes, and the mistakes that look like one."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import abridged, first_text

# Up to here a factor is cheap to build, and the fit can say whether there are rows enough.
FEW_LEVELS = 50
# A design of more numbers than this takes over 4 GB; it comes from a factor that is really an id.
MAX_FACTOR_CELLS = 2**29
# No regression takes more columns, so they need not be built to be refused.
MAX_FACTOR_COLUMNS = 5000
# Numbers as spreadsheets write them: "1,5", "1 200", "$3", "12%", "<0.1".
WRITTEN_NUMBER = re.compile(r"\s*[<>]?[-+−]?[$€£]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?\s*[%$€£]?\s*")
# Enough distinct values to tell numbers from words.
TEXT_SAMPLE = 1000
WRAP_IT = "; if it is a factor, wrap it in C()"


def is_text(column: pd.Series) -> bool:
    """Tell whether a column holds nothing but strings and gaps, and is not yet categorical."""
    return pd.api.types.infer_dtype(column, skipna=True) == "string"


def as_factor(column: pd.Series) -> pd.Series:
    """Make a column categorical, with only the levels that occur in it."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype("category")
    values = column.array
    all_used = len(values.categories) == np.count_nonzero(pd.unique(values.codes) >= 0)
    return column if all_used else column.cat.remove_unused_categories()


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


def is_too_wide(ncols: int, nrows: int) -> bool:
    """Tell whether factors make more columns than can be fitted."""
    return ncols > MAX_FACTOR_COLUMNS or ncols * nrows > MAX_FACTOR_CELLS


def refuse_identifier(column: pd.Series) -> None:
    """Raise if a factor has too many levels to be one."""
    levels, nrows = column.nunique(), len(column)
    if levels > FEW_LEVELS and (2 * levels > nrows or is_too_wide(levels, nrows)):
        raise ValueError(
            f"{column.name!r} has {levels} levels in {nrows} rows, too many for a factor; leave it "
            "out if it is an identifier, or merge its rare levels"
        )


def refuse_written_numbers(column: pd.Series, way_out: str = "") -> None:
    """Raise if a text column is mostly numbers, which a stray entry or a comma made text."""
    distinct = column.unique()
    sample = [str(value) for value in distinct[:TEXT_SAMPLE].tolist() if not pd.isna(value)]
    if 2 * sum(bool(WRITTEN_NUMBER.fullmatch(value)) for value in sample) > len(sample):
        example = first_text(pd.Series(distinct))
        raise ValueError(
            f"{column.name!r} holds numbers as text, such as {example!r}. Convert it with "
            f"pd.to_numeric, or read the file with decimal= or na_values={way_out}"
        )
