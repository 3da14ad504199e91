"""Evaluate the factors of a formula, so that new rows get what the training rows would.

A factor is any Python expression between a formula's operators: ``x``, ``C(g)``, ``bs(x, df=4)``.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy.builtins

from robustmodels.arrays import Array
from robustmodels.data.columns import as_floats, plain
from robustmodels.data.levels import level_codes, refuse_written_numbers
from robustmodels.data.syntax import Expression


class Categorical(NamedTuple):
    """What ``C()`` declares, with the arguments of patsy's."""

    data: Any
    contrast: Any = None
    levels: Any = None


FUNCTIONS = (
    {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
    | {name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")}
    | {"np": np, "factor": Categorical}
)
R_EQUIVALENTS = {
    "offset": "pass offset= or exposure=",
    "cbind": "write successes + failures",
    "poly": "write x + I(x**2), or bs(x, df=2, degree=2) for the same fit",
    "ns": "write cr(x, df=3, constraints='center')",
    "relevel": "write C(g, Treatment('reference'))",
    "ifelse": "write np.where(condition, a, b)",
}


@dataclass(frozen=True)
class Factor:
    """A factor, with what it learnt from the training rows.

    Attributes
    ----------
    expression : Expression
    state : dict
        By the code of each call: a summary such as ``x.max()``, or the fields of a transform such
        as ``bs(x, df=4)``.
    levels : list or None
        None if the factor is numeric.
    """

    expression: Expression
    state: dict[str, Any]
    levels: list[Any] | None

    @classmethod
    def learn(cls, expression: Expression, frame: pd.DataFrame) -> tuple["Factor", Any]:
        """Return the factor, and its values on `frame`: floats, or a `Categorical` of codes."""
        factor = cls(expression, {}, None)
        value = factor._evaluate(frame, learning=True)
        if not isinstance(value, Categorical):
            return factor, value
        if value.levels is None and value.data.dtype == bool:
            value = value._replace(levels=[False, True])
        if value.levels is None:
            values = value.data.astype("category").array
            levels, codes = values.categories.tolist(), values.codes
        else:
            levels = list(value.levels)
            codes = level_codes(value.data, levels, repr(factor.name))
        if factor.is_column and value.data.dtype != "category":
            refuse_written_numbers(levels, factor.name)
        return replace(factor, levels=levels), Categorical(codes, value.contrast, levels)

    @property
    def name(self) -> str:
        return self.expression.spell(self.expression.code)

    @property
    def is_column(self) -> bool:
        """Whether the factor is a column as it stands."""
        return self.expression.code in self.expression.columns

    def values(self, frame: pd.DataFrame) -> Array:
        """Give floats of shape (n, k), or codes of shape (n,) with -1 where one is missing."""
        value = self._evaluate(frame, learning=False)
        if self.levels is not None:
            data = value.data if isinstance(value, Categorical) else value[:, 0]
            return level_codes(data, self.levels, repr(self.name))
        if isinstance(value, Categorical):
            return as_floats(value.data, f"column {self.name!r}")[:, None]
        return value

    def _evaluate(self, frame: pd.DataFrame, learning: bool) -> Any:
        """Give floats of shape (n, k), or a `Categorical` of a Series."""
        if self.is_column:
            value = frame[self.expression.needs[0]]
        else:
            with evaluating(self.name):
                value = self._run(frame, learning)
        declared = isinstance(value, Categorical)
        data = value.data if declared else value
        if np.shape(data)[:1] != (len(frame),):
            raise ValueError(f"cannot evaluate {self.name!r}: it does not give one value a row")
        if isinstance(data, pd.Series | pd.DataFrame) and not data.index.equals(frame.index):
            raise ValueError(f"cannot evaluate {self.name!r}: it reorders or relabels the rows")
        if np.ndim(data) == 1:
            data = plain(data if isinstance(data, pd.Series) else pd.Series(data, name=self.name))
            if declared or data.dtype.kind in "bOU":
                return value._replace(data=data) if declared else Categorical(data)
            if data.dtype.kind in "mM":
                raise ValueError(
                    f"{self.name!r} holds dates or times; convert it to numbers, or wrap it in C()"
                )
        return as_floats(data, repr(self.name)).reshape(len(frame), -1)

    def _run(self, frame: pd.DataFrame, learning: bool) -> Any:
        def call(code: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if hasattr(function, "__patsy_stateful_transform__"):
                transform = function.__patsy_stateful_transform__()
                if learning:
                    transform.memorize_chunk(*args, **kwargs)
                    transform.memorize_finish()
                    self.state[code] = vars(transform)
                vars(transform).update(self.state[code])
                return transform.transform(*args, **kwargs)
            if code in self.state:
                return self.state[code]
            value = function(*args, **kwargs)
            if learning and function is not len and _is_summary(value, len(frame)):
                self.state[code] = value
            return value

        code = self.expression.code
        names = FUNCTIONS | self.expression.variables | {"C": Categorical, "_call_": call}
        for word, column in self.expression.columns.items():
            names[word] = values = operand(frame[column], word, code)
            is_text = values.dtype.kind in "OU" and values.dtype != "category"
            if learning and is_text and is_quantity(word, code):
                refuse_written_numbers(values.dropna().unique(), column)
        tree = ast.parse(code, mode="eval")
        if learning:
            _refuse_r_operators(tree)
        tree = ast.fix_missing_locations(_Calls().visit(tree))
        return eval(compile(tree, "<formula>", "eval"), names | {"Q": names.__getitem__})


def is_quantity(word: str, code: str) -> bool:
    """Tell whether code computes with a column, and does not take its values as labels."""
    as_label = rf"\b(C|Categorical|factor)\([^)]*\b{word}\b|\b{word}\s*(\.|==|!=|in\b)"
    return not re.search(as_label, code)


def operand(column: pd.Series, word: str, code: str) -> pd.Series:
    """Widen a column for use in `code`, since powers of integers overflow in silence."""
    column = plain(column)
    return column.astype(float) if column.dtype.kind == "i" and is_quantity(word, code) else column


@contextmanager
def evaluating(name: str) -> Iterator[None]:
    """Report whatever the user's code raises as a fault of the formula."""
    try:
        with np.errstate(all="ignore"):
            yield
    except MemoryError:
        raise
    except Exception as error:
        hint = R_EQUIVALENTS.get(error.name or "") if isinstance(error, NameError) else None
        cause = f"{error}; {hint}" if hint else error
        raise ValueError(f"cannot evaluate {name!r}: {cause}") from error


def _is_summary(value: Any, nrows: int) -> bool:
    if isinstance(value, np.ndarray | pd.Series):
        return value.shape[:1] != (nrows,)
    return pd.api.types.is_scalar(value)


def _refuse_r_operators(tree: ast.Expression) -> None:
    """Raise where Python would do bitwise arithmetic and R something else."""
    if isinstance(tree.body, ast.BinOp) and isinstance(tree.body.op, ast.BitOr):
        raise ValueError("| is not supported; write C(g) for fixed effects, or I(a | b) for 'or'")
    for node in ast.walk(tree):
        match node:
            case ast.BinOp(op=ast.BitXor(), right=ast.Constant() | ast.UnaryOp(op=ast.USub())):
                raise ValueError("^ is not a power in Python; write I(x**2)")


class _Calls(ast.NodeTransformer):
    """Rewrites ``f(x)`` as ``_call_("f(x)", f, x)``."""

    def visit(self, node: Any) -> Any:
        # A call in one of these is made many times, on single values.
        if isinstance(node, ast.Lambda) or hasattr(node, "generators"):
            return node
        if not isinstance(node, ast.Call):
            return self.generic_visit(node)
        code = ast.Constant(ast.unparse(node))
        self.generic_visit(node)
        return ast.Call(
            ast.Name("_call_", ast.Load()), [code, node.func, *node.args], node.keywords
        )
