"""Find what a formula names, among the data's columns and the user's variables."""

import copy
import keyword
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

QUOTED = r"""Q\(\s*(?P<mark>["'])(?P<quoted>.*?)(?P=mark)\s*\)|`(?P<ticked>[^`]+)`"""
STRING = r""""[^"]*"|'[^']*'"""
# Names that read as one though Python would not have them: log.Te, body mass.
LOOSE_NAME = re.compile(r"[^\W\d]\w*([. ]+\w+)+\.*|\w+\.+")
# After these a column is a key or a label, not a quantity.
LABEL_USE = re.compile(r"\s*(\.|==|!=|in\b)")
FACTOR_CALLS = {"C", "Categorical"}


class Use(Enum):
    """How a formula uses a column."""

    BARE = auto()  # as a term, or part of an interaction
    FACTOR = auto()  # directly in C()
    LABEL = auto()  # compared, or deeper in C(), or through one of its methods
    NUMBER = auto()  # in any other expression


@dataclass(frozen=True)
class Expression:
    """One side of a formula.

    Attributes
    ----------
    code : str
        The text for the engine, in which awkward column names have aliases.
    uses : dict
        The columns named, and how each is used.
    aliases : dict
        The alias of each column that has one.
    names : set
        The other names: functions and variables.
    """

    code: str
    uses: dict[str, set[Use]]
    aliases: dict[str, str]
    names: set[str]

    def restore(self, name: str) -> str:
        """Put the user's column names back in a name that the engine made."""
        for column, alias in self.aliases.items():
            name = name.replace(alias, column)
        return name

    def sole_column(self) -> str | None:
        """Give the column if the expression is just that column, bare or in C()."""
        if len(self.uses) != 1:
            return None
        (column,) = self.uses
        token = rf"{re.escape(self.aliases.get(column, column))}|{QUOTED}"
        inner = re.fullmatch(r"\s*C\((.*)\)\s*", self.code)
        return column if re.fullmatch(token, (inner[1] if inner else self.code).strip()) else None


def split_sides(formula: Any) -> tuple[str, str]:
    """Split a formula at its tilde."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(formula).__name__}")
    depth = 0
    for token in re.finditer(rf"{STRING}|`[^`]*`|[~()\[\]{{}}]", formula):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "~" and not depth:
            left, right = formula[: token.start()].strip(), formula[token.end() :].strip()
            if left and right:
                return left, right
    raise ValueError(f"the formula must have two sides, as 'y ~ x' has, but is {formula!r}")


def scan(text: str, columns: list[Any], alias: bool = True) -> Expression:
    """Find the columns and other names in `text`, and alias the columns Python cannot name."""
    known = {column for column in columns if isinstance(column, str) and column in text}
    loose = sorted(filter(LOOSE_NAME.fullmatch, known), key=len, reverse=True)
    name_pattern = "|".join([*(rf"{re.escape(c)}(?!\w)" for c in loose), r"[^\W\d]\w*"])
    pattern = rf"{QUOTED}|{STRING}|(?<![\w.])(?P<name>{name_pattern})|(?P<bracket>[(\[{{}}\])])"
    called = set(re.findall(r"(\w+)\s*\(", text))
    uses: dict[str, set[Use]] = defaultdict(set)
    aliases: dict[str, str] = {}
    names: set[str] = set()
    calls: list[str] = []  # the function of each open bracket; "" if it only groups terms

    def visit(token: re.Match[str]) -> str:
        before, after = text[: token.start()].rstrip(), text[token.end() :]
        if token["bracket"] in ("(", "[", "{"):
            function = re.search(r"\w*$", before[-20:])
            calls.append(function[0] if function and token[0] == "(" else "I")
        elif token["bracket"]:
            del calls[-1:]
        name = token["quoted"] or token["ticked"] or token["name"]
        if name is None or re.match(r"\s*=(?!=)", after):
            return token[0]
        if name not in known or after.lstrip().startswith("("):
            names.add(name)
            return token[0]
        uses[name].add(_use(calls, before, after))
        if alias and not token["quoted"] and (name in called or not _is_identifier(name)):
            return aliases.setdefault(name, f"_column_{len(aliases)}_")
        return token[0].strip("`") if alias else token[0]

    code = re.sub(pattern, visit, text)
    return Expression(code, dict(uses), aliases, names)


def factor_column(code: str, columns: list[Any]) -> str | None:
    """Give the column whose values are a factor's levels, as in ``g`` or ``C(g, Sum)``."""
    factor = scan(code, columns, alias=False)
    wrapped = (name for name, uses in factor.uses.items() if uses == {Use.FACTOR})
    return factor.sole_column() or (next(wrapped, None) if code.startswith("C(") else None)


def _use(calls: list[str], before: str, after: str) -> Use:
    if LABEL_USE.match(after):
        return Use.LABEL
    if not any(calls):
        return Use.BARE
    if calls[-1] in FACTOR_CALLS and before.endswith("(") and after.lstrip()[:1] in ",)":
        return Use.FACTOR
    return Use.LABEL if FACTOR_CALLS.intersection(calls) else Use.NUMBER


def _is_identifier(name: str) -> bool:
    # Python would look up the micro sign as a Greek mu, and not find the column.
    unchanged = unicodedata.normalize("NFKC", name) == name
    return name.isidentifier() and unchanged and not keyword.iskeyword(name)


def look_up(names: set[str], scope: Mapping[str, Any]) -> dict[str, Any]:
    """Take the named variables from `scope`, copying the containers that could later change."""
    found = {name: scope[name] for name in names if name in scope}
    mutable = list | dict | set | np.ndarray | pd.Series
    return {"np": np} | {k: copy.copy(v) if isinstance(v, mutable) else v for k, v in found.items()}
