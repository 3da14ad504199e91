"""Read a formula with random terms, such as ``y ~ x + (1 + x | subject)``."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from statsmodels.genmod.families import Gaussian, links

from robustmodels.data.columns import abridged, as_frame, column_names
from robustmodels.data.data import RegressionData
from robustmodels.data.formula import read_formula
from robustmodels.data.grouping import Grouping, MixedData, number_groups
from robustmodels.data.rows import first_label
from robustmodels.data.syntax import read_parts, split

# The ways to write a grouping's column: as a factor, quoted, or bare.
COLUMN = re.compile(r"""(?:C|factor)\((.*)\)|Q\(["'](.*)["']\)|`(.*)`""")


class RandomTerm(NamedTuple):
    """The text before a bar, the columns after it, and whether the bar is single."""

    effects: str
    columns: tuple[str, ...]
    is_correlated: bool


def has_random_terms(formula: Any) -> bool:
    """Tell whether a formula has a bracketed term with a bar."""
    return isinstance(formula, str) and any(
        _bar_sides(part)
        for term in split(split(split(formula, "|")[0], "~")[-1], "+")
        for part in split(term, "-")
    )


def read_mixed(formula: str, data: Any, scope: Mapping[str, Any], **options: Any) -> MixedData:
    """Read a linear mixed model. The arguments are those of `read_formula`."""
    _refuse_options(options)
    left, right, terms = _parse(formula, column_names(data))
    keys = as_frame(data, list(dict.fromkeys(name for term in terms for name in term.columns)))
    missing, present = options.get("missing", "drop"), keys.notna().all(axis=1).to_numpy()

    # A row that one part cannot use is taken from the others, which are then read again.
    while True:
        fixed = read_formula(f"{left} ~ {right}", data, scope, **options)
        usable = _in_use(fixed)
        if missing != "drop" and (gaps := keys.isna()[usable]).any(axis=None):
            name = gaps.any().idxmax()
            raise ValueError(
                f"column {name!r} is missing at row {first_label(gaps.index, gaps[name])}; "
                'pass missing="drop" or fill it'
            )
        rows = slice(None) if fixed.labels.positions is None else fixed.labels.positions
        if not (usable & present).any():
            raise ValueError(f"no rows are left: each lacks its group, in {abridged(keys)}")
        parts = [
            read_formula(f"{left} ~ {term.effects}", data, scope, subset=usable, missing=missing)
            for term in terms
        ]
        shared = np.all([present, *map(_in_use, parts)], axis=0)
        if np.array_equal(shared, usable):
            break
        options["subset"] = shared

    # A subset by labels may reorder or repeat the rows, which the parts hold once and in order.
    order = (usable.cumsum() - 1)[rows]
    groupings: dict[frozenset[str], Grouping] = {}
    for term, part in zip(terms, parts, strict=True):
        new, key = _grouping(term, part, keys.iloc[rows], order), frozenset(term.columns)
        groupings[key] = _joined(groupings[key], new) if key in groupings else new
    return MixedData(replace(fixed, formula=formula), list(groupings.values()))


def _refuse_options(options: dict[str, Any]) -> None:
    family = options.get("family")
    if family is not None and not (
        isinstance(family, Gaussian) and isinstance(family.link, links.Identity)
    ):
        raise ValueError("random terms need a linear model; leave family out")
    if options.get("freq_weights") is not None:
        raise ValueError("freq_weights does not apply to a mixed model; repeat the rows instead")


def _parse(formula: str, columns: Collection[Any]) -> tuple[str, str, list[RandomTerm]]:
    """Return the response, the fixed part and the random terms."""
    if read_parts(formula):
        raise ValueError(
            "random terms do not go with absorbed effects or instruments; write a fixed effect as "
            "C(g), or absorb the groups in place of their random term"
        )
    if len(sides := split(formula, "~")) != 2 or not sides[0]:
        raise ValueError(f"the formula must have two sides, as 'y ~ x' has, but is {formula!r}")
    fixed, terms = [], []
    for summand in split(sides[1], "+"):
        first, *removed = split(summand, "-")
        if bar := _bar_sides(first):
            if len(bar) > 3 or any(bar[1:-1]) or not (bar[0] and bar[-1]):
                raise ValueError(f"write {first} as (effects | group), or (effects || group)")
            terms += [RandomTerm(bar[0], each, len(bar) == 2) for each in _nested(bar[-1], columns)]
            first = ""
        if first or removed:
            fixed.append(" - ".join([first, *removed]).strip())
    right = " + ".join(fixed).replace("+ - ", "- ") or "1"
    return sides[0], right, terms


def _bar_sides(term: str) -> list[str]:
    """Split a bracketed term at its bars; nothing if it is another kind of term."""
    is_bracketed = term.startswith("(") and term.endswith(")")
    sides = split(term[1:-1], "|") if is_bracketed else []
    return sides if len(sides) > 1 else []


def _nested(text: str, known: Collection[Any]) -> Iterator[tuple[str, ...]]:
    """Expand ``a/b`` into ``a`` and ``a:b``."""
    columns: tuple[str, ...] = ()
    for level in split(text, "/"):
        for name in split(level, ":"):
            while name not in known and (wrapped := COLUMN.fullmatch(name)):
                name = next(filter(None, wrapped.groups()), "")
            if name not in known:
                raise ValueError(
                    f"the grouping {name!r} must be a column of the data, or columns joined by "
                    f": or /; the data has {abridged(known)}"
                )
            columns = tuple(dict.fromkeys([*columns, name]))
        yield columns


def _in_use(data: RegressionData) -> Any:
    """Mark the rows of the input that a regression holds."""
    marks = np.zeros(data.labels.supplied, bool)
    marks[slice(None) if data.labels.positions is None else data.labels.positions] = True
    return marks


def _grouping(term: RandomTerm, part: RegressionData, keys: Any, order: Any) -> Grouping:
    levels, codes = number_groups(keys[list(term.columns)])
    names, name = part.labels.columns, ":".join(term.columns)
    terms = np.zeros(len(names), int) if term.is_correlated else np.arange(len(names))
    exog = part.exog[order]
    return Grouping(name, levels, codes, exog, names, terms, term.columns, (part.encoder,))


def _joined(first: Grouping, second: Grouping) -> Grouping:
    """Put two terms of the same groups side by side."""
    return replace(
        first,
        exog=np.hstack([first.exog, second.exog]),
        names=first.names + second.names,
        terms=np.append(first.terms, first.terms[-1] + 1 + second.terms),
        encoders=first.encoders + second.encoders,
    )
