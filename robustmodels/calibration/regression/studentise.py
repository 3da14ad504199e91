"""Turn a regression's deviances into normal scores, as if each row had been left out of the fit."""

from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.families import Family

# A row this close to leverage one has a parameter to itself, so nothing can contradict it.
SOLE_SUPPORT = 1e-7
# Under this leverage, the uncertainty of a prediction is small enough to treat as linear.
REMOTE_LEVERAGE = 0.01
# A rejected row that the rest predict a thousand times worse than the noise cannot be cleared.
UNVERIFIABLE_LEVERAGE = 1e6
# With more degrees of freedom, Student's t departs from the normal only in its far tail.
MANY_DF = 200


class Studentiser(NamedTuple):
    """What a fit knows of its noise.

    Attributes
    ----------
    df, slack : float
        The residual degrees of freedom, and the `slack` of the fit's `NewtonStep`.
    ruler : float
        The least scale that a row is judged by.
    spent : float
        The fitted rows' weighted deviance. New rows have no part in it, so do not need it.
    """

    family: Family
    df: float
    slack: float
    ruler: float
    spent: float = np.inf

    def normal_scores(
        self, endog: Array, size: PerRow, eta: Array, weights: PerRow, deviance: Array, spans: Array
    ) -> Array:
        """Score rows that had these `weights` in the fit; `spans` holds their xᵀH⁻¹x."""
        family, slack = self.family, self.slack
        mean, slope = family.fitted(eta)
        leverage = spans * (slope**2 / family.declared().variance(mean, size))
        own = weights * leverage
        free = np.maximum(1 - own, SOLE_SUPPORT)
        if not family.is_linear and leverage.max() > REMOTE_LEVERAGE:
            # A remote row may be predicted to be vast, and the curvature there would excuse any
            # response. So it counts only the average curvature between fit and response.
            average = deviance / (family.observed_predictor(endog, size) - eta) ** 2
            leverage = own + (1 - weights) * np.fmin(leverage, average * spans)

        # The variance without the row, which is never under the least that the family allows.
        df, enlarged = self.df - slack * weights, deviance / free
        variance = (1 - weights * enlarged * (slack / self.spent)) / df * (self.df * family.scale)
        variance = np.maximum(variance, self.ruler / family.inflation(mean, size))
        scores = student_to_normal(enlarged / ((free + leverage) * variance), df / slack)
        scores[free == SOLE_SUPPORT] = 0
        scores[~(leverage < UNVERIFIABLE_LEVERAGE) | np.isnan(scores)] = np.inf
        return family.judged(np.copysign(scores, endog - mean), mean, size)


def student_to_normal(t_squared: Array, df: PerRow) -> Array:
    """Convert a squared Student's t to the size of its normal score.

    This is Wallace's (1959) approximation: within 0.03, and far faster than the exact one.
    """
    square, stretch = df * np.log1p(t_squared / df), 8 * df + 3
    if np.min(df) > MANY_DF:
        return np.sqrt(square) * (1 - 2 / stretch)
    bend = np.sqrt(-np.expm1(-((0.184 * stretch) ** 2) / (df * square)))
    return np.sqrt(square) * (1 - 2 * bend / stretch)
