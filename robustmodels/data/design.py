"""The right side of a formula as a matrix. patsy chooses, names and multiplies the columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustmodels.arrays import Array
from robustmodels.data.factors import Categorical, Factor
from robustmodels.data.syntax import Expression, evaluating

# patsy fills a matrix of rows column by column, which is twice as fast while it stays in cache.
BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Design:
    """All that is needed to build the same columns for any rows, as plain data.

    Attributes
    ----------
    factors : dict
        Each factor, by name.
    products : list
        The names of the factors in each term.
    names : list of str
        The name of each column.
    terms : dict
        The columns of each term.
    """

    factors: dict[str, Factor]
    products: list[list[str]]
    names: list[str]
    terms: dict[str, list[int]]

    @classmethod
    def learn(cls, side: Expression, frame: pd.DataFrame) -> tuple["Design", Array]:
        """Learn levels and transforms from `frame`, and return its matrix as well."""
        terms, factors, values = side.terms(), {}, {}
        for name, piece in {piece.name: piece for term in terms for piece in term}.items():
            factors[name], values[name] = Factor.learn(piece, frame)
            nlevels, nrows = len(factors[name].levels or ()), len(frame)
            # Up to 50 levels are cheap to build, and the fit can say if there are rows enough.
            if nlevels > 50 and (2 * nlevels > nrows or _is_too_wide(nlevels, nrows)):
                raise ValueError(
                    f"{[*piece.needs, name][0]!r} has {nlevels} levels in {nrows} rows, too many "
                    "for a factor; leave it out if it is an identifier, or merge its rare levels"
                )
        products = [[piece.name for piece in term] for term in terms]
        if [] in products and ["Intercept"] in products:
            raise ValueError("the formula has an intercept and a column 'Intercept'; write 0 + ...")
        info, matrix = _multiply(products, values, len(frame))
        return cls(factors, products, info.column_names, term_columns(info)), matrix

    def build(self, frame: pd.DataFrame) -> Array:
        """Return one row for each row of `frame`, with NaN where a factor has no value."""
        values = {name: factor.values(frame) for name, factor in self.factors.items()}
        info, matrix = _multiply(self.products, values, len(frame))
        if info.column_names == self.names:
            return matrix
        # statsmodels' `drop_cols` takes columns out after they are coded.
        if absent := [name for name in self.names if name not in info.column_name_indexes]:
            raise ValueError(f"the formula does not give the column {absent[0]!r} for these rows")
        return matrix[:, [info.column_name_indexes[name] for name in self.names]]


def term_columns(info: patsy.DesignInfo) -> dict[str, list[int]]:
    """Give the columns of each term."""
    return {name: list(range(s.start, s.stop)) for name, s in info.term_name_slices.items()}


def _multiply(
    products: list[list[str]], values: dict[str, Any], nrows: int
) -> tuple[patsy.DesignInfo, Array]:
    """Make the columns of each term from the values of its factors."""
    codes = {name: v.data for name, v in values.items() if isinstance(v, Categorical)}
    intercept = products[:1] == [[]]
    if not codes and products[intercept:] == [[k] for k, v in values.items() if v.shape[1] == 1]:
        # The commonest formula, a sum of numbers, needs only one copy of each.
        columns = [np.ones((nrows, int(intercept))), *values.values()]
        matrix = np.empty((nrows, len(products)), order="F")
        np.concatenate(columns, axis=1, out=matrix)
        return patsy.DesignInfo(["Intercept"] * intercept + list(values)), matrix

    # The coding depends on each factor's width or levels alone, so one row is enough.
    row = {
        name: patsy.builtins.C(v.levels[:1], v.contrast, v.levels) if name in codes else v[:1]
        for name, v in values.items()
    }
    terms = [patsy.Term([patsy.LookupFactor(name) for name in term]) for term in products]
    with evaluating(" + ".join(codes)):
        (info,) = patsy.design_matrix_builders([terms], lambda: iter([row]), 0)
    if codes and _is_too_wide(len(info.column_names), nrows):
        raise ValueError(f"the factors make {len(info.column_names)} columns; merge rare levels")
    # patsy reads a pandas categorical at once, and other labels one by one.
    data = values | {
        name: pd.Categorical.from_codes(codes[name].clip(0), pd.Index(values[name].levels, object))
        for name in codes
    }
    matrix, keep = np.empty((nrows, len(info.column_names)), order="F"), patsy.NAAction(NA_types=[])
    for start in range(0, nrows, BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        block = {name: column[rows] for name, column in data.items()}
        with np.errstate(all="ignore"):
            (matrix[rows],) = patsy.build_design_matrices([info], block, NA_action=keep)
    for name in codes:
        matrix[codes[name] < 0] = np.nan
    return info, matrix


def _is_too_wide(ncols: int, nrows: int) -> bool:
    """Tell whether there are more columns than a regression takes, or over 4 GB of numbers."""
    return ncols > 5000 or ncols * nrows > 2**29
