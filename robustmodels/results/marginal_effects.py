"""Marginal effects, as `get_margeff` returns them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, quantile
from robustmodels.data import RegressionData
from robustmodels.data.columns import abridged
from robustmodels.data.variables import Variables, assigned
from robustmodels.inference.effects import (
    SLOPE,
    Target,
    average,
    distinct,
    effect_targets,
    quantities_of,
    row_blocks,
)
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.predictors import LinearPredictor, Mean, Slope
from robustmodels.results.text.summary import Summary, as_line, estimates_table

HEADINGS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


@dataclass(frozen=True, repr=False)
class MarginalEffects:
    """The effect of each column or variable that varies, with delta-method standard errors.

    For ``MNLogit`` there is a column of effects for each class, and `margeff_cov` takes one class
    after another.
    """

    estimates: Estimates
    index: pd.Index
    response: str
    method: str
    at: str

    @property
    def margeff(self) -> Array:
        """The effects."""
        return self._shaped(self.estimates.values)

    @property
    def margeff_se(self) -> Array:
        """Their standard errors."""
        return self._shaped(self.estimates.bse)

    @property
    def margeff_cov(self) -> Array:
        """Their covariance."""
        return self.estimates.covariance

    @property
    def tvalues(self) -> Array:
        """Each effect over its standard error."""
        return self._shaped(self.estimates.tvalues)

    @property
    def pvalues(self) -> Array:
        """The two-sided p-value of each effect's being zero."""
        return self._shaped(self.estimates.pvalues)

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return confidence intervals of level 1 - `alpha`."""
        return self._shaped(self.estimates.conf_int(alpha))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the effects with their tests and intervals."""
        letter = "t" if self.estimates.use_t else "z"
        columns = [HEADINGS[self.method], "Std. Err.", letter, f"Pr(>|{letter}|)"]
        frame = self.estimates.tidy(alpha).set_axis(self.index)
        return frame.set_axis([*columns, "Conf. Int. Low", "Conf. Int. Hi."], axis=1)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the table, ready to print."""
        facts = {"Dep. Variable": self.response, "Method": self.method, "At": self.at}
        table = estimates_table(self.estimates, alpha, HEADINGS[self.method])
        return Summary("Marginal Effects", facts, [table])

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _shaped(self, values: Array) -> Array:
        if not isinstance(self.index, pd.MultiIndex):
            return values
        return np.moveaxis(values.reshape(*self.index.levshape, *values.shape[1:]), 0, -1)


@dataclass(frozen=True)
class RowEffects:
    """Each row's own effects, without standard errors: (rows, columns), and then any classes."""

    margeff: Array


def get_margeff(
    results: Any,
    at: str = "overall",
    method: str = "dydx",
    atexog: dict[Any, float] | None = None,
    dummy: bool = False,
    count: bool = False,
) -> MarginalEffects | RowEffects:
    """Return each column's effect on the mean, averaged under `weights`.

    The columns of an interaction, a polynomial or a spline cannot move alone. So a formula
    that has one gets the effect of each variable, as from `effects`.

    Parameters
    ----------
    at : {"overall", "mean", "median", "zero", "all"}
        Whether to average the rows' effects, or take the effect at one point. "all" gives
        only ``margeff``, with the effects at every row.
    method : {"dydx", "eyex", "dyex", "eydx"}
        An "e" takes the logarithm of the mean (y) or of the column (x).
    atexog : dict, optional
        Values at which to hold some columns or variables, given by name or position.
    dummy : bool
        Whether a 0/1 column goes from 0 to 1; for a factor, from its reference level.
    count : bool
        Whether a column of whole numbers rises by one.

    Returns
    -------
    MarginalEffects
        With ``margeff``, ``margeff_se``, ``conf_int()``, ``summary_frame()`` and ``summary()``.
        For ``MNLogit`` the effects are on each class's probability, in shape (columns, K).
    """
    places = ["overall", "mean", "median", "zero", "all"]
    for name, value, allowed in [("at", at, places), ("method", method, list(HEADINGS))]:
        if value not in allowed:
            raise ValueError(f"{name} must be one of {allowed}; got {value!r}")
    if (dummy or count) and method.endswith("ex"):
        raise ValueError(f"dummy and count take whole steps, which method={method!r} does not")
    results._require_unchanged()
    predictor, coefficients, data = results._predictor(), results._estimates, results._data
    weights, kept, variables = results._row_weights, results.fit_.kept, predictor.variables
    if variables.has_tied_columns and all(map(variables.is_movable, variables.frame)):
        targets = [t for name in variables.frame for t in effect_targets(variables, name, kept)]
    else:
        # As in statsmodels, an aliased column counts as a known zero.
        coefficients = coefficients.given_zero(predictor.aliases()[0])
        variables = Variables.of_columns(data.exog, data.labels.columns)
        predictor = replace(predictor, variables=variables, aliased=None)
        targets = _column_targets(variables.frame, data.terms, kept, dummy)
    numbers = [t.term for t in targets if t.label == SLOPE or variables.formula is None]
    if method.endswith("ex"):  # A factor has no logarithm.
        slopes = [t for t in targets if isinstance(t.quantity, Slope)]
        targets = [t._replace(quantity=Slope(variables.frame[t.term], True)) for t in slopes]
    if count:
        targets = [_unit_step(target, variables.frame, kept) for target in targets]
    if not targets:
        raise ValueError("no column varies, so the model has no marginal effects")
    if method.startswith("ey"):
        predictor = replace(predictor, means=partial(_in_logs, predictor.means))

    held = _held_values(variables.frame, numbers, weights, at)
    held |= {_named(key, data, variables): value for key, value in (atexog or {}).items()}
    rows = slice(None)
    if at not in ("overall", "all"):
        offset = np.average(predictor.offset * np.ones(len(weights)), weights=weights)
        predictor = replace(predictor, offset=float(offset))
        if variables.formula is None:  # With every column held, one row stands for them all.
            rows = slice(kept.argmax(), kept.argmax() + 1)
    if held:
        predictor, weights = _holding(predictor, held, rows), weights[rows]
    if at == "all":
        return _row_effects(predictor, coefficients, targets)

    estimates = average(predictor, coefficients, targets, weights, [np.arange(len(weights))])
    index = pd.Index(
        [t.term if t.label in (SLOPE, "1 - 0") else f"{t.term}: {t.label}" for t in targets]
    )
    if predictor.outcomes:
        classes = [f"{data.response_name}={name}" for name in class_names(predictor.outcomes)]
        index = pd.MultiIndex.from_product([classes, index], names=["endog", "exog"])
    estimates = replace(estimates, names=[as_line(name) for name in index])
    return MarginalEffects(estimates, index, data.response_name, method, at)


def class_names(classes: Sequence[Any]) -> list[str]:
    """Write classes as statsmodels does in an index: whole numbers have no decimals."""
    return [str(name).removesuffix(".0" if isinstance(name, float) else "") for name in classes]


def _column_targets(
    frame: pd.DataFrame, terms: dict[str, list[int]], kept: Array, dummy: bool
) -> list[Target]:
    """Give each column that varies a slope or, if `dummy` and it is 0 or 1, a step."""
    values = {name: distinct(column, kept) for name, column in frame.items()}
    targets = {k: Target(k, SLOPE, Slope(frame[k])) for k in frame if len(values[k]) > 1}
    for columns in terms.values() if dummy else []:
        binary = [name for name in frame.columns[columns] if values[name] == {0, 1}]
        # A level is compared with the reference level, not stacked on a row's own.
        are_levels = frame[binary].to_numpy().sum(axis=1).max() == 1
        for name in binary:
            zeros = dict.fromkeys(binary if are_levels else [name], 0)
            targets[name] = Target(name, "1 - 0", Mean(zeros | {name: 1}), Mean(zeros))
    return list(targets.values())


def _unit_step(target: Target, frame: pd.DataFrame, kept: Array) -> Target:
    """Turn a slope in a count into the effect of one more."""
    name, column = target.term, frame[target.term]
    if target.label != SLOPE or (column[kept] % 1).any() or distinct(column, kept) == {0, 1}:
        return target
    return Target(name, SLOPE, Mean({name: lambda x: x + 1}), Mean({name: lambda x: x}))


def _in_logs(means: Callable[[Array], tuple[Array, Array]], eta: Array) -> tuple[Array, Array]:
    mean, slopes = means(eta)
    return np.log(np.abs(mean)), slopes / mean[:, :, None]


def _held_values(
    frame: pd.DataFrame, numbers: list[Any], weights: Array, at: str
) -> dict[Any, float]:
    """Find the point that `at` names. A median is midway between the lower and the upper one."""
    columns = ((name, frame[name].to_numpy(float)) for name in numbers)
    if at == "mean":
        return {name: weights @ x / weights.sum() for name, x in columns}
    if at == "median":
        return {k: (quantile(x, 0.5, weights) - quantile(-x, 0.5, weights)) / 2 for k, x in columns}
    return dict.fromkeys(numbers if at == "zero" else [], 0.0)


def _named(key: Any, data: RegressionData, variables: Variables) -> Any:
    """Read a key of `atexog`, which is a name or the position of a column."""
    columns = data.labels.columns if variables.formula else variables.frame.columns
    name = columns[key] if key in range(len(columns)) else key
    if name not in variables.frame:
        kind = "variables" if variables.formula else "columns"
        raise ValueError(f"atexog names {key!r}, but the {kind} are {abridged(variables.frame)}")
    return name


def _holding(predictor: LinearPredictor, held: dict[Any, Any], rows: slice) -> LinearPredictor:
    """Keep some rows, and give them these values."""
    formula, frame = predictor.variables.formula, assigned(predictor.variables.frame[rows], held)
    exog = frame.to_numpy(float) if formula is None else formula.design.build(frame)
    return replace(predictor, variables=Variables(frame, formula), exog=exog)


def _row_effects(
    predictor: LinearPredictor, coefficients: Estimates, targets: list[Target]
) -> RowEffects:
    quantities, blocks = quantities_of(targets), []
    for rows in row_blocks(predictor, np.arange(len(predictor.exog))):
        with np.errstate(all="ignore"):
            each = predictor.evaluate(coefficients, rows, np.zeros(len(rows)), quantities)
            at: dict[Any, Any] = dict(zip(quantities, (v for v, _ in each), strict=True))
            blocks.append(np.stack([at[t.quantity] - at.get(t.baseline, 0) for t in targets], 1))
    effects = np.concatenate(blocks)
    return RowEffects(effects if predictor.outcomes else effects[:, :, 0])
