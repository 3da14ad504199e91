"""The right side of a formula as a matrix. patsy chooses, codes and names the columns."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustmodels.arrays import Array, blocks, map_blocks
from robustmodels.data.factors import Categorical, Factor
from robustmodels.data.syntax import Expression, evaluating

# The vectors whose product is a column: numbers by row, or numbers by level and each row's level.
Column = tuple[tuple[Array, Array | None], ...]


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
        The name of each column. Those that the terms give and this leaves out are not built.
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
        columns, spans = _code(products, values, len(frame))
        design = cls(factors, products, list(columns), spans)
        return design, design._multiply(columns, values, len(frame))

    def build(self, frame: pd.DataFrame) -> Array:
        """Return one row for each row of `frame`, with NaN where a factor has no value."""
        values = {name: factor.values(frame) for name, factor in self.factors.items()}
        columns, _ = _code(self.products, values, len(frame))
        if absent := [name for name in self.names if name not in columns]:
            raise ValueError(f"the formula does not give the column {absent[0]!r} for these rows")
        return self._multiply(columns, values, len(frame))

    def _multiply(self, columns: dict[str, Column], values: dict[str, Any], nrows: int) -> Array:
        matrix = np.empty((nrows, len(self.names)), order="F")

        def fill(rows: slice) -> None:
            for j, name in enumerate(self.names):
                parts = [v[rows] if codes is None else v[codes[rows]] for v, codes in columns[name]]
                matrix[rows, j] = reduce(np.multiply, parts) if parts else 1

        with np.errstate(all="ignore"):
            map_blocks(fill, blocks(nrows))
        for value in values.values():
            if isinstance(value, Categorical):
                matrix[value.data < 0] = np.nan
        return matrix


def term_columns(info: patsy.DesignInfo) -> dict[str, list[int]]:
    """Give the columns of each term."""
    return {name: list(range(s.start, s.stop)) for name, s in info.term_name_slices.items()}


def _code(
    products: list[list[str]], values: dict[str, Any], nrows: int
) -> tuple[dict[str, Column], dict[str, list[int]]]:
    """Give the columns by name, and the positions of each term's."""
    codes = {k: v.data.astype(np.intp) for k, v in values.items() if isinstance(v, Categorical)}
    intercept = products[:1] == [[]]
    if not codes and products[intercept:] == [[k] for k, v in values.items() if v.shape[1] == 1]:
        # The commonest formula, a sum of numbers, leaves patsy nothing to choose.
        sums: dict[str, Column] = {"Intercept": ()} if intercept else {}
        sums |= {name: ((numbers[:, 0], None),) for name, numbers in values.items()}
        return sums, {name: [j] for j, name in enumerate(sums)}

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

    def vectors(factor: Any, contrasts: dict[Any, Any]) -> list[tuple[Array, Array | None]]:
        table = contrasts[factor].matrix if factor in contrasts else values[factor.name()]
        return [(column, codes.get(factor.name())) for column in table.T]

    columns = [
        column[::-1]
        for subterms in info.term_codings.values()
        for each in subterms
        # The first factor varies fastest.
        for column in product(*(vectors(f, each.contrast_matrices) for f in each.factors[::-1]))
    ]
    return dict(zip(info.column_names, columns, strict=True)), term_columns(info)


def _is_too_wide(ncols: int, nrows: int) -> bool:
    """Tell whether there are more columns than a regression takes, or over 4 GB of numbers."""
    return ncols > 5000 or ncols * nrows > 2**29
