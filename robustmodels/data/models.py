"""Read an unfitted statsmodels model, without changing it."""

import inspect
import re
from collections import ChainMap
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import Logit, MNLogit, NegativeBinomial, Poisson, Probit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from robustmodels.arrays import Array
from robustmodels.data import engines
from robustmodels.data.assembly import checked, private_family, take
from robustmodels.data.columns import as_floats, as_frame, column_names
from robustmodels.data.data import Labels, RegressionData
from robustmodels.data.design import (
    FormulaDesign,
    FormulaEncoder,
    numeric_columns,
    response_levels,
)
from robustmodels.data.factors import WRAP_IT, refuse_written_numbers
from robustmodels.data.matrix import MatrixEncoder
from robustmodels.data.rows import all_rows, column_titles, narrow, require_rows
from robustmodels.data.variables import Expression, look_up, scan, split_sides

# Exact classes: statsmodels' subclasses of these (GEE, GLMGam, ...) mean other things.
FAMILY_OF: dict[type, Any] = {
    OLS: lambda model: families.Gaussian(),
    WLS: lambda model: families.Gaussian(),
    GLM: lambda model: private_family(model.family),
    Logit: lambda model: families.Binomial(),
    Probit: lambda model: families.Binomial(families.links.Probit()),
    Poisson: lambda model: families.Poisson(),
    NegativeBinomial: lambda model: families.NegativeBinomial(alpha=1.0),
    MNLogit: lambda model: None,
}
# Other models store, and then ignore, the per-row arguments that they do not take.
TAKEN_BY = {
    "offset": (GLM, Logit, Probit, Poisson, NegativeBinomial),
    "exposure": (GLM, Poisson, NegativeBinomial),
    "weights": (WLS,),
    "var_weights": (GLM,),
    "freq_weights": (GLM,),
    "n_trials": (GLM,),
}
# Enough rows for all but a rare level's column to vary.
GLANCE_ROWS = 1000


def read_model(model: Any) -> RegressionData:
    """Read the data of an unfitted statsmodels model.

    Parameters
    ----------
    model : OLS, WLS, GLM, Logit, Probit, Poisson, NegativeBinomial or MNLogit
        A `RegressionData` is passed through.

    Returns
    -------
    RegressionData
        Its arrays are the model's own wherever no conversion is needed and no row is dropped.
    """
    if isinstance(model, RegressionData):
        return model
    _refuse_unsupported(model)
    kind, labels = type(model), _labels(model)
    require_rows(labels, "every row has a missing value")
    endog, name, classes = _response(model)
    # A fitted GLM has `weights` too, but they are those of its last iteration.
    weights_name = "weights" if kind is WLS else "var_weights"
    terms: dict[str, list[int]] = {}
    for j, column in enumerate(labels.columns):
        terms.setdefault(column, []).append(j)
    data = RegressionData(
        exog=_exog(model, labels),
        endog=endog,
        family=FAMILY_OF[kind](model),
        model_name=kind.__name__,
        response_name=name,
        labels=labels,
        encoder=MatrixEncoder(labels.columns, hasattr(model.data.orig_exog, "columns"), classes),
        terms=terms,
        estimates_alpha=getattr(model, "loglike_method", None) == "nb2",
        offset=_optional(model, "offset"),
        log_exposure=_optional(model, "exposure"),
        var_weights=_optional(model, weights_name),
        trials=_optional(model, "n_trials"),
        counts=_optional(model, "freq_weights"),
        classes=classes,
    )
    if isinstance(getattr(model, "formula", None), str) and hasattr(model.data, "frame"):
        data = _with_formula(data, model)
    if kind is MNLogit and hasattr(model.data, "missing_row_idx") and np.isnan(endog).any():
        data = take(data, ~np.isnan(endog))
    return checked(data, weights_name)


def _refuse_unsupported(model: Any) -> None:
    kind = type(model)
    if inspect.isclass(model):
        raise TypeError(f"pass a model such as sm.OLS(y, X), not the class {model.__name__}")
    if hasattr(model, "params") and hasattr(model, "model"):
        raise TypeError("this is a fitted result; pass the model before .fit()")
    if hasattr(model, "problem") and hasattr(model, "rule"):
        raise TypeError("this is already a RobustModel; pass the statsmodels model itself")
    if kind not in FAMILY_OF:
        raise TypeError(
            f"{kind.__name__} is not supported; pass an unfitted statsmodels "
            f"{', '.join(known.__name__ for known in FAMILY_OF)}, or use from_formula"
        )
    if getattr(model, "loglike_method", None) == "nb1":
        raise ValueError(
            "loglike_method='nb1' is not supported; pass sm.Poisson, whose robust fit estimates "
            "the same kind of overdispersion, or use 'nb2'"
        )
    if model.exog is None or model.endog is None:
        raise ValueError("the model has no data: it was built without exog, or had remove_data()")


def _labels(model: Any) -> Labels:
    index, dropped = model.data.row_labels, getattr(model.data, "missing_row_idx", [])
    labels = all_rows(None, len(model.exog) + len(dropped), _column_names(model))
    if len(dropped):
        kept = np.ones(labels.supplied, dtype=bool)
        kept[dropped] = False
        labels = narrow(labels, kept)
    return labels if index is None else replace(labels, rows=index, pandas=True)


def _column_names(model: Any) -> list[str]:
    data, exog = model.data, model.exog
    if isinstance(data.orig_exog, np.ndarray) and len(exog) > GLANCE_ROWS:
        # To name a bare array's columns statsmodels seeks the constant by their variances, which
        # costs as much as a fit. It finds the same in a few rows where every other column varies.
        few = exog[:: len(exog) // GLANCE_ROWS]
        level = [j for j in np.flatnonzero((few == few[0]).all(axis=0)) if j != data.const_idx]
        data = copy(data)
        data.exog = np.vstack([few, *(exog[(exog[:, j] != exog[0, j]).argmax()] for j in level)])
    with np.errstate(all="ignore"):  # A gross value overflows its column's variance.
        names = data.xnames
    # NegativeBinomial appends "alpha".
    return [str(name) for name in names[: exog.shape[1]]]


def _exog(model: Any, labels: Labels) -> Array:
    if model.exog.dtype != object:
        return as_floats(model.exog, "exog")
    titles = column_titles(labels.columns)
    return np.array([as_floats(*pair) for pair in zip(model.exog.T, titles, strict=True)]).T


def _optional(model: Any, name: str) -> Array | None:
    values = getattr(model, name, None)
    if values is None or type(model) not in TAKEN_BY[name]:
        return None
    return np.broadcast_to(as_floats(values, name).ravel(), len(model.exog))


def _response(model: Any) -> tuple[Array, str, list[Any] | None]:
    """Give the response, its name and its classes."""
    names = model.endog_names
    name = str(names[0] if isinstance(names, list) else names)
    if type(model) is MNLogit:
        given = model.data.orig_endog
        if np.ndim(given) == 2 and np.shape(given)[1] > 1:
            classes = pd.DataFrame(given).columns
        else:
            classes = pd.Categorical(np.ravel(given) if np.ndim(given) == 2 else given).categories
        # statsmodels turns a missing class into a row of zeros, and that into the first class.
        dummies = np.asarray(model.wendog, dtype=np.float64).reshape(len(model.wendog), -1)
        used = dummies.any(axis=0)
        codes = np.where(dummies.any(axis=1), dummies[:, used].argmax(axis=1), np.nan)
        return codes, name, classes[used].tolist()
    endog = as_floats(model.endog, f"the response {name!r}")
    if endog.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"the response has {endog.shape[1]} columns, {names}; it must be one numeric column, "
            "unless the family is Binomial"
        )
    boolean = np.asarray(model.data.orig_endog).dtype == bool and not isinstance(names, list)
    return endog.ravel(), name, [False, True] if boolean else None


def _with_formula(data: RegressionData, model: Any) -> RegressionData:
    """Add what the model's formula knows: its terms, its variables and how to encode new rows."""
    texts, columns = split_sides(model.formula), column_names(model.data.frame)
    left, right = (scan(text, columns, alias=False) for text in texts)
    frame = as_frame(model.data.frame, list(left.uses | right.uses))
    namespace = look_up(left.names | right.names, _callers_scope())
    spec = getattr(model.data, "model_spec", None) or model.data.design_info
    design = FormulaDesign(right, engines.adopt(spec, right, namespace), numeric_columns(frame))
    _refuse_accidental_factors(design, frame)
    response = left.sole_column() or _left_design(model, left, frame, namespace)

    name, classes = data.response_name, data.classes
    levels = _levels(response, frame)
    if data.family is None or levels is not None:
        name = texts[0]
    if levels is not None and isinstance(model.endog_names, list):
        # Of a factor's two dummies, statsmodels counts the first as the successes.
        classes = [_level_named(column, levels) for column in model.endog_names[::-1]]
    elif levels == [False, True]:
        classes = levels

    covariates = None
    if len(frame) == data.labels.supplied:
        rows = slice(None) if data.labels.positions is None else data.labels.positions
        covariates = frame[list(right.uses)].iloc[rows].copy().set_axis(data.labels.rows)
    return replace(
        data,
        response_name=name,
        classes=classes,
        encoder=FormulaEncoder(design, response, classes),
        terms=design.terms,
        formula=model.formula,
        covariates=covariates,
    )


def _refuse_accidental_factors(design: FormulaDesign, frame: pd.DataFrame) -> None:
    """Raise if statsmodels has made a factor of numbers, because they are text or objects."""
    for code in design.engine.levels:
        name = scan(code, list(frame), alias=False).sole_column()
        if name and not code.startswith("C(") and frame[name].dtype != "category":
            refuse_written_numbers(frame[name], WRAP_IT)


def _left_design(
    model: Any, left: Expression, frame: pd.DataFrame, namespace: dict[str, Any]
) -> FormulaDesign | str:
    given = model.data.orig_endog
    spec = getattr(given, "design_info", None) or getattr(given, "model_spec", None)
    if spec is not None:
        return FormulaDesign(left, engines.adopt(spec, left, namespace), numeric_columns(frame))
    try:
        return FormulaDesign.train(replace(left, code=f"0 + {left.code}"), frame, namespace)[0]
    except ValueError:
        # Its function is out of reach. The fit needs none; new responses must come computed.
        return left.code


def _levels(response: FormulaDesign | str, frame: pd.DataFrame) -> list[Any] | None:
    if isinstance(response, FormulaDesign):
        return response_levels(response)
    if response not in frame or frame[response].dtype.kind in "iuf":
        return None
    column = frame[response]
    return [False, True] if column.dtype.kind == "b" else pd.Categorical(column).categories.tolist()


def _level_named(dummy: Any, levels: list[Any]) -> Any:
    """Find the level that a dummy column such as ``y[no]`` stands for."""
    pattern = r"\[(T\.)?{}\]$"
    found = (c for c in levels if re.search(pattern.format(re.escape(str(c))), str(dummy)))
    return next(found, dummy)


def _callers_scope() -> ChainMap[str, Any]:
    """Gather the variables of the calling code, since formulaic keeps none that it has used."""
    scopes, frame = [], inspect.currentframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("robustmodels."):
            scopes += [frame.f_locals, frame.f_globals]
        frame = frame.f_back
    return ChainMap(*scopes)
