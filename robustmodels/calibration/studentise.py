"""Turn residuals into normal scores, as if each row had been left out of the fit."""

from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow, pick
from robustmodels.core.equations import SOLE_SUPPORT, TAIL_POWER, TAIL_SCORE

# A rejected row that the rest predict a thousand times worse than the noise cannot be cleared.
UNVERIFIABLE_LEVERAGE = 1e6
# With fewer degrees of freedom than this, the other rows cannot test a row.
LEAST_DF = 0.5
# With more, Student's t departs from the normal only in its far tail.
MANY_DF = 200


class Noise(NamedTuple):
    """The mean square of the kept rows' scaled residuals, with its degrees of freedom.

    `least` and `slack` are those of a `Linearisation`.
    """

    variance: float
    df: float
    least: float
    slack: float

    def normal_scores(
        self, residuals: Array, scales: PerRow, leverage: PerRow, weights: PerRow
    ) -> Array:
        """Score rows that had these `weights` in the fit. A new row had none."""
        free = np.maximum(1 - weights * leverage, SOLE_SUPPORT)
        enlarged, own = (residuals / scales) ** 2 / free, self.slack * weights
        df = np.maximum(self.df - own, LEAST_DF * self.slack)
        variance = np.maximum((self.variance * self.df - own * enlarged) / df, self.least)
        # A prediction's error comes from the other rows, and grows less than a noisy row's own.
        spread = 1 + (free + leverage - 1) / np.maximum(scales, 1)
        scores = student_scores(enlarged / (spread * variance), df / self.slack)
        scores[(free == SOLE_SUPPORT) | (df <= LEAST_DF * self.slack)] = 0
        scores[~np.less(leverage, UNVERIFIABLE_LEVERAGE) | np.isnan(scores)] = np.inf
        return np.copysign(scores, residuals)


def left_out(residuals: Array, leverage: Array, weights: Array) -> Array:
    """Return each residual from the fit without its row, over its own standard deviation."""
    free = np.maximum(1 - weights * leverage, SOLE_SUPPORT)
    return np.nan_to_num(residuals / np.sqrt(free * (free + leverage)))


def student_scores(t_squared: Array, df: PerRow) -> Array:
    """Return the size of a normal score, which past `TAIL_SCORE` keeps growing with t."""
    scores = student_to_normal(t_squared, df)
    rows = np.flatnonzero(scores > TAIL_SCORE)
    df = pick(df, rows)
    limit = df * np.expm1((TAIL_SCORE / (1 - 2 / (8 * df + 3))) ** 2 / df)
    tail = TAIL_SCORE * (t_squared[rows] / limit) ** (TAIL_POWER / 2)
    scores[rows] = np.maximum(scores[rows], tail)
    return scores


def student_to_normal(t_squared: Array, df: PerRow) -> Array:
    """Convert a squared Student's t to the size of its normal score.

    This is Wallace's (1959) approximation: within 0.03, and far faster than the exact one.
    """
    square, stretch = df * np.log1p(t_squared / df), 8 * df + 3
    if np.all(df > MANY_DF):
        return np.sqrt(square) * (1 - 2 / stretch)
    bend = np.sqrt(-np.expm1(-((0.184 * stretch) ** 2) / (df * square)))
    return np.sqrt(square) * (1 - 2 * bend / stretch)
