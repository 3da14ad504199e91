"""Marginal effects of a regression's columns on its mean, with their derivatives."""

from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.families import Family

METHODS = ("dydx", "eyex", "dyex", "eydx")
# The relative step that balances a central difference's truncation against its rounding.
DIFFERENCE = 1e-5


class Margins(NamedTuple):
    """The rows at which effects are taken, and each row's share in their average."""

    family: Family
    params: Array
    exog: Array
    offset: PerRow
    shares: Array
    method: str

    def effects(self, columns: list[int], steps: dict[int, list[int]]) -> tuple[Array, Array]:
        """Return the effects of these columns, and their Jacobian.

        `steps` maps each column that moves by a whole unit to the dummies that are zeroed first.
        """
        eta = self.exog @ self.params + self.offset
        nudge = DIFFERENCE * np.maximum(np.abs(eta), 0 if self.family.has_walls else 1)
        slopes = self.shares * self._response(eta)[1]
        bends = self._response(eta + nudge)[1] - self._response(eta - nudge)[1]
        bends = self.shares * bends / (2 * nudge)
        in_logs = self.method.endswith("ex")
        # An effect is its coefficient times a height, and a tilt is a height's gradient.
        heights = slopes @ self.exog if in_logs else np.full(len(self.params), slopes.sum())
        tilts = (self.exog.T * bends) @ self.exog if in_logs else bends @ self.exog
        effects, jacobian = self.params * heights, np.diag(heights) + self.params[:, None] * tilts
        for column, zeroed in steps.items():
            effects[column], jacobian[column] = self._step(eta, column, zeroed)
        return effects[columns], jacobian[columns]

    def by_row(self, columns: list[int], steps: dict[int, list[int]]) -> Array:
        """Return each row's own effects, whose average `effects` takes."""
        eta = self.exog @ self.params + self.offset
        effects = np.outer(self._response(eta)[1], self.params)
        effects *= self.exog if self.method.endswith("ex") else 1
        for column, zeroed in steps.items():
            (low, _), (high, _) = self._ends(eta, column, zeroed)
            effects[:, column] = high - low
        return effects[:, columns]

    def _ends(self, eta: Array, column: int, zeroed: list[int]) -> list[tuple[Array, Array]]:
        before = eta - self.exog[:, zeroed] @ self.params[zeroed]
        return [self._response(before), self._response(before + self.params[column])]

    def _step(self, eta: Array, column: int, zeroed: list[int]) -> tuple[float, Array]:
        (low, low_slope), (high, high_slope) = self._ends(eta, column, zeroed)
        gradient = (self.shares * (high_slope - low_slope)) @ self.exog
        gradient[zeroed] = 0
        gradient[column] += self.shares @ high_slope
        return self.shares @ (high - low), gradient

    def _response(self, eta: Array) -> tuple[Array, Array]:
        """Return the mean, or its logarithm, and the slope of that in eta."""
        mean, slope = self.family.fitted(eta)
        if self.method.startswith("ey"):
            return np.log(np.abs(mean)), slope / mean
        return mean, slope * np.ones_like(mean)


def whole_steps(
    exog: Array, varies: Array, terms: dict[str, list[int]], dummy: bool, count: bool
) -> dict[int, list[int]]:
    """Find the columns that move by a whole unit, and the dummies to zero before each does."""
    if not (dummy or count):
        return {}
    binary = varies & [np.isin(column, (0, 1)).all() for column in exog.T]
    whole = varies & ~binary & [(column == column.round()).all() for column in exog.T]
    steps: dict[int, list[int]] = {j: [] for j in np.flatnonzero(whole & count).tolist()}
    for columns in terms.values() if dummy else []:
        # A level is compared with the reference level, not stacked on a row's own.
        levels = binary[columns].all() and exog[:, columns].sum(axis=1).max() == 1
        steps |= {j: list(columns) if levels else [j] for j in columns if binary[j]}
    return steps
