"""Read the parts of a formula that follow a bar: ``y ~ x | firm + year | d ~ z``."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from robustmodels.arrays import Array
from robustmodels.data.assembly import with_columns
from robustmodels.data.columns import abridged, as_frame, column_names
from robustmodels.data.data import RegressionData
from robustmodels.data.encoding import sees_every_row
from robustmodels.data.factors import Factor
from robustmodels.data.formula import read_formulas
from robustmodels.data.grouping import group_keys, number_groups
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
    state : dict
        What the pieces learnt from the training rows, as in a `Factor`.
    """

    name: str
    pieces: list[Expression]
    levels: pd.Index
    codes: Array
    state: dict[str, Any] = field(default_factory=dict)

    def take(self, rows: Array | slice) -> "Grouping":
        """Select rows that have a level, and forget the other levels."""
        used = np.bincount(codes := self.codes[rows], minlength=len(self.levels)) > 0
        return replace(self, levels=self.levels[used], codes=(used.cumsum() - 1)[codes])

    def locate(self, data: Any) -> Array:
        """Return the position of each new row's level; -1 if it is missing or not in use."""
        return self.levels.get_indexer(group_keys(_labels(self.pieces, data, self.state)))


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


def read_panel(
    parts: Parts, data: Any, scope: Mapping[str, Any], options: dict[str, Any]
) -> PanelData:
    """Read each part on the rows that all can use. `options` are those of `read_formulas`."""
    if parts.effects and options.get("freq_weights") is not None:
        raise ValueError("freq_weights does not apply to absorbed effects; repeat the rows")
    added = [f" + {terms}" for terms in (parts.endogenous, parts.instruments) if terms] or [""]
    formulas = [parts.main + terms for terms in added]
    groupings = [_grouping(term, data, scope) for term in parts.effects]
    gaps = {repr(grouping.name): grouping.codes < 0 for grouping in groupings}
    reads = read_formulas(formulas, data, scope, gaps, **options)
    informative, dropped = _informative(reads[0], groupings)
    if dropped:  # Read again, so that these rows leave no mark on levels, centres or knots.
        options = options | {"missing": "drop"}
        reads = read_formulas(formulas, data, scope, {"the effects": ~informative}, **options)
    groupings = [grouping.take(reads[0].labels.selection) for grouping in groupings]

    names = [[c for c in r.labels.columns if c != "Intercept" or not groupings] for r in reads]
    if not names[0]:
        raise ValueError(f"{parts.formula!r} has no regressor besides the absorbed effects")
    regression = replace(with_columns(reads[0], names[0]), formula=parts.formula)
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
    return PanelData(regression, groupings, dropped, with_columns(reads[1], exogenous_first))


def _grouping(term: str, data: Any, scope: Mapping[str, Any]) -> Grouping:
    if re.fullmatch(r"\w+\[.*\]", term) or len(split(term, "*")) > 1:
        raise ValueError(
            f"cannot absorb {term!r}: write a + b for two factors and a^b for their cells, and "
            "put a slope for each level among the regressors, as C(a):x"
        )
    texts = [text for part in split(term, "^") for text in split(part, ":")]
    texts = [re.sub(r"^(?:C|factor)\((.*)\)$", r"\1", text) for text in texts]
    pieces = [scan(text, column_names(data), scope) for text in texts]
    for piece in pieces:
        if not piece.needs:
            columns = abridged(column_names(data))
            raise ValueError(f"the effect {piece.name!r} names no column; the data has {columns}")
    state: dict[str, Any] = {}
    levels, codes = number_groups(_labels(pieces, data, state, learning=True))
    return Grouping(term, pieces, levels if pieces[1:] else levels.rename(term), codes, state)


def _labels(
    pieces: list[Expression], data: Any, state: dict[str, Any], learning: bool = False
) -> pd.DataFrame:
    """Evaluate each piece as a factor, on all the rows of a table."""
    labels = {}
    for piece in pieces:
        factor = Factor(replace(piece, code=f"C({piece.code})"), state, None)
        values = factor.evaluate(frame := as_frame(data, piece.needs), learning).data
        if piece.code not in piece.columns and not sees_every_row(piece, len(frame)):
            values = values.mask(frame.isna().to_numpy().any(axis=1))  # A comparison hides a gap.
        labels[piece.name] = values.array
    return pd.DataFrame(labels)


def _informative(
    read: RegressionData, groupings: list[Grouping]
) -> tuple[Array, dict[str, pd.Index]]:
    """Drop singletons and levels of zeros, until that makes no more.

    Return a mask of the rows supplied, and the labels of those dropped.
    """
    rows, can_vanish = read.labels.selection, isinstance(read.family.link, families.links.Log)
    keep, nonzero, count = np.ones(len(read.endog), bool), read.endog != 0, None
    marks = {"singleton": ~keep, "all zero": ~keep}
    while count != (count := keep.sum()):
        for codes in (grouping.codes[rows] for grouping in groupings):
            marks["singleton"] |= keep & (np.bincount(codes, keep) == 1)[codes]
            keep &= ~marks["singleton"]
            if can_vanish:
                marks["all zero"] |= keep & (np.bincount(codes, keep & nonzero) == 0)[codes]
                keep &= ~marks["all zero"]
    if not count:
        names = " or ".join(repr(grouping.name) for grouping in groupings)
        cause = f"each level of {names} has one row{', or only zeros' * can_vanish}"
        raise ValueError(f"no rows are left: {cause}")
    informative = np.zeros(read.labels.supplied, bool)
    informative[rows] = keep
    return informative, {why: read.labels.rows[at] for why, at in marks.items() if at.any()}
