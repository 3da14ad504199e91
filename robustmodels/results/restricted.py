"""The results of penalised and constrained regressions."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from robustmodels.arrays import Array, counted
from robustmodels.inference.estimates import Estimates, blanked
from robustmodels.problems.constrained import Constrained
from robustmodels.problems.penalized import Penalized
from robustmodels.results.base import MOST_PRINTED, RobustResults, results_for
from robustmodels.results.regression import RegressionResults
from robustmodels.results.summary import Summary, Table

NO_ERRORS = "a penalty biases the coefficients, so intervals around them would not cover"
# Of a unit direction, a share this small is rounding.
PINNED = 1e-10


@results_for.register(Penalized)
class PenalizedResults(RegressionResults):
    """A penalised regression. It has no standard errors, so `bse` and `pvalues` are NaN."""

    _title = "Robust Penalized Regression Results"

    @property
    def df_model(self) -> float:  # type: ignore[override]
        """The effective number of penalised coefficients; NaN if the fit is not calibrated."""
        if not self.fit_.calibrated:
            return np.nan
        used = self._mass @ self.fit_.leverage
        return float(used - np.sum(~self.problem.design.penalized))

    @property
    def df_resid(self) -> float:
        """The sum of the weights, less the effective number of coefficients."""
        return float(self._mass.sum() - self.df_model - np.sum(~self.problem.design.penalized))

    @cached_property
    def rsquared(self) -> float:
        """The share of the deviance explained; NaN for a wide design, which explains anything."""
        return np.nan if self.problem.is_wide else super().rsquared

    @property
    def cov_type(self) -> str:
        """There is no covariance."""
        return "none"

    @property
    def _mass(self) -> Array:
        return counted(self.fit_.weights, self.problem.counts)

    @classmethod
    def _check_cov_type(cls, name: str, kind: str) -> None:
        raise ValueError(f"cov_type does not apply: {NO_ERRORS}")

    def _prepare(self) -> None:
        params = self.fit_.params
        self._eta, self._df = self.problem.predictor(params), np.inf
        # A view, since there may be tens of thousands of columns.
        unknown = np.broadcast_to(np.nan, (len(params), len(params)))
        self._estimates = Estimates(self._names, params, unknown, self._df)

    def _require_errors(self) -> None:
        raise ValueError(f"this fit has no standard errors: {NO_ERRORS}")

    def _facts(self) -> dict[str, str]:
        penalty = {"alpha": f"{self.problem.alpha:g}", "l1_ratio": f"{self.problem.l1_ratio:g}"}
        nonzero = f"{np.count_nonzero(self.fit_.params)} of {len(self._names)}"
        return super()._facts() | penalty | {"Nonzero coefficients": nonzero}

    def _summarise(self, tables: list[Table], title: str | None, most: int) -> Summary:
        frame, sizes = tables[0].frame, np.abs(self.fit_.params)
        if len(frame) > MOST_PRINTED:
            shown = np.sort(np.argsort(-sizes)[: min(MOST_PRINTED, np.count_nonzero(sizes))])
            footer = f"The {len(shown)} largest coefficients; all {len(frame)} are in `params`."
            tables = [Table(frame.iloc[shown], footer=footer), *tables[1:]]
        return super()._summarise(tables, title, most)

    def _notes(self) -> list[str]:
        return [*RobustResults._notes(self), f"No standard errors are shown: {NO_ERRORS}."]


@results_for.register(Constrained)
class ConstrainedResults(RegressionResults):
    """A constrained regression. A coefficient in an active inequality has no standard error."""

    _title = "Robust Constrained Regression Results"

    @property
    def df_model(self) -> int:
        """The number of free coefficients, not counting a constant."""
        seen = np.linalg.matrix_rank(self.problem.design.exog @ self._unpinned)
        return int(super().df_model - self.problem.dimension + seen)

    @property
    def active_constraints(self) -> list[str]:
        """The inequalities that the estimate meets with no room to spare."""
        return [text for text, _ in self._active]

    @cached_property
    def _active(self) -> list[tuple[str, Array]]:
        region, params = self.problem.region, self.fit_.params
        tight = region.binding(params) & ~region.is_equality
        return [
            (_inequality(row, bound, self._names), row != 0)
            for row, bound in zip(region.rows[tight], region.bounds[tight], strict=True)
        ] + region.active_curves(params)

    @cached_property
    def _unpinned(self) -> Array:
        """The directions that the equalities leave free, one per column."""
        region = self.problem.region
        rows = region.rows[region.is_equality] * region.units
        rows /= np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)
        free = null_space(rows) if len(rows) else np.eye(len(region.units))
        return region.units[:, None] * np.where(np.abs(free) > PINNED, free, 0)

    def _marks(self) -> dict[int, str]:
        active = {int(j): "active" for _, held in self._active for j in np.flatnonzero(held)}
        fixed = dict.fromkeys(np.flatnonzero(~self._unpinned.any(axis=1)).tolist(), "fixed")
        return active | fixed | super()._marks()

    def _blind(self) -> Array:
        # A fixed coefficient is known exactly, so it does not spoil a prediction's interval.
        unknown = [j for j, mark in self._marks().items() if mark != "fixed"]
        return np.eye(len(self._names))[:, unknown]

    def _prepare(self) -> None:
        super()._prepare()
        shown = blanked(self._estimates.covariance, np.count_nonzero(self._unpinned, axis=1) == 0)
        self._estimates = replace(self._estimates, covariance=shown)

    def _extra_notes(self) -> list[str]:
        if not (active := self.active_constraints):
            return ["No inequality constraint is active."]
        more = f"; and {len(active) - MOST_PRINTED} more" * (len(active) > MOST_PRINTED)
        return [
            f"Active constraints: {'; '.join(active[:MOST_PRINTED])}{more}. An estimate on a "
            "boundary is not normal, so the coefficients involved have no standard error. Those "
            "of the others take no credit for the inequalities, and so err on the wide side."
        ]


def _inequality(row: Array, bound: float, names: list[str]) -> str:
    """Write row·b ≤ bound with a positive first term."""
    used = np.flatnonzero(row)
    sign = np.sign(row[used[0]]) if len(used) else 1.0
    terms = [
        ("+ " if sign * row[j] > 0 else "- ")
        + f"{abs(row[j]):g} " * bool(abs(row[j]) != 1)
        + names[j]
        for j in used
    ]
    return f"{' '.join(terms)[2:] or 0} {'<=' if sign > 0 else '>='} {sign * bound + 0.0:g}"
