"""A panel's columns centred on its units, and the regression that holds its effects fixed."""

from typing import Self

import numpy as np

from robustmodels.arrays import Array, map_columns, quantile
from robustmodels.backends.effects import Effects, middle_rows, renumbered
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.models.regression import ROUNDING, Regression

# A value this many deviations from its level's median has half a vote in the level's effect.
REMOTE = 3.0
# Enough rows for a scale, or to show that the slopes are determined.
FEW_ROWS = 5000


class Centred(Regression):
    """A regression whose design is its columns less their levels' centres.

    The offset holds all that the effects add, so this is a panel with its effects held fixed.

    Attributes
    ----------
    uncentred : ndarray
        The columns as the user gave them.
    is_whole : ndarray or bool
        Marks the rows that came through `take` with all the others of their first factor's level.
    """

    uncentred: Array
    effects: Effects
    is_whole: Array | bool = True

    @property
    def covariates(self) -> Array:
        return self.uncentred

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.uncentred, part.effects = self.uncentred[rows], self.effects.take(rows)
        before, after = (each.sizes[0][each.codes[0]] for each in (self.effects, part.effects))
        part.is_whole = before[rows] == after
        return part

    def with_covariates(self, covariates: Array) -> Self:
        # Where a whole level changes, its effect takes up the change in its mean.
        change, first = covariates - self.uncentred, Effects(self.effects.codes[:1])
        change = first.regress(np.ones(self.nobs) * self.is_whole, change)[1]
        other = super().with_covariates(self.design.exog + change)
        other.uncentred = covariates
        return other


def centred(effects: Effects, exog: Array) -> Array:
    """Centre the columns on each unit's mean, or on its median if it holds a remote value."""
    codes, sizes = effects.codes[0], effects.sizes[0]
    deviations, few = np.empty(exog.shape, order="F"), few_rows(len(exog))
    member = np.zeros(len(sizes), int)
    member[codes] = np.arange(len(codes))

    def centre(some: slice) -> None:
        for column, given in zip(deviations.T[some], exog.T[some], strict=True):
            # A constant level becomes exactly zero.
            np.subtract(given, given[member].take(codes), out=column)
            column -= (np.bincount(codes, column) / sizes).take(codes)
            distances = np.abs(column)
            # A computed column can differ within a level in its last digits.
            column[distances <= ROUNDING * quantile(np.abs(given[few]), 0.5)] = 0
            far = 2 * REMOTE * quantile(distances[few], 0.5) / MAD_OF_NORMAL
            if len(remote := codes[distances > far]):
                rows = np.flatnonzero(np.bincount(remote, minlength=len(sizes)).take(codes))
                levels, values = renumbered(codes[rows]), given[rows]
                low, high = middle_rows(levels, values)
                column[rows] = values - (values[low] + values[high])[levels] / 2

    map_columns(centre, *exog.shape)
    return deviations


def few_rows(nobs: int) -> Array:
    """Choose rows throughout the data, at steps that do not follow a panel's period."""
    if nobs <= FEW_ROWS:
        return np.arange(nobs)
    return np.random.default_rng(0).integers(nobs, size=FEW_ROWS)
