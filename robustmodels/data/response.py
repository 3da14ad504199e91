"""Code responses: classes as their positions, successes and failures as proportions."""

import re
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import abridged, as_floats, plain
from robustmodels.data.factors import as_factor, level_codes, refuse_written_numbers
from robustmodels.data.rows import first_label

# Words that name an event or its absence, whichever way the levels happen to be ordered.
EVENT = re.compile(r"yes|y|true|1|success|positive|present|case|event", re.IGNORECASE)
NO_EVENT = re.compile(r"(no|not|non)([\W_].*)?|none|false|0|control", re.IGNORECASE)


def two_classes(column: pd.Series, name: str) -> list[Any] | None:
    """Order the values of a two-valued response with the event last; None if it is numeric."""
    if column.dtype.kind in "iuf":
        return None
    if isinstance(column.dtype, pd.CategoricalDtype):
        return event_last(as_factor(column).cat.categories.tolist(), name)
    values = plain(pd.Series(column.unique(), name=name).dropna())
    if values.dtype.kind in "if":
        return None
    if values.dtype == bool:
        return [False, True]
    if len(values) != 2 and values.dtype == object:
        refuse_written_numbers(values)
    classes = sorted(values, key=lambda value: str(value).casefold())
    return event_last(classes, name)


def event_last(classes: list[Any], name: str) -> list[Any]:
    """Put last the one of two classes that reads as the event, or else leave the later one."""
    if len(classes) != 2:
        raise ValueError(
            f"the response {name!r} must be numeric or have two values, but has {len(classes)}: "
            f"{abridged(classes)}" + ("; for more classes pass sm.MNLogit" if classes[2:] else "")
        )
    return sorted(
        classes, key=lambda c: bool(EVENT.fullmatch(str(c))) - bool(NO_EVENT.fullmatch(str(c)))
    )


def code_response(values: Any, classes: list[Any] | None, name: str) -> tuple[Array, Array | None]:
    """Code a response as numbers, with NaN where it is missing, and give its trials."""
    shape = np.shape(values)
    rows = values.index if isinstance(values, pd.Series | pd.DataFrame) else None
    if classes is not None and shape[1:] in ((), (1,)):
        labels = values if isinstance(values, pd.Series) else np.asarray(values, object).ravel()
        codes = level_codes(labels, classes, name)
        return np.where(codes < 0, np.nan, codes), None
    numbers = np.atleast_1d(as_floats(values, name))
    if shape[1:] in ((), (1,)):
        return numbers.ravel(), None
    if shape[1:] != (2,):
        raise ValueError(f"{name} must be one column, or successes and failures, not shape {shape}")
    faulty = ((numbers < 0) | np.isinf(numbers)).any(axis=1)
    if faulty.any():
        row = first_label(pd.RangeIndex(len(numbers)) if rows is None else rows, faulty)
        raise ValueError(f"{name} has a negative or infinite count at row {row}")
    trials = numbers.sum(axis=1)
    with np.errstate(invalid="ignore"):
        return numbers[:, 0] / trials, trials
