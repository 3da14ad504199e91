"""Read times to an event, from a ``Surv`` formula or from statsmodels' ``PHReg``."""

import re
from collections import ChainMap
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.assembly import with_columns
from robustmodels.data.columns import abridged, as_floats, as_frame, column_names
from robustmodels.data.data import RegressionData
from robustmodels.data.factors import Factor
from robustmodels.data.formula import read_formula
from robustmodels.data.models import read_model
from robustmodels.data.rows import align, first_label, require_finite
from robustmodels.data.syntax import scan, split

OPTIONS = ("ties", "offset", "subset", "missing")


@dataclass(frozen=True)
class SurvivalData:
    """A regression of times, each of which ends in an event or is censored.

    Attributes
    ----------
    regression : RegressionData
        Its response is the time, and it has no intercept.
    event : ndarray of bool
    entry : ndarray or None
        A row is at risk only after this time.
    strata : ndarray or None
        The position of each row's stratum among `levels`.
    ties : {"efron", "breslow"}
    stratifiers : tuple of Factor
        What a formula's ``strata()`` names.
    """

    regression: RegressionData
    event: Array
    entry: Array | None
    strata: Array | None
    levels: list[Any]
    ties: str
    stratifiers: tuple[Factor, ...] = ()


def is_survival_formula(formula: Any) -> bool:
    """Tell whether the left side of a formula calls ``Surv``."""
    return isinstance(formula, str) and bool(re.match(r"\s*Surv\s*\(", formula))


def read_survival_formula(
    formula: str, data: Any, scope: Mapping[str, Any], /, ties: str = "efron", **options: Any
) -> SurvivalData:
    """Read ``Surv([entry,] time[, event]) ~ x + strata(g)``; `options` are `read_formulas`'s."""
    if unknown := [name for name in options if name not in OPTIONS]:
        raise ValueError(f"{unknown[0]} does not apply to a Cox model, which takes {list(OPTIONS)}")
    if ties not in ("efron", "breslow"):
        raise ValueError(f'ties must be "efron" or "breslow"; got {ties!r}')
    outcome, groups, terms = _parse(formula)
    time = outcome[len(outcome) == 3]

    # All that is no covariate goes on the left, so that its missing values drop their rows.
    left = ", ".join(outcome + groups)
    scope = ChainMap({"Surv": partial(_exit_time, len(outcome) == 3)}, scope)  # type: ignore[arg-type]
    regression = read_formula(f"Surv({left}) ~ {terms}", data, scope, **options)
    # The baseline hazard absorbs the intercept.
    if not (names := [name for name in regression.labels.columns if name != "Intercept"]):
        raise ValueError("a Cox model needs at least one covariate besides its strata")
    regression = replace(with_columns(regression, names), response_name=time, formula=formula)

    def learn(text: str) -> tuple[Factor, Array]:
        expression = scan(text, column_names(data), scope)
        factor, values = Factor.learn(expression, as_frame(data, expression.needs))
        return factor, _decoded(factor, values)[regression.labels.selection]

    event = learn(outcome[-1])[1] if outcome[1:] else np.ones(len(regression.endog))
    entry = as_floats(learn(outcome[0])[1], "the entry time") if outcome[2:] else None
    learned = [learn(f"C({group})") for group in groups]
    strata = _joined([values for _, values in learned])
    read = _checked(regression, _read_events(event, outcome[-1], True), entry, strata, ties)
    return replace(read, stratifiers=tuple(factor for factor, _ in learned))


def read_phreg(model: Any, scope: Mapping[str, Any] | None) -> SurvivalData:
    """Read an unfitted ``PHReg``, without changing it."""
    regression = read_model(model, scope)
    # The results read these long after the fit, and the model's may be the user's own arrays.
    arrays = {name: copy(getattr(regression, name)) for name in ("exog", "endog", "offset")}
    regression = replace(regression, **arrays)
    status, entry, strata = (
        None if values is None else align(values, regression.labels, name)
        for name, values in [(key, getattr(model, key)) for key in ("status", "entry", "strata")]
    )
    if entry is not None:  # PHReg has a row at risk at the very moment of its entry.
        entry = np.nextafter(as_floats(entry, "entry"), -np.inf)
    return _checked(regression, _read_events(status, "status", False), entry, strata, model.ties)


def strata_of(data: SurvivalData, table: Any) -> Any:
    """Give the strata that the formula assigns to new rows; missing where a value is."""
    frames = [(factor, as_frame(table, factor.expression.needs)) for factor in data.stratifiers]
    return _joined([_decoded(factor, factor.values(frame)) for factor, frame in frames])


def _parse(formula: str) -> tuple[list[str], list[str], str]:
    """Return the arguments of ``Surv``, those of every ``strata``, and the other terms."""
    left, *right = split(formula, "~")
    outcome = _arguments("Surv", left)
    named = any(re.match(r"\w+\s*=[^=]", argument) for argument in outcome)
    if len(right) != 1 or not 1 <= len(outcome) <= 3 or not all(outcome) or named:
        raise ValueError(
            "write 'Surv(time, event) ~ x' or 'Surv(entry, time, event) ~ x', without naming the "
            f"arguments; got {formula!r}"
        )
    parts = {term: _arguments("strata", term) for term in split(right[0], "+")}
    terms = " + ".join(term for term, groups in parts.items() if not groups)
    if re.search(r"\bstrata\s*\(", terms):
        raise ValueError("strata() must be a term of its own; for slopes by stratum write x:C(g)")
    if re.search(r"\bcluster\s*\(", terms):
        raise ValueError('for cluster(), fit with cov_type="cluster", cov_kwds={"groups": ...}')
    return outcome, [group for groups in parts.values() for group in groups], terms or "1"


def _arguments(function: str, text: str) -> list[str]:
    """List the arguments if `text` is one call of `function`, and nothing more."""
    call = re.fullmatch(rf"{function}\s*(\(.*\))", text, re.DOTALL)
    is_alone = call and all(len(split(text, operator)) == 1 for operator in "+-*/:")
    return split(call[1][1:-1], ",") if call and is_alone else []


def _exit_time(position: int, *arguments: Any) -> Array:
    return as_floats(arguments[position], "the time")


def _decoded(factor: Factor, values: Any) -> Array:
    """Give a factor's numbers, or its labels."""
    if factor.levels is None:
        return values[:, 0]
    return np.array([*factor.levels, None], dtype=object)[values.data]


def _joined(columns: list[Array]) -> Any:
    """Label each row by its one value, or by a tuple of several; None if there is no column."""
    if len(columns) < 2:
        return columns[0] if columns else None
    return np.where(pd.isna(columns).any(axis=0), None, pd.MultiIndex.from_arrays(columns))


def _read_events(values: Any, name: str, allows_two: bool) -> Array:
    """Read 0 and 1, or truth values; if `allows_two`, also 1 for censored and 2 for the event."""
    found = set(pd.unique(values).tolist())
    if found <= {0, 1} or (allows_two and found <= {1, 2}):
        return values == (2 if 2 in found else 1)
    example = 1 if 1 in found else max(found, key=str)
    raise ValueError(
        f"the event {name!r} must be 0 or 1, False or True{', or 1 or 2' * allows_two}, but holds "
        f"{abridged(sorted(found, key=str))}; say which is the event, as in {name} == {example!r}"
    )


def _checked(
    regression: RegressionData, event: Array, entry: Array | None, strata: Any, ties: str
) -> SurvivalData:
    time, rows, name = regression.endog, regression.labels.rows, regression.response_name
    faults = {f"the time {name!r} is negative": time < 0}
    if entry is not None:
        require_finite(entry, ["the entry time"], rows)
        faults["the entry time is negative"] = entry < -np.finfo(float).tiny
        faults[f"the entry time is not before the exit time {name!r}"] = entry >= time
    codes, levels = (None, np.empty(0)) if strata is None else pd.factorize(strata, sort=True)
    if codes is not None:
        faults["the stratum is missing"] = codes < 0
    for fault, marks in faults.items():
        if marks.any():
            raise ValueError(
                f"{fault} at row {first_label(rows, marks)} ({marks.sum()} such rows in all); "
                "correct or drop them"
            )
    if not event.any():
        raise ValueError("there are no events: every time is censored, so no hazard can be fitted")
    return SurvivalData(regression, event, entry, codes, levels.tolist(), ties)
