"""The text of a formula: its parts, its terms, and the columns and variables that it names."""

import copy
import keyword
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import patsy

STRING = r""""[^"]*"|'[^']*'"""


def caller_scope(depth: int = 0) -> Mapping[str, Any]:
    """Give the variables of the code that called the current function, or `depth` calls above."""
    return patsy.EvalEnvironment.capture(depth + 2).namespace


@dataclass(frozen=True)
class Expression:
    """A piece of a formula, with what it names.

    Attributes
    ----------
    code : str
        The text, with an alias for each column that Python could not name.
    columns : dict
        The column that each name or alias in `code` stands for.
    spellings : dict
        What the user wrote for each alias.
    variables : dict
        The user's functions and variables.
    """

    code: str
    columns: dict[str, str]
    spellings: dict[str, str]
    variables: dict[str, Any]

    @property
    def needs(self) -> list[str]:
        """The columns named."""
        return list(dict.fromkeys(self.columns.values()))

    def spell(self, text: str) -> str:
        """Put back the user's words in place of aliases."""
        for alias, spelling in self.spellings.items():
            text = text.replace(alias, spelling)
        return text

    def piece(self, code: str) -> "Expression":
        """Narrow the expression to some of its code."""
        words = re.findall(r"(?<![\w.])\w+", re.sub(STRING, "", code))
        columns = {word: self.columns[word] for word in words if word in self.columns}
        return replace(self, code=code, columns=columns)

    def terms(self) -> list[patsy.Term]:
        """Expand the formula's operators."""
        # To patsy this is x crossed with itself, which is x.
        if any(re.search(r"\w$|^[\w.]+\(.*\)$", base) for base in split(self.code, "**")[:-1]):
            raise ValueError(f"in {self.spell(self.code)!r}, write a power as I(x**2)")
        try:
            return patsy.ModelDesc.from_formula(self.code).rhs_termlist
        except patsy.PatsyError as error:
            raise ValueError(self.spell(f"cannot read {self.code!r}: {error.message}")) from None

    # The user's functions may be lambdas, which pickle refuses.
    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))


def split(text: str, operator: str) -> list[str]:
    """Split at an operator, wherever it stands outside brackets and quotes."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(rf"{STRING}|`[^`]*`|[()\[\]{{}}]|{re.escape(operator)}", text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == operator and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()]


def split_sides(formula: Any) -> list[str]:
    """Split a formula into its left and right sides."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(formula).__name__}")
    sides = split(formula, "~")
    if len(sides) != 2 or not all(sides):
        raise ValueError(f"the formula must have two sides, as 'y ~ x' has, but is {formula!r}")
    return sides


def scan(text: str, columns: Collection[Any], scope: Mapping[str, Any]) -> Expression:
    """Find what `text` names among a table's columns, and then among the variables of `scope`."""
    known = {column for column in columns if isinstance(column, str) and column in text}
    # Names that read as one though Python would not have them: log.Te, body mass.
    loose = [name for name in known if re.fullmatch(r"[^\W\d]\w*([. ]+\w+)+\.*|\w+\.+", name)]
    names = [rf"{re.escape(name)}(?!\w)" for name in sorted(loose, key=len, reverse=True)]
    pattern = (
        rf"""Q\(\s*(?P<mark>["'])(?P<quoted>.*?)(?P=mark)\s*\)|`(?P<ticked>[^`]+)`|{STRING}|"""
        rf"(?<![\w.])(?P<name>{'|'.join(names + [''])}" + r"[^\W\d]\w*+)(?!\s*=[^=])"
    )
    called = set(re.findall(r"(?<![\w.])(\w+)\s*\(", text))
    found, aliases, variables = {}, dict[str, str](), {}

    def visit(token: re.Match[str]) -> str:
        name = token["quoted"] or token["ticked"] or token["name"]
        is_call = re.match(r"\s*\(", text[token.end() :])
        if name in known and not is_call:
            word = "Q({0}{1}{0})".format(token["mark"], name) if token["quoted"] else name
            if name in called or not _is_identifier(word):
                word = aliases.setdefault(word, f"_column_{len(aliases)}_")
            found[word] = name
            return word
        if name in scope and (callable(scope[name]) or not is_call):
            # A container could change between the fit and a prediction.
            mutable = isinstance(scope[name], list | dict | set | np.ndarray | pd.Series)
            variables[name] = copy.copy(scope[name]) if mutable else scope[name]
        return token[0]

    code = re.sub(pattern, visit, text)
    return Expression(code, found, {alias: word for word, alias in aliases.items()}, variables)


def _is_identifier(name: str) -> bool:
    # Python would look up the micro sign as a Greek mu, and not find the column.
    unchanged = unicodedata.normalize("NFKC", name) == name
    return name.isidentifier() and unchanged and not keyword.iskeyword(name)
