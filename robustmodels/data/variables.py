"""The variables behind a design's columns: their levels, and the columns that each one moves."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.data import RegressionData
from robustmodels.data.design import Design
from robustmodels.data.encoding import FormulaEncoder, first_difference

# About this many rows are enough to see how a variable enters a model, and its scale.
PROBED_ROWS = 500


class Part(NamedTuple):
    """The columns that depend on a variable, and every variable that those depend on.

    `design` builds them, and is None if the one column is the variable itself.
    """

    columns: list[int]
    needs: set[str]
    design: Any


@dataclass(frozen=True)
class Variables:
    """What a model predicts from, on the rows in use.

    Attributes
    ----------
    frame : pandas.DataFrame
        A column for each variable, indexed by position.
    formula : FormulaEncoder or None
        What makes a design of them. None means that they are the design's own columns.
    """

    frame: pd.DataFrame
    formula: FormulaEncoder | None = None

    @classmethod
    def of(cls, data: RegressionData) -> "Variables":
        """Give a formula's variables, or else the columns."""
        encoder, covariates = data.encoder, data.covariates
        # A formula may have no variables, as in "y ~ X" for a matrix X.
        if not isinstance(encoder, FormulaEncoder) or covariates is None or covariates.empty:
            return cls.of_columns(data.exog, data.labels.columns)
        # A formula may name a variable only to take it out again.
        used = {name for term in encoder.side.terms() for piece in term for name in piece.needs}
        frame = covariates.copy(deep=False)
        frame.index = pd.RangeIndex(len(frame))
        frame = frame if used == set(frame) else frame[[name for name in frame if name in used]]
        return cls(frame, replace(encoder, fitted=data.exog))

    @classmethod
    def of_columns(cls, exog: Array, names: list[str]) -> "Variables":
        """Take each column as a variable, numbering those that share a name."""
        shared = pd.Index(names).duplicated(keep=False)
        distinct = [f"{name}[{j}]" if shared[j] else name for j, name in enumerate(names)]
        return cls(pd.DataFrame(exog, columns=distinct, copy=False))

    @property
    def has_tied_columns(self) -> bool:
        """Whether the formula has an interaction, a polynomial or a spline."""
        if self.formula is None:
            return False
        terms = self.formula.side.terms()
        uses = Counter(name for term in terms for piece in term for name in piece.needs)
        if any(len(term) > 1 for term in terms) or max(uses.values(), default=0) > 1:
            return True
        wide = "\n".join(term for term, span in self.formula.design.terms.items() if len(span) > 1)
        return any(mentions(wide, name) and self.levels(name) is None for name in uses)

    def levels(self, name: Any) -> dict[Any, Any] | None:
        """Map each level of a factor to a value that has it, the reference first; else None."""
        column = self.frame[name]
        if (groups := self._grouping(name)) is not None:
            levels = groups
        elif column.dtype.kind not in "iuf" or self._is_declared_factor(name):
            levels = {value: value for value in pd.factorize(column, sort=True)[1].tolist()}
        else:
            return None
        # Treatment coding names a column after every level but the reference.
        names = "" if self.formula is None else "\n".join(self.formula.design.names)
        coded = re.findall(rf"{_word(name)}[^:\n]*?\[T\.(.*?)\](?::|$)", names, re.MULTILINE)
        reference = next((level for level in levels if str(level) not in coded), None)
        return dict(sorted(levels.items(), key=lambda item: item[0] != reference))

    def is_movable(self, name: Any) -> bool:
        """Tell whether a row's columns follow from its own value, as a rank or a lag does not."""
        if self.is_plain(name):
            return True
        assert self.formula is not None
        columns, _, design = self._parts[name]
        rows = probe(len(self.frame))
        try:
            built = design.build(self.frame.iloc[rows])
        except ValueError:
            return False
        fitted, whole = self.formula.fitted[rows][:, columns], slice(None)
        return not first_difference({name: list(range(len(columns)))}, built, fitted, whole, 1e-6)

    def is_plain(self, name: Any) -> bool:
        """Tell whether a variable is one of the columns, and enters no other."""
        return self.formula is None or self._parts[name].design is None

    def columns(self, name: Any) -> list[int]:
        """Return the positions of the columns that depend on a variable."""
        if self.formula is None:
            return [self.frame.columns.get_loc(name)]
        return self._parts[name].columns

    def encode(self, name: Any, rows: pd.DataFrame, values: Any) -> Array:
        """Build those `columns` for some rows, were the variable to have these `values`."""
        if self.is_plain(name):
            return np.full(len(rows), values, dtype=float)[:, None]
        _, needs, design = self._parts[name]
        if not np.ndim(values) and needs == {name}:  # Every row is then the same.
            row = design.build(assigned(rows.iloc[:1], {name: values}))
            return np.repeat(row, len(rows), axis=0)
        return design.build(assigned(rows, {name: values}))

    def _is_declared_factor(self, name: Any) -> bool:
        if self.formula is None:
            return False
        side = self.formula.side
        words = "|".join(word for word, column in side.columns.items() if column == name)
        return bool(re.search(rf"\b(C|Categorical|factor)\(\s*({words})\s*[,)]", side.code))

    def _grouping(self, name: Any) -> dict[Any, Any] | None:
        """Give the levels of a variable that enters as one factor alone, such as ``I(x > 3)``."""
        if self.formula is None or not isinstance(design := self.formula.design, Design):
            return None
        factors = [f for f in design.factors.values() if name in f.expression.needs]
        if len(factors) != 1 or (factor := factors[0]).levels is None:
            return None
        if factor.expression.needs != [name]:
            return None
        codes = pd.Series(factor.values(self.frame).data).drop_duplicates().sort_values()
        values = self.frame[name].iloc[codes.index].tolist()
        return {factor.levels[code]: value for code, value in zip(codes, values, strict=True)}

    @cached_property
    def _parts(self) -> dict[str, Part]:
        assert self.formula is not None
        design = self.formula.design
        if not isinstance(design, Design):  # formulaic builds all the columns or none.
            whole = Part(list(range(len(design.names))), set(self.frame), design)
            return dict.fromkeys(self.frame, whole)
        terms: dict[str, list[list[str]]] = {name: [] for name in self.frame}
        for term in design.products:
            for name in {name for key in term for name in design.factors[key].expression.needs}:
                terms[name].append(term)
        return {name: _part(design, own) for name, own in terms.items()}


def probe(nrows: int) -> Array:
    """Draw a few rows, in no order. Evenly spaced ones could be whole units of a panel."""
    return np.random.default_rng(0).choice(nrows, min(nrows // 2 + 1, PROBED_ROWS), replace=False)


def assigned(rows: pd.DataFrame, setting: dict[Any, Any]) -> pd.DataFrame:
    """Copy some rows with other values for some variables. A categorical keeps its categories."""
    rows = rows.copy(deep=False)
    for name, values in setting.items():
        dtype = rows[name].dtype
        rows[name] = pd.Series(values, rows.index, None if dtype.kind in "iuf" else dtype)
    return rows


def mentions(text: str, name: Any) -> bool:
    """Tell whether a term or a column's name has a variable in it."""
    return bool(re.search(_word(name), text))


def _word(name: Any) -> str:
    """Match a name, but not as a part of a longer one."""
    return rf"(?<!\w){re.escape(str(name))}(?!\w)"


def _part(design: Design, own: list[list[str]]) -> Part:
    """Cut a design down to the columns of some of its terms."""

    def numeric(term: list[str]) -> set[str]:
        return {key for key in term if design.factors[key].levels is None}

    columns = [j for term in own for j in design.terms.get(":".join(term), [])]
    used = [design.factors[key] for term in own for key in term]
    needs = {name for factor in used for name in factor.expression.needs}
    if len(used) == len(columns) == 1 and used[0].column and used[0].levels is None:
        return Part(columns, needs, None)
    # patsy codes a term by the others that have the same numeric factors.
    peers = [numeric(term) for term in own]
    products = [term for term in design.products if numeric(term) in peers]
    factors = {key: design.factors[key] for term in products for key in term}
    return Part(columns, needs, Design(factors, products, [design.names[j] for j in columns], {}))
