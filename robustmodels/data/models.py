"""Read an unfitted statsmodels model, without changing it."""

import inspect
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete.count_model import ZeroInflatedNegativeBinomialP, ZeroInflatedPoisson
from statsmodels.discrete.discrete_model import (
    Logit,
    MNLogit,
    NegativeBinomial,
    NegativeBinomialP,
    Poisson,
    Probit,
)
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.regression.linear_model import OLS, WLS

from robustmodels.arrays import Array
from robustmodels.data.assembly import checked, private_family, take
from robustmodels.data.columns import as_floats
from robustmodels.data.data import Labels, RegressionData
from robustmodels.data.matrix import MatrixEncoder
from robustmodels.data.model_formula import with_formula
from robustmodels.data.rows import align, all_rows, narrow, require_rows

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
COUNTS = (NegativeBinomialP, ZeroInflatedPoisson, ZeroInflatedNegativeBinomialP)
# These have no family, and more parameters than columns.
LIKELIHOODS = (OrderedModel, BetaModel, *COUNTS, HurdleCountModel)
# Other models store, and then ignore, the per-row arguments that they do not take.
TAKEN_BY = {
    "offset": (GLM, Logit, Probit, Poisson, NegativeBinomial, OrderedModel, PHReg, *COUNTS),
    "exposure": (GLM, Poisson, NegativeBinomial, *COUNTS),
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
        Or one of `LIKELIHOODS`, of which only the main columns are read. A `RegressionData` is
        passed through.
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
    kind, labels = type(model), read_labels(model, _column_names(model))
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
        family=FAMILY_OF[kind](model) if kind in FAMILY_OF else None,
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
    if kind not in (known := (*FAMILY_OF, *LIKELIHOODS)):
        raise TypeError(
            f"{kind.__name__} is not supported; pass an unfitted statsmodels "
            f"{', '.join(each.__name__ for each in known)}, or use from_formula"
        )
    for name, takers in TAKEN_BY.items() if kind in LIKELIHOODS else ():
        if kind not in takers and getattr(model, name, None) is not None:
            raise ValueError(f"{kind.__name__} takes no {name}, and statsmodels would ignore it")
    if getattr(model, "loglike_method", None) == "nb1":
        raise ValueError(
            "loglike_method='nb1' is not supported; pass sm.Poisson, whose robust fit estimates "
            "the same kind of overdispersion, or use 'nb2'"
        )
    if model.exog is None or model.endog is None:
        raise ValueError("the model has no data: it was built without exog, or had remove_data()")


def read_labels(model: Any, columns: list[str]) -> Labels:
    """Label the rows that a statsmodels model has kept."""
    index, dropped = model.data.row_labels, getattr(model.data, "missing_row_idx", [])
    labels = all_rows(None, len(model.endog) + len(dropped), columns)
    if len(dropped):
        kept = np.ones(labels.supplied, dtype=bool)
        kept[dropped] = False
        labels = narrow(labels, kept)
    return labels if index is None else replace(labels, rows=index, pandas=True)


def _column_names(model: Any) -> list[str]:
    data, exog = model.data, model.exog
    if type(model) is HurdleCountModel:  # Its own fit overwrites the names.
        given = data.orig_exog
        names = pd.DataFrame(given).columns if hasattr(given, "iloc") else model.model1.exog_names
        return [str(name) for name in names[: exog.shape[1]]]
    if isinstance(data.orig_exog, np.ndarray) and (stride := len(exog) // 1000):
        # To name a bare array's columns statsmodels seeks the constant by their variances, which
        # costs as much as a fit. It finds the same in a few rows where every other column varies.
        few = exog[::stride]
        level = [j for j in np.flatnonzero((few == few[0]).all(axis=0)) if j != data.const_idx]
        data = copy(data)
        data.exog = np.vstack([few, *(exog[(exog[:, j] != exog[0, j]).argmax()] for j in level)])
    with np.errstate(all="ignore"):  # A gross value overflows its column's variance.
        names = data.xnames
    # The names of other parameters follow the columns', but those of an inflation come first.
    return [str(name) for name in names[getattr(model, "k_inflate", 0) :][: exog.shape[1]]]


def _optional(model: Any, name: str) -> Array | None:
    values = getattr(model, name, None)
    if values is None or type(model) not in TAKEN_BY[name]:
        return None
    if type(model) is OrderedModel and np.ndim(values):  # It drops no rows from its offset.
        values = align(values, read_labels(model, []), name)
    return np.broadcast_to(as_floats(values, name).ravel(), len(model.exog))


def _response(model: Any) -> tuple[Array, str, list[Any] | None]:
    """Give the response, its name and its classes."""
    names = model.endog_names
    name = str(names[0] if isinstance(names, list) else names)
    if type(model) is OrderedModel:
        return np.asarray(model.endog, np.float64), name, pd.Index(model.labels).tolist()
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
