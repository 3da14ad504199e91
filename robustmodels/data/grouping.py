"""What reading a mixed model yields: a regression, and the groupings of its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import as_frame
from robustmodels.data.data import Encoder, RegressionData


@dataclass(frozen=True)
class Grouping:
    """A division of the rows into groups, each with its own random effects.

    Attributes
    ----------
    levels : pandas.Index
        The label of each group.
    codes : ndarray of shape (n,)
        Each row's position in `levels`.
    exog : ndarray of shape (n, q)
        The columns whose coefficients vary by group, under `names`.
    terms : ndarray of shape (q,)
        The term of each column, in rising order. Effects of different terms are uncorrelated.
    columns, encoders : tuple
        The columns of a table that name the group, and what builds each term from a table.
        A statsmodels model has neither.
    """

    name: str
    levels: pd.Index
    codes: Array
    exog: Array
    names: list[str]
    terms: Array
    columns: tuple[str, ...] = ()
    encoders: tuple[Encoder, ...] = ()

    def effects_in(self, data: Any, effects: Array) -> Array:
        """Return what `effects`, one row per level, add to new rows; zero in an unseen group."""
        if not self.columns:
            return np.zeros(1)
        frame = as_frame(data, self.columns)
        for k, name in enumerate(self.columns):
            given, seen = frame[name].dropna().iloc[:1].tolist(), self.levels.get_level_values(k)
            # Every group would pass for an unseen one.
            if given and all(isinstance(given[0], str) != isinstance(each, str) for each in seen):
                raise ValueError(
                    f"{name!r} holds {given[0]!r}, but the fit's groups are labelled like "
                    f"{seen[0]}; give both as text, or neither"
                )
        found = self.levels.get_indexer(group_keys(frame))
        exog = np.hstack([encoder.exog(data)[0] for encoder in self.encoders])
        return np.where(found >= 0, np.vecdot(exog, effects[found]), 0)


@dataclass(frozen=True)
class MixedData:
    """A linear mixed model, whose parts all have the same rows."""

    fixed: RegressionData
    groupings: list[Grouping]


def group_keys(frame: pd.DataFrame) -> pd.Index:
    """Label each row by its value in one column, or by its values in several."""
    return pd.MultiIndex.from_frame(frame) if frame.shape[1] > 1 else pd.Index(frame.iloc[:, 0])


def number_groups(frame: pd.DataFrame) -> tuple[pd.Index, Array]:
    """Return the sorted labels of the groups that these columns form, and each row's, or -1."""
    # An index may bear a column's name.
    groups = frame.reset_index(drop=True).groupby(list(frame), observed=True)
    return groups.size().index, groups.ngroup().fillna(-1).to_numpy(np.intp)
