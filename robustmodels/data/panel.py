"""Read the parts of a formula that follow a bar: ``y ~ x | firm + year | d ~ z``."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from robustmodels.arrays import Array
from robustmodels.data.assembly import take
from robustmodels.data.columns import abridged, as_frame, column_names
from robustmodels.data.data import Encoder, RegressionData
from robustmodels.data.factors import Factor
from robustmodels.data.formula import read_formula
from robustmodels.data.rows import first_label
from robustmodels.data.syntax import Expression, Parts, scan, split


@dataclass(frozen=True)
class Grouping:
    """An absorbed factor, which may cross several columns.

    Attributes
    ----------
    levels : pandas.Index
        The sorted labels of the levels in use.
    codes : ndarray
        Each row's position among them, or -1 where a label is missing.
    """

    name: str
    pieces: list[Expression]
    levels: pd.Index
    codes: Array

    @classmethod
    def read(cls, name: str, pieces: list[Expression], data: Any) -> "Grouping":
        """Find the levels of all the rows of a table."""
        frame = as_frame(data, list(dict.fromkeys(c for piece in pieces for c in piece.needs)))
        values = [Factor.learn(replace(p, code=f"C({p.code})"), frame)[1] for p in pieces]
        levels = [pd.Index(value.levels, tupleize_cols=False) for value in values]
        codes = np.array([value.data for value in values], np.intp)
        if len(pieces) == 1:
            return cls(name, pieces, levels[0].rename(name), codes[0])
        known, shape = (codes >= 0).all(axis=0), [len(each) for each in levels]
        crossed = np.full(len(frame), -1)
        crossed[known], cells = pd.factorize(np.ravel_multi_index(codes[:, known], shape), True)
        names = [piece.name for piece in pieces]
        index = pd.MultiIndex(levels, np.unravel_index(cells, shape), names=names)
        return cls(name, pieces, index, crossed)

    def take(self, rows: Array) -> "Grouping":
        """Select rows that have a level, and forget the other levels."""
        used = np.bincount(codes := self.codes[rows], minlength=len(self.levels)) > 0
        return replace(self, levels=self.levels[used], codes=(used.cumsum() - 1)[codes])

    def locate(self, data: Any) -> Array:
        """Return the position of each new row's level; -1 if it is missing or not in use."""
        new = self.read(self.name, self.pieces, data)
        return np.append(self.levels.get_indexer(new.levels), -1)[new.codes]


@dataclass(frozen=True)
class PanelData:
    """A regression with absorbed effects, instruments or both.

    Attributes
    ----------
    regression : RegressionData
        Without an intercept if effects are absorbed.
    dropped : dict
        The labels of the rows that the effects would fit exactly, by the reason.
    instruments : RegressionData or None
        The same response on the exogenous columns and then the excluded instruments.
    """

    regression: RegressionData
    groupings: list[Grouping]
    dropped: dict[str, pd.Index]
    instruments: RegressionData | None


@dataclass(frozen=True)
class SomeColumns:
    """An `Encoder` that gives some of another's columns."""

    whole: Encoder
    columns: list[int]

    def exog(self, data: Any) -> tuple[Array, pd.Index | None]:
        matrix, index = self.whole.exog(data)
        return matrix[:, self.columns], index

    def endog(self, data: Any) -> tuple[Array, Array | None]:
        return self.whole.endog(data)


def read_panel(
    parts: Parts, data: Any, scope: Mapping[str, Any], options: dict[str, Any]
) -> PanelData:
    """Read each part on the rows that all can use. `options` are those of `read_formula`."""
    if parts.effects and options.get("freq_weights") is not None:
        raise ValueError("freq_weights does not apply to absorbed effects; repeat the rows")
    added = [f" + {terms}" for terms in (parts.endogenous, parts.instruments) if terms] or [""]

    def read(**changes: Any) -> list[RegressionData]:
        return [
            read_formula(parts.main + terms, data, scope, **options | changes) for terms in added
        ]

    reads = read()
    groupings = [_grouping(term, data, scope, reads[0]) for term in parts.effects]
    usable = reduce(np.logical_and, map(_in_use, reads))
    for grouping in groupings:
        gaps = usable & (grouping.codes < 0)
        if gaps.any() and options.get("missing", "drop") != "drop":
            row = first_label(reads[0].labels.rows, gaps[_positions(reads[0])])
            raise ValueError(f'{grouping.name!r} is missing at row {row}; pass missing="drop"')
        usable &= ~gaps
    dropped = _drop_uninformative(reads[0], groupings, usable)
    if len(reads) == 1 and _is_plain(reads[0]):
        keep = usable[_positions(reads[0])]
        reads = reads if keep.all() else [take(reads[0], keep)]
    elif any(len(each.endog) > usable.sum() for each in reads):
        # Read again, so that the dropped rows leave no mark on levels, centres or knots.
        reads = read(subset=usable)
    groupings = [grouping.take(_positions(reads[0])) for grouping in groupings]

    names = [[c for c in r.labels.columns if c != "Intercept" or not groupings] for r in reads]
    if not names[0]:
        raise ValueError(f"{parts.formula!r} has no regressor besides the absorbed effects")
    regression = replace(_with_columns(reads[0], names[0]), formula=parts.formula)
    if not parts.instruments:
        return PanelData(regression, groupings, dropped, None)
    if twice := set(split(parts.endogenous, "+")) & {
        *split(split(parts.main, "~")[1], "+"),
        *split(parts.instruments, "+"),
    }:
        raise ValueError(
            f"{min(twice)!r} is instrumented, and is also an exogenous regressor or an instrument; "
            "name it only before the second ~"
        )
    exogenous_first = sorted(names[1], key=lambda name: name not in names[0])
    return PanelData(regression, groupings, dropped, _with_columns(reads[1], exogenous_first))


def _grouping(term: str, data: Any, scope: Mapping[str, Any], read: RegressionData) -> Grouping:
    if re.fullmatch(r"\w+\[.*\]", term) or len(split(term, "*")) > 1:
        raise ValueError(
            f"cannot absorb {term!r}: write a + b for two factors and a^b for their cells, and "
            "put a slope for each level among the regressors, as C(a):x"
        )
    texts = [re.sub(r"^(?:C|factor)\((.*)\)$", r"\1", text) for text in _crossed(term)]
    pieces = [scan(text, column_names(data), scope) for text in texts]
    for piece in pieces:
        if not piece.needs:
            columns = abridged(column_names(data))
            raise ValueError(f"the effect {piece.name!r} names no column; the data has {columns}")
    return Grouping.read(term, pieces, data)


def _crossed(term: str) -> list[str]:
    return [text for part in split(term, "^") for text in split(part, ":")]


def _drop_uninformative(
    read: RegressionData, groupings: list[Grouping], usable: Array
) -> dict[str, pd.Index]:
    """Unmark the singletons and the levels of zeros, until dropping them makes no more."""
    positions, dropped = _positions(read), dict[str, pd.Index]()
    rows = np.flatnonzero(usable[positions])
    can_vanish = isinstance(read.family.link, families.links.Log)
    while len(rows):
        before = len(rows)
        for grouping in groupings:
            codes = grouping.codes[positions[rows]]
            marks = {"singleton": (np.bincount(codes) == 1)[codes]}
            if can_vanish:
                zeros = (np.bincount(codes, read.endog[rows] != 0) == 0)[codes]
                marks["all zero"] = zeros & ~marks["singleton"]
            for reason, marked in marks.items():
                if marked.any():
                    labels = read.labels.rows[rows[marked]]
                    dropped[reason] = dropped.get(reason, labels[:0]).append(labels)
                    usable[positions[rows[marked]]] = False
            rows = rows[usable[positions[rows]]]
        if len(rows) == before:
            return dropped
    names = " or ".join(repr(grouping.name) for grouping in groupings)
    cause = f"each level of {names} has one row{', or only zeros' * can_vanish}"
    raise ValueError(f"no rows are left: {cause if dropped else 'each has a missing value'}")


def _is_plain(read: RegressionData) -> bool:
    """Tell whether each regressor is a column of the data as it stands."""
    return read.covariates is not None and read.labels.columns[1:] == list(read.covariates)


def _positions(read: RegressionData) -> Array:
    labels = read.labels
    return np.arange(labels.supplied) if labels.positions is None else labels.positions


def _in_use(read: RegressionData) -> Array:
    return np.bincount(_positions(read), minlength=read.labels.supplied) > 0


def _with_columns(read: RegressionData, names: list[str]) -> RegressionData:
    columns = [read.labels.columns.index(name) for name in names]
    terms = {t: [columns.index(j) for j in at if j in columns] for t, at in read.terms.items()}
    is_run = columns == list(range(columns[0], columns[-1] + 1))  # A slice needs no copy.
    return replace(
        read,
        exog=read.exog[:, columns[0] : columns[-1] + 1] if is_run else read.exog[:, columns],
        endog=read.endog.copy(),
        labels=replace(read.labels, columns=names),
        encoder=SomeColumns(read.encoder, columns),
        terms={term: at for term, at in terms.items() if at},
    )
