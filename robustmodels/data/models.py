"""Read an unfitted statsmodels model, without changing it."""

import inspect
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import Logit, MNLogit, NegativeBinomial, Poisson, Probit
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from robustmodels.arrays import Array
from robustmodels.data.assembly import checked, private_family, take
from robustmodels.data.columns import as_floats
from robustmodels.data.data import Labels, RegressionData
from robustmodels.data.matrix import MatrixEncoder
from robustmodels.data.model_formula import with_formula
from robustmodels.data.rows import all_rows, narrow, require_rows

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
    PHReg: lambda model: None,
}
# Other models store, and then ignore, the per-row arguments that they do not take.
TAKEN_BY = {
    "offset": (GLM, Logit, Probit, Poisson, NegativeBinomial, PHReg),
    "exposure": (GLM, Poisson, NegativeBinomial),
    "weights": (WLS,),
    "var_weights": (GLM,),
    "freq_weights": (GLM,),
    "n_trials": (GLM,),
}


def read_model(model: Any, scope: Mapping[str, Any] | None = None) -> RegressionData:
    """Read the data of an unfitted statsmodels model.

    Parameters
    ----------
    model : OLS, WLS, GLM, Logit, Probit, Poisson, NegativeBinomial or MNLogit
        A `RegressionData` is passed through.
    scope : mapping, optional
        The user's variables and functions, for a formula whose engine has not kept them.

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
    # As a frame, so that a column of text can be named.
    exog = (
        model.exog
        if model.exog.dtype != object
        else pd.DataFrame(model.exog, columns=labels.columns)
    )
    terms: dict[str, list[int]] = {}
    for j, column in enumerate(labels.columns):
        terms.setdefault(column, []).append(j)
    data = RegressionData(
        exog=as_floats(exog, "exog"),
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
        data = with_formula(data, model, {} if scope is None else scope)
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
    if isinstance(data.orig_exog, np.ndarray) and (stride := len(exog) // 1000):
        # To name a bare array's columns statsmodels seeks the constant by their variances, which
        # costs as much as a fit. It finds the same in a few rows where every other column varies.
        few = exog[::stride]
        level = [j for j in np.flatnonzero((few == few[0]).all(axis=0)) if j != data.const_idx]
        data = copy(data)
        data.exog = np.vstack([few, *(exog[(exog[:, j] != exog[0, j]).argmax()] for j in level)])
    with np.errstate(all="ignore"):  # A gross value overflows its column's variance.
        names = data.xnames
    # NegativeBinomial appends "alpha".
    return [str(name) for name in names[: exog.shape[1]]]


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
