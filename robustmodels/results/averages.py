"""Effects, means and pairwise differences: the methods of any results that have a `_predictor`.

All are on the scale of the response, and are averages over the rows under `weights` times any
frequency or sampling weights. Their errors come from ``cov_type`` by the delta method, with the
rows' variables taken as fixed.
"""

from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data import align
from robustmodels.data.columns import abridged
from robustmodels.data.variables import Variables
from robustmodels.inference.effects import (
    ADJUSTMENTS,
    SLOPE,
    Target,
    adjusted,
    average,
    effect_targets,
    mean_targets,
    pair_targets,
)
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.predictors import Predictor
from robustmodels.results.plots import estimates as plots

# A number with more values than this is taken to be continuous, and has no levels.
MOST_VALUES = 30
# A curve through this many points looks smooth.
GRID_POINTS = 50


def effects(
    results: Any, variables: Any = None, by: Any = None, *, alpha: float = 0.05
) -> pd.DataFrame:
    """Return each variable's average effect, through all the terms that it enters.

    A number has a slope. A factor, or a number that is 0 or 1, has a contrast of each level
    with the reference level.

    Parameters
    ----------
    variables : str or list of str, optional
        Variables of the formula, or columns of a model without one. The default is all.
    by : str, Series, array_like or a list of those, optional
        Average within groups of rows: those of a variable of the model, or of any labels with
        one value per row.
    alpha : float
        The intervals have level 1 - `alpha`.

    Returns
    -------
    DataFrame
        The columns of `tidy`, and after term: contrast, those of `by`, and outcome if the model
        predicts several.
    """
    predictor, targets = checked_predictor(results), []
    known = predictor.variables
    names = known.frame if variables is None else _listed(variables)
    for name in names:
        _require_variable(predictor, name)
        own = effect_targets(known, name, results.fit_.kept)
        if not own and variables is not None:
            raise ValueError(f"{name!r} does not vary, so it has no effect")
        targets += own
    if not targets:
        raise ValueError("no variable varies, so the model has no effects")
    labels, estimates = _averages(results, predictor, targets, by, "contrast")
    return _beside(labels, estimates.tidy(alpha))


def means(
    results: Any, variable: str, by: Any = None, *, values: Any = None, alpha: float = 0.05
) -> pd.DataFrame:
    """Return the average prediction, were every row given each level of a variable in turn.

    Parameters
    ----------
    variable : str
    by, alpha
        As for `effects`.
    values : array_like, optional
        The levels or numbers to give it. The default is all that it has, which for a number
        must be few.

    Returns
    -------
    DataFrame
        As for `effects`, with level in place of contrast.
    """
    predictor = checked_predictor(results)
    targets = mean_targets(variable, _levels(results, predictor, variable, values))
    labels, estimates = _averages(results, predictor, targets, by, "level")
    return _beside(labels, estimates.tidy(alpha))


def pairwise(
    results: Any,
    variable: str,
    by: Any = None,
    adjust: str | None = "holm",
    *,
    values: Any = None,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Return the difference between each two of `means`.

    Parameters
    ----------
    variable, by, values, alpha
        As for `means`.
    adjust : {"holm", "tukey", "bonferroni", None}
        How the p-values and intervals allow for the number of pairs, within each group and
        outcome. Holm's p-values come with Bonferroni's intervals.

    Returns
    -------
    DataFrame
        As for `effects`.
    """
    if adjust not in ADJUSTMENTS:
        raise ValueError(f"adjust must be one of {ADJUSTMENTS}; got {adjust!r}")
    predictor = checked_predictor(results)
    levels = _levels(results, predictor, variable, values)
    if len(levels) < 2:
        raise ValueError(f"{variable!r} has one level, so there is no pair to compare")
    targets = pair_targets(mean_targets(variable, levels))
    labels, estimates = _averages(results, predictor, targets, by, "contrast")
    return _beside(labels, adjusted(estimates, len(levels), adjust, alpha))


def plot_means(
    results: Any,
    variable: str,
    by: Any = None,
    ax: Any = None,
    *,
    values: Any = None,
    alpha: float = 0.05,
) -> Any:
    """Plot the average prediction along a variable, with its pointwise band.

    Parameters
    ----------
    variable, by, values, alpha
        As for `means`. A number runs by default over the range of the kept rows, and a factor
        gets a point and an interval at each level.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    predictor = checked_predictor(results)
    _require_variable(predictor, variable)
    known, observed = predictor.variables, None
    targets = effect_targets(known, variable, results.fit_.kept)
    if [target.label for target in targets] == [SLOPE]:
        observed = known.frame[variable][results.fit_.kept].dropna().to_numpy(float)
        grid = np.linspace(observed.min(), observed.max(), GRID_POINTS)
        values = grid if values is None else np.sort(values)
    table = results.means(variable, by, values=values, alpha=alpha)
    return plots.means(results, ax, table, observed, alpha)


def checked_predictor(results: Any) -> Predictor:
    """Describe how the predictions follow from the variables and the parameters."""
    results._require_unchanged()
    return results._predictor()


def _averages(
    results: Any, predictor: Predictor, targets: list[Target], by: Any, heading: str
) -> tuple[pd.DataFrame, Estimates]:
    """Average the targets within each group; return a row of labels for each estimate too."""
    keys, groups = _groups(results, predictor.variables, by)
    estimates = average(predictor, results._joint(), targets, results._row_weights, groups)

    shape = len(groups), len(predictor.outcomes) or 1, len(targets)
    group, outcome, target = np.indices(shape).reshape(3, -1)
    labels = pd.DataFrame([t[:2] for t in targets], columns=["term", heading]).iloc[target]
    labels = labels.reset_index(drop=True)
    taken = {*labels, "outcome", *estimates.tidy()}
    for name, column in keys.items():
        labels[f"by_{name}" if name in taken else name] = column.array[group]
    if len(predictor.outcomes):
        labels["outcome"] = pd.Index(predictor.outcomes)[outcome]
    return labels, estimates


def _groups(results: Any, variables: Variables, by: Any) -> tuple[pd.DataFrame, list[Array]]:
    """Return the labels and the positions of each group that has a kept row that counts."""
    frame, labels = variables.frame, results.problem.labels
    is_several = isinstance(by, list | tuple) and len(by) not in (len(frame), labels.supplied)
    columns: dict[Any, Any] = {}
    for key in [] if by is None else by if is_several else [by]:
        if np.ndim(key):
            name = key.name if isinstance(key, pd.Series) and key.name is not None else "by"
            column = pd.Series(align(key, labels, "by"))
            is_categorical = isinstance(key, pd.Series) and key.dtype == "category"
            column = column.astype(key.dtype) if is_categorical else column
        elif key in frame:
            name, column = key, frame[key]
        else:
            raise ValueError(
                f"by names {key!r}, but the model's variables are {abridged(frame)}; to group "
                "by anything else, pass the column itself"
            )
        if column.dtype.kind == "f" and (column % 1 > 0).any() and column.nunique() > MOST_VALUES:
            raise ValueError(f"{name!r} is continuous; pass by=pd.qcut(...) to group its values")
        columns[f"{name}{len(columns) + 1}" if name in columns else name] = column
    keys = pd.DataFrame(columns)
    if not columns:
        return keys, [np.arange(len(frame))]
    codes = keys.groupby(list(keys), observed=True, dropna=False).ngroup().to_numpy()
    groups = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    kept = results.fit_.kept & (results._row_weights > 0)
    groups = [rows for rows in groups if kept[rows].any()]
    return keys.iloc[[rows[0] for rows in groups]], groups


def _levels(results: Any, predictor: Predictor, name: str, values: Any) -> dict[Any, Any]:
    """Map the levels that were asked for, or else all, to the values that stand for them."""
    _require_variable(predictor, name)
    levels, column = predictor.variables.levels(name), predictor.variables.frame[name]
    if values is None and levels is not None:
        return levels
    if values is None:
        values = np.unique(column[results.fit_.kept].dropna())
        if len(values) > MOST_VALUES:
            raise ValueError(f"{name!r} is continuous; pass values= to say where to predict")
    if not (values := _listed(values)):
        raise ValueError("values is empty")
    for value in values:
        if levels is not None and value not in levels:
            raise ValueError(f"{name!r} has no level {value!r}; it has {abridged(levels)}")
        if levels is None and not (pd.api.types.is_number(value) and np.isfinite(value)):
            raise ValueError(f"values of {name!r} must be finite numbers; got {value!r}")
    return {value: value if levels is None else levels[value] for value in values}


def _require_variable(predictor: Predictor, name: Any) -> None:
    variables = predictor.variables
    if np.ndim(name) or name not in variables.frame:
        raise ValueError(
            f"there is no variable {name!r}; the variables are {abridged(variables.frame)}"
        )
    if not variables.is_movable(name):
        raise ValueError(
            f"{name!r} enters a term that one row's variables do not determine, such as a rank or "
            "a lag; compute that as a column of the data, or name only the other variables"
        )
    predictor.require_whole_effect(name)


def _listed(values: Any) -> list[Any]:
    return pd.Index(values).tolist() if pd.api.types.is_list_like(values) else [values]


def _beside(labels: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    return labels.join(table.reset_index(drop=True))
