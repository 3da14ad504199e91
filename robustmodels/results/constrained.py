"""The results of `Constrained`."""

from functools import cached_property

import numpy as np
from scipy.linalg import null_space

from robustmodels.arrays import Array
from robustmodels.results.base import MOST_PRINTED
from robustmodels.results.regression import RegressionResults

# Of a unit direction, a share this small is rounding.
PINNED = 1e-10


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

    @cached_property
    def _marks(self) -> dict[int, str]:
        active = {int(j): "active" for _, held in self._active for j in np.flatnonzero(held)}
        fixed = dict.fromkeys(np.flatnonzero(~self._unpinned.any(axis=1)).tolist(), "fixed")
        return active | fixed | super()._marks

    @property
    def _subject(self) -> str:  # type: ignore[override]
        return f"{super()._subject}, under constraints on the coefficients,"

    def _notes(self) -> list[str]:
        return [self._constraints_note(), *super()._notes()]

    def _constraints_note(self) -> str:
        if not (active := self.active_constraints):
            return "No inequality constraint is active."
        rest = len(active) - MOST_PRINTED
        more = f"; and {rest} more" if rest > 0 else ""
        return (
            f"Active constraints: {'; '.join(active[:MOST_PRINTED])}{more}. An estimate on a "
            "boundary is not normal, so the coefficients involved have no standard error. Those "
            "of the others take no credit for the inequalities, and so err on the wide side."
        )


def _inequality(row: Array, bound: float, names: list[str]) -> str:
    """Write row·b ≤ bound with a positive first term."""
    used = np.flatnonzero(row)
    sign = np.sign(row[used[0]]) if len(used) else 1.0
    terms = [
        ("+ " if sign * row[j] > 0 else "- ")
        + ("" if abs(row[j]) == 1 else f"{abs(row[j]):g} ")
        + names[j]
        for j in used
    ]
    return f"{' '.join(terms)[2:] or 0} {'<=' if sign > 0 else '>='} {sign * bound + 0.0:g}"
