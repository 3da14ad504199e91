"""The right side of a formula as a matrix. patsy chooses its columns, contrasts and names."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustmodels.arrays import Array, PerRow
from robustmodels.data.factors import Categorical, Factor, evaluating
from robustmodels.data.levels import is_too_wide, refuse_identifier
from robustmodels.data.syntax import Expression

# The factors to multiply, by name, each with its contrast matrix if it is categorical.
Subterm = dict[str, Array | None]


@dataclass(frozen=True)
class Design:
    """All that is needed to build the same columns for any rows, as plain data.

    Attributes
    ----------
    names : list of str
        The name of each column.
    terms : dict
        The columns of each term.
    factors : dict
        Each factor, by name.
    subterms : list
        The products that make the columns, in order.
    """

    names: list[str]
    terms: dict[str, list[int]]
    factors: dict[str, Factor]
    subterms: list[Subterm]

    @classmethod
    def learn(cls, side: Expression, frame: pd.DataFrame) -> tuple["Design", Array]:
        """Learn levels and transforms from `frame`, and return its matrix as well."""
        if design := cls._sum_of_numbers(side, frame):
            return design, design.build(frame)
        terms = [[factor.name() for factor in term.factors] for term in side.terms()]
        factors, values, examples = {}, {}, {}
        for code in dict.fromkeys(chain.from_iterable(terms)):
            factor, value = Factor.learn(side.piece(code), frame)
            name, needs = factor.name, factor.expression.needs
            if isinstance(value, Categorical):
                refuse_identifier(needs[0] if needs else name, len(value.levels), len(frame))
                examples[name] = patsy.builtins.C(value.levels[:1], value.contrast, value.levels)
            factors[name], values[name] = factor, value.data if name in examples else value
            examples.setdefault(name, values[name][:1])
        # The coding depends on each factor's width or levels alone, so one row is enough.
        named = [patsy.Term([patsy.LookupFactor(side.spell(c)) for c in term]) for term in terms]
        with evaluating(side.spell(side.code)):
            (info,) = patsy.design_matrix_builders([named], lambda: iter([examples]), 0)
        design = cls.coded_as(info, factors)
        if any(f.levels for f in factors.values()) and is_too_wide(len(design.names), len(frame)):
            raise ValueError(f"the factors make {len(design.names)} columns; merge rare levels")
        return design, design._multiply(values, len(frame))

    @classmethod
    def coded_as(cls, info: patsy.DesignInfo, factors: dict[str, Factor]) -> "Design":
        """Take the columns that patsy has chosen for these factors."""
        subterms: list[Subterm] = []
        for subterm in chain.from_iterable(info.term_codings.values()):
            contrasts = {f: contrast.matrix for f, contrast in subterm.contrast_matrices.items()}
            subterms.append({f.name(): contrasts.get(f) for f in subterm.factors})
        terms = {name: list(range(s.start, s.stop)) for name, s in info.term_name_slices.items()}
        return cls(info.column_names, terms, factors, subterms)

    @classmethod
    def _sum_of_numbers(cls, side: Expression, frame: pd.DataFrame) -> "Design | None":
        """Read ``a + b + ...`` without patsy, which recurses once a term and is slow to parse."""
        words = list(dict.fromkeys(word.strip() for word in side.code.split("+")))
        if not all(w in side.columns and frame[side.columns[w]].dtype.kind in "if" for w in words):
            return None
        factors = {side.spell(word): Factor(side.piece(word), {}, None) for word in words}
        names = ["Intercept", *factors]
        subterms: list[Subterm] = [{}] + [{name: None} for name in factors]
        return cls(names, {name: [j] for j, name in enumerate(names)}, factors, subterms)

    def build(self, frame: pd.DataFrame) -> Array:
        """Return one row for each row of `frame`, with NaN where a factor has no value."""
        values = {name: factor.values(frame) for name, factor in self.factors.items()}
        return self._multiply(values, len(frame))

    def _multiply(self, values: dict[str, Array], nrows: int) -> Array:
        # By columns, which the fit wants, and which is several times as fast as patsy's rows.
        matrix = np.empty((nrows, len(self.names)), order="F")
        columns = chain.from_iterable(_products(subterm, values) for subterm in self.subterms)
        with np.errstate(all="ignore"):
            for j, column in enumerate(columns):
                matrix[:, j] = column
        return matrix


def _products(subterm: Subterm, values: dict[str, Array]) -> Iterator[PerRow]:
    """Yield the products of one column from each factor, with the first varying fastest."""

    def column(name: str, j: int) -> Any:
        if (contrast := subterm[name]) is None:
            return values[name][:, j]
        return np.append(contrast[:, j], np.nan)[values[name]]  # A missing level has the code -1.

    widths = [(values[name] if c is None else c).shape[1] for name, c in subterm.items()]
    for choice in product(*map(range, reversed(widths))):
        yield reduce(np.multiply, map(column, subterm, reversed(choice))) if subterm else 1.0
