"""Marginal effects of a regression's columns on its mean, with their derivatives."""

from collections.abc import Iterator

import numpy as np

from robustmodels.arrays import DIFFERENCE, Array, PerRow
from robustmodels.families import Family


def row_effects(
    family: Family,
    params: Array,
    exog: Array,
    offset: PerRow,
    shares: Array,
    method: str,
    steps: dict[int, list[int] | None],
) -> Iterator[tuple[Array, Array]]:
    """Yield each column's effect at every row, and the gradient of its average under `shares`.

    `steps` has the columns, as `column_steps` gives them.
    """

    def response(eta: Array) -> tuple[Array, Array]:
        """Return the mean, or its logarithm, and the slope of that in eta."""
        mean, slope = family.fitted(eta)
        if method.startswith("ey"):
            return np.log(np.abs(mean)), slope / mean
        return mean, slope * np.ones_like(mean)

    eta = exog @ params + offset
    nudge = DIFFERENCE * np.maximum(np.abs(eta), 0 if family.has_walls else 1)
    first = response(eta)[1]
    second = (response(eta + nudge)[1] - response(eta - nudge)[1]) / (2 * nudge)
    for column, zeroed in steps.items():
        if zeroed is None:
            unit = exog[:, column] if method.endswith("ex") else 1
            effects, direct = params[column] * first * unit, first * unit
            gradient = (shares * params[column] * second * unit) @ exog
        else:
            before = eta - exog[:, zeroed] @ params[zeroed]
            (low, low_slope), (high, direct) = map(response, (before, before + params[column]))
            effects, gradient = high - low, (shares * (direct - low_slope)) @ exog
            gradient[zeroed] = 0
        gradient[column] += shares @ direct
        yield effects, gradient


def column_steps(
    exog: Array, terms: dict[str, list[int]], dummy: bool, count: bool
) -> dict[int, list[int] | None]:
    """Map each column that varies to None for a slope, or to the dummies to zero before a step."""
    steps: dict[int, list[int] | None] = dict.fromkeys(np.flatnonzero(np.ptp(exog, 0)).tolist())
    whole = [j for j in steps if (dummy or count) and (exog[:, j] == exog[:, j].round()).all()]
    binary = {j for j in whole if np.isin(exog[:, j], (0, 1)).all()}
    steps |= {j: [] for j in whole if count and j not in binary}
    for columns in terms.values() if dummy else []:
        # A level is compared with the reference level, not stacked on a row's own.
        levels = binary.issuperset(columns) and exog[:, columns].sum(axis=1).max() == 1
        steps |= {j: list(columns) if levels else [j] for j in columns if j in binary}
    return steps
