"""Models of a clean cloud of rows. Each tests every row as if it had been left out of the fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.special import chdtri

from robustmodels.arrays import Array, PerRow
from robustmodels.backends.cloud import FLAT, ROUNDING, Cloud, Sums, whiten
from robustmodels.calibration.columns import Columns

# Keeps the ratio finite for a row that has a direction to itself.
LEAST_FREEDOM = 1e-14
# With fewer degrees of freedom than this, the other rows cannot test a row.
LEAST_DF = 0.5
# The third moment of a spectrum cannot be estimated from fewer.
LEAST_SPECTRUM_DF = 3.0
# Outliers lie far out, so the distances between these two quantiles are clean.
LOW_QUANTILES = np.array([0.1, 0.5])
# Their gap has a relative standard error of about 1.3/√n; only a clear excess counts.
GAP_ALLOWANCE = 2.0


class Test(NamedTuple):
    """One statistic per row, which for a clean row follows F(df, spare)."""

    ratio: Array
    df: float
    spare: PerRow

    def normal_scores(self) -> Array:
        """Convert the upper tail to a normal score, by Barndorff-Nielsen's approximation.

        Ratios under one all get the score of one, which is too small to cost any weight.
        """
        ratio, df = np.fmin(self.ratio, 1e200).clip(1.001), self.df
        spare = np.maximum(self.spare, LEAST_DF)
        excess = df * (ratio - 1) / (df + spare)
        root = np.sqrt((df + spare) * np.log1p(excess) - df * np.log(ratio))
        wald = excess / (1 + excess) * np.sqrt(spare * (df + spare) / (2 * df))
        return (root + np.log(wald / root) / root).clip(0) * (self.spare >= LEAST_DF)


class Shape(Protocol):
    """What a calibration needs of a fitted cloud."""

    @property
    def params(self) -> Array:
        """The parameters, in the layout of the problem."""

    def tests(self, cloud: Cloud, weights: PerRow) -> list[Test]:
        """Test rows that had these weights in the fit. A new row had none."""

    def distances(self, cloud: Cloud) -> Array:
        """Return the distances to report, one kind per row."""

    def step_to(self, other: Self) -> float:
        """Measure the step to another fit, in standard errors."""


@dataclass(frozen=True)
class Scatter:
    """A normal cloud, estimated from rows of total weight `mass`."""

    location: Array
    covariance: Array
    mass: float
    columns: Columns
    sums: Sums | None = None

    @property
    def params(self) -> Array:
        return np.vstack([self.location, self.covariance])

    @cached_property
    def root(self) -> Array:
        """The whitening that rows are judged by."""
        return whiten(self.covariance + np.diag(self.columns.ruler**2), self.columns.grain).root

    @cached_property
    def df(self) -> float:
        """A clean row's mean squared distance, to which flat and tied directions add little."""
        return max(float(np.sum(self.root * (self.covariance @ self.root))), 1.0)

    def tests(self, cloud: Cloud, weights: PerRow) -> list[Test]:
        squares = cloud.squared_distances(self.location, self.root)
        return [hotelling(squares, self.df, self.mass, weights, True)]

    def distances(self, cloud: Cloud) -> Array:
        root = whiten(self.covariance, self.columns.grain).root
        return np.sqrt(cloud.squared_distances(self.location, root))[None]

    def step_to(self, other: Self) -> float:
        shift = (other.location - self.location) @ self.root
        stretch = self.root.T @ (other.covariance - self.covariance) @ self.root
        return float(np.sqrt(self.mass * (np.mean(shift**2) + np.mean(stretch**2))))


@dataclass(frozen=True)
class Subspace:
    """Normal scores on a few axes, and normal noise of any covariance around them.

    Attributes
    ----------
    variances : ndarray
        Every principal variance: first those of `components`, then those of the noise.
    effective_n : float
        The number of equally weighted rows that would be as precise.
    excess_spread : float
        How much wider the orthogonal distances spread than those of normal noise would.
    """

    location: Array
    components: Array
    variances: Array
    mass: float
    effective_n: float
    center: bool
    columns: Columns
    sums: Sums | None = None
    excess_spread: float = 1.0

    @property
    def params(self) -> Array:
        return np.vstack([self.location, self.components])

    @cached_property
    def floor(self) -> float:
        """The variance that rounding alone would give a flat direction."""
        rounding = ROUNDING**2 * (self.location @ self.location) + FLAT**2 * self.variances.sum()
        return max(float(rounding), 1e-280)

    @cached_property
    def score_variances(self) -> Array:
        """The variances that scores are judged by."""
        ties = self.components**2 @ self.columns.ruler**2
        return self.variances[: len(self.components)] + ties + self.floor

    @cached_property
    def noise(self) -> tuple[float, float, float]:
        """Match three cumulants of the squared orthogonal distance to a shifted χ².

        Returns its mean, the part of the mean that is not shift, and the degrees of freedom.
        """
        count = len(self.components)
        residual = self.variances[count:] * (self.mass - self.center) / self._spare(self.mass)
        ties = self.columns.ruler.max() ** 2 + self.floor
        unit = residual.sum() + ties
        t1, t2, t3 = (np.sum((residual / unit) ** power) for power in (1, 2, 3))
        # The traces of a sample covariance's powers are biased; these undo Wishart's moments.
        n = max(self._spare(self.effective_n), LEAST_SPECTRUM_DF)
        second = n**2 / ((n - 1) * (n + 2)) * (t2 - t1**2 / n)
        third = t3 - 3 * t1 * t2 / n + 2 * t1**3 / n**2
        third *= n**4 / ((n - 1) * (n - 2) * (n + 2) * (n + 4))
        second = np.clip(second, t1**2 / max(len(self.location) - count, 1), t1**2)
        third = np.clip(third, second**2 / max(t1, 1e-300), second**1.5)
        second, third = second + (ties / unit) ** 2, third + (ties / unit) ** 3
        return unit * t1, unit * second**2 / third * self.excess_spread, second**3 / third**2

    def tests(self, cloud: Cloud, weights: PerRow) -> list[Test]:
        """Test the orthogonal distance, and then the distance within the subspace."""
        inside, outside = self.squared_distances(cloud, weights)
        (mean, width, df), spare = self.noise, self._spare(self.mass)
        left = np.maximum(spare - weights, LEAST_DF)
        # The noise level without the row itself.
        others = ((spare - weights * outside / max(mean, self.floor)) / left).clip(FLAT)
        level = np.maximum(others * width, min(width, self.columns.ruler.max() ** 2 + self.floor))
        tests = [Test(1 + (outside - others * mean) / level, df, df * (spare - weights))]
        if count := len(self.components):
            df = max(np.sum(self.variances[:count] / self.score_variances), 1.0)
            tests.append(hotelling(inside, df, self.mass, weights, self.center))
        return tests

    def squared_distances(self, cloud: Cloud, weights: PerRow) -> tuple[Array, Array]:
        """Return the score distance, and the orthogonal one as a studentised residual."""
        scores, outside = cloud.project(self.location, self.components)
        inside = (1 / self.score_variances) @ scores**2
        leverage, free = _leverage(inside, self.mass, weights, self.center)
        return inside, outside / (free * (free + leverage))

    def spread_seen(self, outside: Array) -> float:
        """Compare the spread of the small orthogonal distances with the model's, if it is wider."""
        _, width, df = self.noise
        expected = np.ptp(chdtri(df, 1 - LOW_QUANTILES)) * width / df
        seen = np.ptp(np.quantile(outside, LOW_QUANTILES)) / expected
        return max(seen / (1 + GAP_ALLOWANCE / np.sqrt(len(outside))), 1.0)

    def distances(self, cloud: Cloud) -> Array:
        scores, outside = cloud.project(self.location, self.components)
        variances = self.variances[: len(scores)] + self.floor
        return np.sqrt([outside, (1 / variances) @ scores**2])

    def cutoffs(self, tail: float) -> Array:
        """Return the orthogonal and score distances that this share of clean rows exceeds."""
        mean, width, df = self.noise
        outside = mean + width * (chdtri(df, tail) / df - 1)
        return np.sqrt([outside, chdtri(len(self.components), tail)])

    def step_to(self, other: Self) -> float:
        shift = other.location - self.location
        moved = shift @ shift / (self.variances.sum() + self.floor)
        stretch = np.log((other.score_variances) / self.score_variances)
        return float(np.sqrt(self.mass * (moved + stretch @ stretch / max(2 * len(stretch), 1))))

    def _spare(self, rows: float) -> float:
        return max(rows - self.center - len(self.components), LEAST_DF)


def _leverage(squares: Array, mass: float, weights: PerRow, center: bool) -> tuple[Array, Array]:
    """Return each row's leverage h, and 1 - w·h, the share of its residual that the fit leaves."""
    leverage = np.fmin(squares, 1e200) / max(mass - center, LEAST_DF) + center / mass
    return leverage, np.maximum(1 - weights * leverage, LEAST_FREEDOM)


def hotelling(squares: Array, df: float, mass: float, weights: PerRow, center: bool) -> Test:
    """Turn squared Mahalanobis distances into Hotelling's test of each row against the others."""
    leverage, free = _leverage(squares, mass, weights, center)
    others = np.maximum(mass - weights, LEAST_DF)
    spare = others - df + 1 - center
    return Test((leverage / free * others - center) / (others + center) * spare / df, df, spare)
