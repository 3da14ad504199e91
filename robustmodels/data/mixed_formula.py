"""Read a formula with random terms, such as ``y ~ x + (1 + x | subject)``."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from statsmodels.genmod.families import Gaussian, links

from robustmodels.data.columns import abridged, as_frame, column_names
from robustmodels.data.data import RegressionData
from robustmodels.data.formula import read_formulas
from robustmodels.data.grouping import Grouping, MixedData, number_groups
from robustmodels.data.rows import column_gaps
from robustmodels.data.syntax import read_parts, split, two_sides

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
    """Read a linear mixed model. `options` are those of `read_formulas`."""
    family = options.get("family") or Gaussian()
    if not (isinstance(family, Gaussian) and isinstance(family.link, links.Identity)):
        raise ValueError("random terms need a linear model; leave family out")
    if options.get("freq_weights") is not None:
        raise ValueError("freq_weights does not apply to a mixed model; repeat the rows instead")
    left, right, terms = _parse(formula, column_names(data))
    keys = as_frame(data, list(dict.fromkeys(name for term in terms for name in term.columns)))
    formulas = [f"{left} ~ {side}" for side in (right, *(term.effects for term in terms))]
    fixed, *parts = read_formulas(formulas, data, scope, column_gaps(keys, keys), **options)

    by_groups = defaultdict(list)
    for term, part in zip(terms, parts, strict=True):
        by_groups[frozenset(term.columns)].append((term, part))
    keys = keys.iloc[fixed.labels.selection]
    groupings = [_grouping(pairs, keys) for pairs in by_groups.values()]
    return MixedData(replace(fixed, formula=formula), groupings)


def _parse(formula: str, columns: Collection[Any]) -> tuple[str, str, list[RandomTerm]]:
    """Return the response, the fixed part and the random terms."""
    if read_parts(formula):
        raise ValueError(
            "random terms do not go with absorbed effects or instruments; write a fixed effect as "
            "C(g), or absorb the groups in place of their random term"
        )
    (left, right), fixed, terms = two_sides(formula), [], []
    for summand in split(right, "+"):
        first, *removed = split(summand, "-")
        if bar := _bar_sides(first):
            if len(bar) > 3 or any(bar[1:-1]) or not (bar[0] and bar[-1]):
                raise ValueError(f"write {first} as (effects | group), or (effects || group)")
            terms += [RandomTerm(bar[0], each, len(bar) == 2) for each in _nested(bar[-1], columns)]
            first = ""
        if first or removed:
            fixed.append(" - ".join([first, *removed]).strip())
    return left, " + ".join(fixed).replace("+ - ", "- ") or "1", terms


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


def _grouping(pairs: list[tuple[RandomTerm, RegressionData]], keys: Any) -> Grouping:
    """Put the terms of the same groups side by side."""
    columns, names, terms = pairs[0][0].columns, list[str](), list[int]()
    for term, part in pairs:
        first, width = max(terms, default=-1) + 1, len(part.labels.columns)
        terms += [first] * width if term.is_correlated else range(first, first + width)
        names += part.labels.columns
    levels, codes = number_groups(keys[list(columns)])
    exog, encoders = np.hstack([p.exog for _, p in pairs]), tuple(p.encoder for _, p in pairs)
    return Grouping(
        ":".join(columns), levels, codes, exog, names, np.array(terms), columns, encoders
    )
