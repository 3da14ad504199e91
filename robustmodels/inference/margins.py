"""Marginal effects of a model's columns on its K means, with their derivatives.

A GLM has one mean and J = 1 linear predictor. A multinomial has K classes and J = K - 1 predictors.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from robustmodels.arrays import DIFFERENCE, Array, PerRow
from robustmodels.families import Family


class Response(NamedTuple):
    """How the means follow from the columns.

    Attributes
    ----------
    means : callable
        Maps predictors of shape (n, J) to the means (n, K) and their slopes (n, K, J).
    coefficients : ndarray of shape (p, J)
    has_walls : bool
        Whether a predictor near zero may have no valid mean just beyond it.
    """

    means: Callable[[Array], tuple[Array, Array]]
    coefficients: Array
    offset: PerRow = 0.0
    has_walls: bool = False


def family_means(family: Family, eta: Array) -> tuple[Array, Array]:
    """Return a GLM's means and slopes, in the shapes of `Response.means`."""
    mean, slope = family.fitted(eta[:, 0])
    return mean[:, None], (slope * np.ones_like(mean))[:, None, None]


def class_probabilities(odds: Array) -> tuple[Array, Array]:
    """Return a multinomial's probabilities and slopes, from the log-odds on the first class."""
    means = softmax(np.pad(odds, [(0, 0), (1, 0)]), axis=1)
    return means, means[:, :, None] * (np.eye(means.shape[1])[:, 1:] - means[:, None, 1:])


def row_effects(
    response: Response, exog: Array, shares: Array, method: str, steps: dict[int, list[int] | None]
) -> Iterator[tuple[Array, Array]]:
    """Yield each column's (n, K) effects, and the (K, J·p) gradient of their mean under `shares`.

    `steps` has the columns, as `column_steps` gives them.
    """

    def at(eta: Array) -> tuple[Array, Array]:
        mean, slopes = response.means(eta)
        if method.startswith("ey"):
            return np.log(np.abs(mean)), slopes / mean[:, :, None]
        return mean, slopes

    coefficients = response.coefficients
    eta = exog @ coefficients + np.reshape(response.offset, (-1, 1))
    nudge = DIFFERENCE * np.abs(eta).max(axis=1, initial=1 - response.has_walls)[:, None]
    slopes = at(eta)[1]
    for column, zeroed in steps.items():
        own = coefficients[column]
        if zeroed is None:
            unit = exog[:, column, None, None] if method.endswith("ex") else 1
            length = np.abs(own).max() or 1.0
            rise = at(eta + nudge * own / length)[1] - at(eta - nudge * own / length)[1]
            direct = slopes * unit
            effects, through_eta = direct @ own, rise * unit * length / (2 * nudge[:, :, None])
        else:
            before = eta - exog[:, zeroed] @ coefficients[zeroed]
            (low, low_slopes), (high, direct) = at(before), at(before + own)
            effects, through_eta = high - low, direct - low_slopes
        gradient = np.tensordot(through_eta * shares[:, None, None], exog, (0, 0))
        gradient[:, :, zeroed or []] = 0
        gradient[:, :, column] += np.tensordot(shares, direct, 1)
        yield effects, gradient.reshape(len(gradient), -1)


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
