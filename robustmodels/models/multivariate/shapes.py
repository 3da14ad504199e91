"""Models of the clean rows. Each tests every row as if it had been left out of the fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import chdtri, fdtri, ndtr

from robustmodels.arrays import Array, PerRow, blockwise
from robustmodels.backends.matrix import FLAT, ROUNDING, DataMatrix, Sums, Whitening, whiten
from robustmodels.core.equations import TAIL_POWER, TAIL_SCORE
from robustmodels.models.multivariate.columns import Columns

# Keeps the ratio finite for a row that has a direction to itself.
LEAST_FREEDOM = 1e-14
# The approximation to a normal score is 0/0 at a ratio of one.
NEAR_ONE = 1e-3
# With fewer degrees of freedom than this, the other rows cannot test a row.
LEAST_DF = 0.5
# The third moment of a spectrum cannot be estimated from fewer.
LEAST_SPECTRUM_DF = 3.0


class Test(NamedTuple):
    """One statistic per row, which for a clean row follows F(df, spare)."""

    ratio: Array
    df: float
    spare: PerRow

    def scores(self) -> Array:
        """Return normal scores, which past `TAIL_SCORE` keep growing with the distance."""
        spare = max(np.min(self.spare, initial=1e9), LEAST_DF)
        beyond = self.ratio / fdtri(self.df, spare, ndtr(TAIL_SCORE))
        scores, rows = self.normal_scores(), np.flatnonzero(beyond > 1)
        scores[rows] = np.maximum(scores[rows], TAIL_SCORE * beyond[rows] ** (TAIL_POWER / 2))
        return scores

    def normal_scores(self) -> Array:
        """Convert the statistics to normal scores, by Barndorff-Nielsen's approximation."""

        def convert(ratio: Array, spare: PerRow) -> Array:
            ratio = np.fmin(ratio, 1e200).clip(FLAT)
            ratio[np.abs(ratio - 1) < NEAR_ONE] = 1 + NEAR_ONE
            df, testable, spare = self.df, spare >= LEAST_DF, np.maximum(spare, LEAST_DF)
            excess = df * (ratio - 1) / (df + spare)
            root = np.copysign(
                np.sqrt((df + spare) * np.log1p(excess) - df * np.log(ratio)), excess
            )
            wald = excess / (1 + excess) * np.sqrt(spare * (df + spare) / (2 * df))
            return (root + np.log(wald / root) / root) * testable

        return blockwise(convert, self.ratio, self.spare)


class Shape(Protocol):
    """What a calibration needs of a fit."""

    @property
    def sums(self) -> Sums | None:
        """The moments behind the fit, which the next one need only update."""

    @property
    def params(self) -> Array:
        """The parameters, in the layout of the problem."""

    def tests(self, matrix: DataMatrix, weights: PerRow) -> list[Test]:
        """Test rows that had these weights in the fit. A new row had none."""

    def whitened(self, rows: Array) -> Array:
        """Return the rows' offsets from the centre, in about equal deviations in each direction."""

    def distances(self, matrix: DataMatrix) -> Array:
        """Return the distances to report, one kind per row."""

    def cutoffs(self, tail: float) -> Array:
        """Return, for each kind, the distance that this share of clean rows exceeds."""


@dataclass(frozen=True)
class Scatter:
    """A normal distribution, estimated from rows of total weight `mass`."""

    location: Array
    covariance: Array
    mass: float
    columns: Columns
    sums: Sums | None = None

    @property
    def params(self) -> Array:
        return np.vstack([self.location, self.covariance])

    @cached_property
    def whitening(self) -> Whitening:
        """The whitening and the rank of the covariance itself."""
        return whiten(self.covariance, self.columns.grain)

    @cached_property
    def root(self) -> Array:
        """The whitening that rows are judged by."""
        return whiten(
            self.covariance + np.diag(self.columns.scale_floor**2), self.columns.grain
        ).root

    @cached_property
    def df(self) -> float:
        """A clean row's mean squared distance, to which flat and tied directions add little."""
        return max(float(np.sum(self.root * (self.covariance @ self.root))), 1.0)

    def tests(self, matrix: DataMatrix, weights: PerRow) -> list[Test]:
        squares = matrix.squared_distances(self.location, self.root)
        return [hotelling(squares, self.df, self.mass, weights, True)]

    def whitened(self, rows: Array) -> Array:
        return (rows - self.location) @ self.root

    def distances(self, matrix: DataMatrix) -> Array:
        return np.sqrt(matrix.squared_distances(self.location, self.whitening.root))[None]

    def cutoffs(self, tail: float) -> Array:
        return np.sqrt([chdtri(max(self.whitening.rank, 1), tail)])


@dataclass(frozen=True)
class Subspace:
    """Normal scores on a few axes, and normal noise of any covariance around them.

    Attributes
    ----------
    variances : ndarray
        Every principal variance: first those of `components`, then those of the noise.
    effective_n : float
        The number of equally weighted rows that would be as precise.
    """

    location: Array
    components: Array
    variances: Array
    mass: float
    effective_n: float
    center: bool
    columns: Columns
    sums: Sums | None = None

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
        ties = self.components**2 @ self.columns.scale_floor**2
        return self.variances[: len(self.components)] + ties + self.floor

    @cached_property
    def noise(self) -> tuple[float, float, float]:
        """Match three cumulants of the squared orthogonal distance to a shifted χ².

        Returns its mean, the part of the mean that is not shift, and the degrees of freedom.
        """
        count = len(self.components)
        residual = self.variances[count:] * (self.mass - self.center) / self._spare(self.mass)
        ties = self.columns.scale_floor.max() ** 2 + self.floor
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
        return unit * t1, unit * second**2 / third, second**3 / third**2

    def tests(self, matrix: DataMatrix, weights: PerRow) -> list[Test]:
        """Test the orthogonal distance, and then the distance within the subspace."""
        inside, outside = self.squared_distances(matrix, weights)
        (mean, width, df), spare = self.noise, self._spare(self.mass)
        left = np.maximum(spare - weights, LEAST_DF)
        # The noise level without the row itself.
        others = ((spare - weights * outside / max(mean, self.floor)) / left).clip(FLAT)
        level = np.maximum(
            others * width, min(width, self.columns.scale_floor.max() ** 2 + self.floor)
        )
        tests = [Test(1 + (outside - others * mean) / level, df, df * (spare - weights))]
        if count := len(self.components):
            df = max(np.sum(self.variances[:count] / self.score_variances), 1.0)
            tests.append(hotelling(inside, df, self.mass, weights, self.center))
        return tests

    def squared_distances(self, matrix: DataMatrix, weights: PerRow) -> tuple[Array, Array]:
        """Return the score distance, and the orthogonal one as a studentised residual."""
        scores, outside = matrix.project(self.location, self.components)
        inside = (1 / self.score_variances) @ scores**2
        leverage, free = _leverage(inside, self.mass, weights, self.center)
        return inside, outside / (free * (free + leverage))

    def whitened(self, rows: Array) -> Array:
        offsets, (_, width, df) = rows - self.location, self.noise
        scores = offsets @ self.components.T
        residuals = (offsets - scores @ self.components) / np.sqrt(width / df)
        return np.hstack([scores / np.sqrt(self.score_variances), residuals])

    def distances(self, matrix: DataMatrix) -> Array:
        scores, outside = matrix.project(self.location, self.components)
        variances = self.variances[: len(scores)] + self.floor
        return np.sqrt([outside.clip(0), (1 / variances) @ scores**2])

    def cutoffs(self, tail: float) -> Array:
        mean, width, df = self.noise
        outside = mean + width * (chdtri(df, tail) / df - 1)
        return np.sqrt([outside, chdtri(max(len(self.components), 1), tail)])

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
