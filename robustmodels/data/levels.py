"""Categorical values: their codes, and the mistakes that look like them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import abridged, first_text

# Up to here a factor is cheap to build, and the fit can say whether there are rows enough.
FEW_LEVELS = 50
# No regression takes more columns, so they need not be built to be refused.
MAX_COLUMNS = 5000
# A design of more numbers than this takes over 4 GB; it comes from a factor that is really an id.
MAX_CELLS = 2**29


def without_unused_levels(column: pd.Series) -> pd.Series:
    """Keep only those levels of a pandas categorical that occur in it."""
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
    return ncols > MAX_COLUMNS or ncols * nrows > MAX_CELLS


def refuse_identifier(name: str, nlevels: int, nrows: int) -> None:
    """Raise if a factor has too many levels to be one."""
    if nlevels > FEW_LEVELS and (2 * nlevels > nrows or is_too_wide(nlevels, nrows)):
        raise ValueError(
            f"{name!r} has {nlevels} levels in {nrows} rows, too many for a factor; leave it "
            "out if it is an identifier, or merge its rare levels"
        )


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
