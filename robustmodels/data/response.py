"""Code responses: classes as their positions, successes and failures as proportions."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import abridged, as_floats, level_codes
from robustmodels.data.factors import Categorical, Factor
from robustmodels.data.rows import first_label
from robustmodels.data.syntax import Expression


@dataclass(frozen=True)
class Response:
    """The left side of a formula: one factor, or successes and failures.

    `classes` are the levels of a categorical response, in coded order.
    """

    factors: list[Factor]
    classes: list[Any] | None = None

    @classmethod
    def learn(cls, side: Expression, frame: pd.DataFrame) -> "Response":
        """Learn levels and transforms from `frame`."""
        return cls([Factor.learn(piece, frame)[0] for term in side.terms() for piece in term])

    @property
    def needs(self) -> list[str]:
        """The columns named."""
        return list(dict.fromkeys(name for f in self.factors for name in f.expression.needs))

    @property
    def levels(self) -> list[Any] | None:
        """The levels of a categorical response, in the factor's order."""
        return self.factors[0].levels if len(self.factors) == 1 else None

    def code(self, frame: pd.DataFrame) -> tuple[Array, Array | None]:
        """Give the response and its trials, as `code_response` does."""
        evaluated = (factor.values(frame) for factor in self.factors)
        values = [value.data if isinstance(value, Categorical) else value for value in evaluated]
        if self.levels is not None and self.classes is not None:
            positions = [
                self.classes.index(c) if c in self.classes else np.nan for c in self.levels
            ]
            return np.append(positions, np.nan)[values[0]], None
        if any(f.levels not in (None, [False, True]) for f in self.factors):
            raise ValueError("successes and failures must both be numbers")
        numbers = np.column_stack(values)
        table = numbers if numbers.shape[1] == 1 else pd.DataFrame(numbers, frame.index)
        return code_response(table, self.classes, "the response")


def event_last(classes: list[Any], name: str) -> list[Any]:
    """Put last the one of two classes that reads as the event, or else leave the later one."""
    if len(classes) != 2:
        raise ValueError(
            f"the response {name!r} must be numeric or have two values, but has {len(classes)}: "
            f"{abridged(classes)}" + ("; for more classes pass sm.MNLogit" if classes[2:] else "")
        )
    event = re.compile(r"yes|y|true|1|success|positive|present|case|event", re.IGNORECASE)
    absence = re.compile(r"(no|not|non)([\W_].*)?|none|false|0|control", re.IGNORECASE)
    return sorted(
        classes, key=lambda c: bool(event.fullmatch(str(c))) - bool(absence.fullmatch(str(c)))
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
