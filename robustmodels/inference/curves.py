"""The variables of a user's curve, in whichever form its function takes them."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.backends.curve import Curve
from robustmodels.data.variables import Variables, assigned, probe
from robustmodels.inference.predictors import FunctionPredictor


def curve_predictor(curve: Curve, params: Array, supplied: int) -> FunctionPredictor:
    """Describe a curve by those columns of its x that it depends on.

    `supplied` is the number of rows in x, before any was dropped.
    """
    given = _columns(curve.x, supplied)
    series = {name for name, column in given.items() if isinstance(column, pd.Series)}
    whole = pd.DataFrame({k: v.array if k in series else np.asarray(v) for k, v in given.items()})
    if whole.empty:
        raise ValueError("effects need x to be a vector, a matrix, or a table of named columns")
    whole = whole.iloc[curve.rows].reset_index(drop=True)
    # x keeps whole numbers only if f needs them as indices.
    indices = [name for name, dtype in whole.dtypes.items() if dtype.kind == "i"]

    def predict(params: Array, rows: pd.DataFrame) -> Array:
        table = assigned(whole.iloc[rows.index], dict(rows.items()))
        table = table.astype(dict.fromkeys(indices, int))
        columns = {k: v if k in series else v.to_numpy() for k, v in table.items()}
        x = _with_columns(curve.x, supplied, columns)
        return replace(curve, x=x, rows=slice(None), start=params, undefined=np.nan)(params)

    few = whole.iloc[probe(len(whole))]
    try:
        fitted = predict(params, few)
        np.testing.assert_allclose(fitted, curve(params)[few.index], 1e-9)
    except (AssertionError, ValueError, IndexError):
        raise ValueError(
            "f's value at a row depends on more than that row of x, so the curve has no effects; "
            "compare predict() at two values of x"
        ) from None

    def matters(name: Any) -> bool:
        ends = whole[name].dropna().drop_duplicates()
        trials = (
            predict(params, assigned(few, {name: v})) for v in ends.iloc[:: len(ends) // 20 + 1]
        )
        return any(not np.array_equal(trial, fitted) for trial in trials)

    frame = whole.astype(dict.fromkeys(indices, "category"))[list(filter(matters, whole))]
    return FunctionPredictor(variables=Variables(frame), predict=predict)


def _columns(x: Any, nrows: int) -> dict[Any, Any]:
    """Name the parts of x that have a value for each row."""
    if isinstance(x, np.ndarray):
        vectors = x if x.shape[-1] == nrows else x.T
        named = {"x": x} if x.ndim == 1 else {f"x{j + 1}": v for j, v in enumerate(vectors)}
    elif hasattr(x, "columns"):
        named = {name: x[name] for name in x.columns}
    else:
        named = dict(x if isinstance(x, Mapping) else getattr(x, "__dict__", {}))
    return {name: v for name, v in named.items() if np.shape(v) == (nrows,)}


def _with_columns(x: Any, nrows: int, columns: dict[Any, Array]) -> Any:
    """Put other `columns` in the form of x."""
    if isinstance(x, np.ndarray):
        vectors = np.array(list(columns.values()))
        return vectors[0] if x.ndim == 1 else vectors if x.shape[-1] == nrows else vectors.T
    if hasattr(x, "columns"):
        return type(x)(columns)
    if isinstance(x, Mapping):
        return {**x, **columns}
    x = copy(x)
    vars(x).update(columns)
    return x
