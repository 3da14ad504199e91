"""Read the new rows that a regression is to predict or weigh."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.data import MatrixEncoder, align, as_floats
from robustmodels.data.columns import as_frame, column_names, is_table
from robustmodels.data.rows import all_rows
from robustmodels.models.nonlinear import Nonlinear, row_labels
from robustmodels.models.regression import Regression


def read_rows(
    fitted: Regression, exog: Any, offset: Any, exposure: Any, transform: bool, used: dict[str, str]
) -> tuple[Regression, pd.Index | None]:
    """Return a copy of a regression that has these rows, and their labels.

    `used` names the columns that held the fit's offset and exposure.
    """
    data = fitted.data
    if isinstance(fitted, Nonlinear):
        rows: Regression = fitted.at(exog)
        index = row_labels(exog)
    else:
        encoder = data.encoder if transform or not data.formula else MatrixEncoder.of(data.labels)
        matrix, index = encoder.exog(exog)
        rows = copy(fitted)
        rows.design, rows.nobs = Design(matrix), len(matrix)
    if exposure is not None and fitted.family.link.name != "Log":
        raise ValueError("exposure needs a family with the log link; otherwise pass offset")

    def read(name: str, given: Any, needed: Array | None, neutral: int) -> Array:
        if given is None and is_table(exog) and used.get(name) in column_names(exog):
            given = used.get(name)
        if given is None and needed is not None:
            hint = f", or add the column {used[name]!r}" if name in used else ""
            raise ValueError(
                f"the model has an {name}, so new rows need one: pass {name}= "
                f"({neutral} leaves it out){hint}"
            )
        return per_row(neutral if given is None else given, name, exog, index, rows.nobs)

    rows.offset = read("offset", offset, data.offset, 0)
    rows.offset += np.log(read("exposure", exposure, data.log_exposure, 1))
    return rows, index


def per_row(values: Any, name: str, exog: Any, index: pd.Index | None, nrows: int) -> Array:
    """Read a number, a column's name, or one number for each new row."""
    if isinstance(values, str):
        values = as_frame(exog, [values])[values].to_numpy()
    elif np.ndim(values):
        values = align(values, all_rows(index, nrows, []), name)
    numbers = np.ones(nrows) * as_floats(values, name).ravel()
    if np.isinf(numbers).any():
        raise ValueError(f"{name} must be finite")
    if name != "offset" and (numbers <= 0).any():
        raise ValueError(f"{name} must be positive")
    return numbers
