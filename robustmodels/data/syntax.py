"""The text of a formula: its sides, its terms, and the columns and variables that it names."""

import copy
import keyword
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import pandas as pd
import patsy

STRING = r""""[^"]*"|'[^']*'"""
# What to write in place of R's idioms, each of which fails in Python.
R_EQUIVALENTS = {
    r"\boffset\(": "pass offset= or exposure=",
    r"\bcbind\(": "write successes + failures",
    r"\bpoly\(": "for degree 2 write x + I(x**2), or bs(x, df=2, degree=2)",
    r"\bns\(": "write cr(x, df=3, constraints='center')",
    r"\brelevel\(": "write C(g, Treatment('reference'))",
    r"\b(as ?\. ?factor|ordered)\(": "write C(g), or C(g, Poly) if it is ordered",
    r"\bifelse\(": "write np.where(condition, a, b)",
    r"% ?in ?%": "write a:b for nesting, or g.isin([...])",
    r"\^": "write ** in place of ^",
    r"!(?!=)": "write I(~b) for 'not'",
    r"^\.$": "list the columns, as ' + '.join(names) does",
}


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
    def name(self) -> str:
        """The text, with the user's words in place of aliases."""
        return re.sub(r"_column_\d+_", lambda alias: self.spellings[alias[0]], self.code)

    @property
    def needs(self) -> list[str]:
        """The columns named."""
        return list(dict.fromkeys(self.columns.values()))

    def terms(self) -> list[list["Expression"]]:
        """Expand the operators, and give the factors of each term; the intercept has none."""
        words = list(dict.fromkeys(word.strip() for word in self.code.split("+")))
        intercept = int(words.pop(0)) if words[0] in ("0", "1") else 1
        if all(word in self.columns for word in words):
            # patsy recurses once for each term, and so fails on a sum of several hundred.
            return [[]] * intercept + [[self._piece(word)] for word in words]
        with evaluating(self.name):
            terms = patsy.ModelDesc.from_formula("**".join(split(self.code, "^"))).rhs_termlist
        return [[self._piece(factor.name()) for factor in term.factors] for term in terms]

    def _piece(self, code: str) -> "Expression":
        words = re.findall(r"(?<![\w.])\w+", re.sub(STRING, "", code))
        columns = {word: self.columns[word] for word in words if word in self.columns}
        return replace(self, code=code, columns=columns)

    # The user's functions may be lambdas, which pickle refuses.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"variables": cloudpickle.dumps(self.variables)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, variables=cloudpickle.loads(state["variables"]))


class Parts(NamedTuple):
    """The pieces of ``y ~ x | firm + year | d ~ z``. Those that are absent are empty."""

    formula: str
    main: str
    effects: list[str]
    endogenous: str
    instruments: str


def read_parts(formula: Any) -> Parts | None:
    """Split off absorbed effects and instruments; None if the formula has neither.

    Instruments may also stand among the regressors, as in ``y ~ x + [d ~ z]``.
    """
    if not isinstance(formula, str):
        return None
    main, *rest = split(formula, "|")
    if len(sides := split(main, "~")) != 2:
        return None
    terms = split(sides[1], "+")
    if bracketed := [term for term in terms if re.fullmatch(r"\[.*~.*\]", term, re.DOTALL)]:
        main = f"{sides[0]} ~ {' + '.join(t for t in terms if t not in bracketed) or 1}"
        rest += [term[1:-1] for term in bracketed]
    if not rest:
        return None
    pieces = [split(part, "~") for part in rest]
    effects = split(pieces.pop(0)[0], "+") if len(pieces[0]) == 1 else []
    if [len(sides) for sides in pieces] not in ([], [2]) or not all(effects + sum(pieces, [])):
        raise ValueError(
            f"cannot read {formula!r}; write the effects and then the instruments, as in "
            "'y ~ x | firm + year | d ~ z', and leave out a part that is empty"
        )
    endogenous, instruments = pieces[0] if pieces else ("", "")
    effects = [term for term in dict.fromkeys(effects) if term not in ("0", "1")]
    return Parts(formula, main, effects, endogenous, instruments)


def two_sides(formula: Any) -> list[str]:
    """Split a formula at its tilde."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(formula).__name__}")
    if len(sides := split(formula, "~")) != 2 or not all(sides):
        raise ValueError(f"the formula must have two sides, as 'y ~ x' has, but is {formula!r}")
    return sides


def read_sides(
    formula: Any, columns: Collection[Any], scope: Mapping[str, Any]
) -> tuple[Expression, Expression]:
    """Scan a formula's sides, refusing operators that do not mean what they seem to."""
    left, right = (scan(side, columns, scope) for side in two_sides(formula))
    code = re.sub(STRING, "''", f"{left.code} ~ {right.code}")
    outer = _outside_calls(code)
    for pattern, text, advice in [
        (r"\|", outer, "| is not supported; write C(g) for fixed effects, or I(a | b) for 'or'"),
        (r"[\w\]]\s*\^\s*[-(]*\d", code, "^ is not a power; write I(x**2)"),
        # As formula operators, each of these crosses x with itself, which gives x.
        (r"([\w@]|\(\s*[\w@.]+\s*\))\s*(\*\*|\^)", outer, "write a power as I(x**2)"),
        (r"(?<![\w.])(\w+)\s*[*:]\s*\1(?![\w.@])", outer, "write a power as I(x**2)"),
        (r"^[^~]*[-*/:]", outer, f"write the response as I({left.name})"),
        (
            r"[&|][^(),]*([<>]|[=!]=)|([<>]|[=!]=)[^(),]*[&|]",
            code,
            "& and | bind more tightly than a comparison; write I((x > 0) & (z > 0))",
        ),
    ]:
        if re.search(pattern, text):
            raise ValueError(f"in {formula!r}, {advice}")
    return left, right


def _outside_calls(code: str) -> str:
    """Keep what the formula's own operators join, with ``@`` for each list of arguments."""
    outer, depth = "", 0
    for char in code:
        if depth or char in "[{" or (char == "(" and re.search(r"[\w@]$", outer.rstrip())):
            depth += (char in "([{") - (char in ")]}")
            char = "" if depth else "@"
        outer += char
    return outer


def split(text: str, operator: str) -> list[str]:
    """Split at an operator, wherever it stands outside brackets and quotes."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(rf"{STRING}|`[^`]*`|[()\[\]{{}}]|{re.escape(operator)}", text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == operator and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()]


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


@contextmanager
def evaluating(text: str) -> Iterator[None]:
    """Report whatever the engine or the user's code raises as a fault of the formula."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MemoryError:
        raise
    except Exception as error:
        hints = [hint for idiom, hint in R_EQUIVALENTS.items() if re.search(idiom, text)]
        cause = "; ".join([str(getattr(error, "message", error)), *hints])
        raise ValueError(f"cannot evaluate {text!r}: {cause}") from error
