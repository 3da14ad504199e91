"""Marginal effects, as `get_margeff` returns them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, counted, pick, quantile, total
from robustmodels.data.columns import abridged
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.margins import Response, column_steps, row_effects
from robustmodels.results.text.summary import Summary, as_line, estimates_table

HEADINGS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


@dataclass(frozen=True, repr=False)
class MarginalEffects:
    """The effect of each column that varies, with delta-method standard errors.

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


def marginal_effects(
    regression: Any,
    response: Response,
    coefficients: Estimates,
    sound: Array,
    at: str,
    method: str,
    atexog: dict[Any, float] | None,
    dummy: bool,
    count: bool,
) -> MarginalEffects | RowEffects:
    """Take the effects over the `sound` rows. See `RegressionResults.get_margeff`."""
    places = ["overall", "mean", "median", "zero", "all"]
    for name, value, allowed in [("at", at, places), ("method", method, list(HEADINGS))]:
        if value not in allowed:
            raise ValueError(f"{name} must be one of {allowed}; got {value!r}")
    if (dummy or count) and method.endswith("ex"):
        raise ValueError(f"dummy and count take whole steps, which method={method!r} does not")
    names, rows = regression.labels.columns, slice(None) if at == "all" or sound.all() else sound
    data, exog, offset = regression.data, regression.design.exog[rows], pick(response.offset, rows)
    counts = pick(regression.counts, rows)
    shares = counted(np.ones(len(exog)), counts) / total(len(exog), counts)
    if not (steps := column_steps(exog, data.terms, dummy, count)):
        raise ValueError("no column varies, so the model has no marginal effects")

    if at not in ("overall", "all"):
        if at == "median":
            point = np.array([_median(column, counts) for column in exog.T])
        else:
            point = shares @ exog
            point[list(steps)] *= at != "zero"
        exog, offset, shares = point[None], float(np.sum(shares * offset)), np.ones(1)
    exog = exog.copy() if atexog else exog
    for key, level in (atexog or {}).items():
        if key not in names and key not in range(len(names)):
            raise ValueError(f"atexog names {key!r}, but the columns are {abridged(names)}")
        exog[:, names.index(key) if key in names else key] = level

    each = row_effects(response._replace(offset=offset), exog, shares, method, steps)
    with np.errstate(all="ignore"):
        if at == "all":
            effects = np.stack([effects for effects, _ in each], axis=1)
            return RowEffects(effects if effects.shape[2] > 1 else effects[:, :, 0])
        averages, gradients = zip(*((shares @ effects, g) for effects, g in each), strict=True)
    index = pd.Index([names[j] for j in steps])
    if len(averages[0]) > 1:
        classes = [f"{data.response_name}={name}" for name in class_names(data.classes)]
        index = pd.MultiIndex.from_product([classes, index], names=["endog", "exog"])
    values, jacobian = np.ravel(averages, "F"), np.vstack(list(np.swapaxes(gradients, 0, 1)))
    estimates = coefficients.transformed([as_line(name) for name in index], values, jacobian)
    return MarginalEffects(estimates, index, data.response_name, method, at)


def class_names(classes: list[Any]) -> list[str]:
    """Write classes as statsmodels does in an index: whole numbers have no decimals."""
    return [str(name).removesuffix(".0" if isinstance(name, float) else "") for name in classes]


def _median(values: Array, counts: Array | None) -> float:
    """Return the midpoint of the lower and the upper median."""
    return (quantile(values, 0.5, counts) - quantile(-values, 0.5, counts)) / 2
