"""The last step of reading a regression: check the arrays, and drop rows that weigh nothing."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array, pick
from robustmodels.data.data import RegressionData
from robustmodels.data.rows import column_titles, first_label, narrow, require_finite, require_rows

# Each optional array, and the value that makes it the same as none.
NEUTRAL = {"offset": 0, "log_exposure": 0, "var_weights": 1, "trials": 1, "counts": 1}


def private_family(family: Any) -> Any:
    """Copy a family, without the trials that statsmodels leaves on a binomial one."""
    family = copy.copy(family)
    if hasattr(family, "n"):
        family.n = 1
    return copy.deepcopy(family)


def checked(data: RegressionData, weights_name: str = "var_weights") -> RegressionData:
    """Make `data` keep the promises of `RegressionData`."""
    if not data.exog.shape[1]:
        raise ValueError("the model has no columns; give it at least an intercept")
    data = _without_neutral(data)
    rows, keep = data.labels.rows, np.ones(len(data.endog), dtype=bool)
    for weights, name in [
        (data.var_weights, weights_name),
        (data.counts, "freq_weights"),
        (data.trials, "the number of trials"),
    ]:
        if weights is not None:
            require_finite(weights, [name], rows)
            if (weights < 0).any():
                raise ValueError(f"{name} is negative at row {first_label(rows, weights < 0)}")
            keep &= weights > 0
    if not keep.all():
        data = _without_neutral(take(data, keep))
    require_rows(data.labels, "every row has zero weight or zero trials")
    rows = data.labels.rows
    require_finite(data.endog, [f"the response {data.response_name!r}"], rows)
    require_finite(data.exog, column_titles(data.labels.columns), rows)
    if data.offset is not None:
        require_finite(data.offset, ["offset"], rows)
    if data.log_exposure is not None and not (usable := np.isfinite(data.log_exposure)).all():
        raise ValueError(
            f"exposure must be positive and finite, but is not at row {first_label(rows, ~usable)}"
        )
    return data


def take(data: RegressionData, keep: Array) -> RegressionData:
    """Keep the rows that a mask marks."""
    arrays = {name: pick(getattr(data, name), keep) for name in ("exog", "endog", *NEUTRAL)}
    covariates = None if data.covariates is None else data.covariates[keep]
    return replace(data, labels=narrow(data.labels, keep), covariates=covariates, **arrays)


def with_columns(data: RegressionData, names: list[str]) -> RegressionData:
    """Keep some of a formula's columns, as when an intercept has only set the contrasts."""
    columns = [data.labels.columns.index(name) for name in names]
    spans = {t: [columns.index(j) for j in at if j in columns] for t, at in data.terms.items()}
    terms = {term: span for term, span in spans.items() if span}
    is_run = columns == list(range(columns[0], columns[-1] + 1))  # A slice needs no copy.
    exog = data.exog[:, columns[0] : columns[-1] + 1] if is_run else data.exog[:, columns]
    encoder: Any = data.encoder
    design = replace(encoder.design, names=names, terms=terms)
    labels, encoder = (
        replace(data.labels, columns=names),
        replace(encoder, design=design, fitted=exog),
    )
    return replace(data, exog=exog, terms=terms, encoder=encoder, labels=labels)


def _without_neutral(data: RegressionData) -> RegressionData:
    given = {name: values for name in NEUTRAL if (values := getattr(data, name)) is not None}
    neutral: dict[str, Any] = {k: None for k, v in given.items() if (v == NEUTRAL[k]).all()}
    return replace(data, **neutral) if neutral else data
