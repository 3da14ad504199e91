"""Evaluate the factors of a formula, so that new rows get what the training rows would.

A factor is any Python expression between a formula's operators: ``x``, ``C(g)``, ``bs(x, df=4)``.
"""

import ast
import inspect
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy.builtins

from robustmodels.data.columns import as_floats, level_codes, plain, refuse_written_numbers
from robustmodels.data.syntax import STRING, Expression, evaluating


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


@dataclass(frozen=True)
class Factor:
    """A factor, with what it learnt from the training rows.

    Attributes
    ----------
    expression : Expression
    state : dict
        By the code of each call: a statistic such as ``x.max()``, or the fields of a transform
        such as ``bs(x, df=4)``.
    levels : list or None
        None if the factor is numeric.
    """

    expression: Expression
    state: dict[str, Any]
    levels: list[Any] | None

    @classmethod
    def learn(cls, expression: Expression, frame: pd.DataFrame) -> tuple["Factor", Any]:
        """Return the factor, and its `values` on `frame`."""
        factor = cls(expression, {}, None)
        try:
            value = factor.evaluate(frame, learning=True)
        except ValueError:
            # The likeliest cause, and one that NumPy's message would not show.
            for name in expression.needs:
                if pd.api.types.infer_dtype(frame[name]) in ("string", "mixed", "mixed-integer"):
                    refuse_written_numbers(frame[name].dropna().unique(), name)
            raise
        if not isinstance(value, Categorical):
            return factor, value
        if value.levels is None and value.data.dtype != bool:
            values = value.data.astype("category").array
            levels, codes = values.categories.tolist(), values.codes
        else:
            levels = [False, True] if value.levels is None else list(value.levels)
            codes = level_codes(value.data, levels, repr(expression.name))
        # Arithmetic on text repeats or joins it, and so gives text again.
        if re.fullmatch(r"\w+|I\([^.]*\)", expression.code) and value.data.dtype != "category":
            refuse_written_numbers(levels, expression.name)
        return replace(factor, levels=levels), Categorical(codes, value.contrast, levels)

    @property
    def column(self) -> str | None:
        """The column that the factor is, if it computes nothing."""
        return self.expression.columns.get(self.expression.code)

    def values(self, frame: pd.DataFrame) -> Any:
        """Give floats of shape (n, k), or a `Categorical` of codes with -1 where one is missing."""
        value, name = self.evaluate(frame), repr(self.expression.name)
        if self.levels is None:
            return as_floats(value.data, name)[:, None] if isinstance(value, Categorical) else value
        value = value if isinstance(value, Categorical) else Categorical(value[:, 0])
        return Categorical(level_codes(value.data, self.levels, name), value.contrast, self.levels)

    def evaluate(self, frame: pd.DataFrame, learning: bool = False) -> Any:
        """Give floats of shape (n, k), or a `Categorical` of a Series."""
        name = self.expression.name
        value = self._computed(frame, learning) if self.column is None else frame[self.column]
        declared = isinstance(value, Categorical)
        data = value.data if declared else value
        if np.ndim(data) != 1:
            return as_floats(data, repr(name)).reshape(len(frame), -1)
        data = plain(data if isinstance(data, pd.Series) else pd.Series(data, name=name))
        if declared or data.dtype.kind in "bOU":
            return value._replace(data=data) if declared else Categorical(data)
        if data.dtype.kind in "mM":
            raise ValueError(
                f"{name!r} holds dates or times; convert it to numbers, or wrap it in C()"
            )
        return data.to_numpy(np.float64)[:, None]

    def _computed(self, frame: pd.DataFrame, learning: bool) -> Any:
        """Run the code, keeping or reusing each call's state."""

        def call(code: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            # The class of a transform that follows patsy's protocol for stateful ones.
            if hasattr(kind := inspect.unwrap(function), "memorize_chunk"):
                transform = kind()
                if learning:
                    transform.memorize_chunk(*args, **kwargs)
                    transform.memorize_finish()
                    self.state[code] = vars(transform)
                vars(transform).update(self.state[code])
                return transform.transform(*args, **kwargs)
            if code in self.state:
                return self.state[code]
            value = function(*args, **kwargs)
            # A length is as likely to size an array, as in np.ones(len(x)).
            if learning and function is not len and _is_statistic(value, len(frame)):
                self.state[code] = value
            return value

        code = self.expression.code
        names = FUNCTIONS | self.expression.variables | {"C": Categorical}
        names["Q"] = names.__getitem__
        names |= {w: operand(frame[name], w, code) for w, name in self.expression.columns.items()}
        names |= {"_call_": call, "_count_": _count}
        with evaluating(self.expression.name):
            tree = ast.fix_missing_locations(_Rewriter().visit(ast.parse(code, mode="eval")))
            value = eval(compile(tree, "<formula>", "eval"), names)
            data = value.data if isinstance(value, Categorical) else value
            if np.shape(data)[:1] != (len(frame),):
                raise ValueError("it does not give one value a row")
            if isinstance(data, pd.Series | pd.DataFrame) and not data.index.equals(frame.index):
                raise ValueError("it reorders or relabels the rows")
        return value


def operand(column: pd.Series, word: str, code: str) -> pd.Series:
    """Widen a column for use in `code`, since powers of integers overflow in silence."""
    column = plain(column)
    # Labels, indices and bits must stay integers.
    label = rf"\[{word}\]|\b{word}\s*(\.(?!pow|mul|abs|cumprod)|[=!]=|in\b|&\s*\d)"
    arithmetic = re.sub(rf"{STRING}|\b(C|Categorical|factor)\(.*|{label}", "", code)
    if column.dtype.kind != "i" or not re.search(rf"\b{word}\b", arithmetic):
        return column
    is_logical = re.search("[&|]", code) and column.between(0, 1).all()
    return column if is_logical else column.astype(float)


def _is_statistic(value: Any, nrows: int) -> bool:
    if isinstance(value, np.ndarray | pd.Series):
        return value.shape[:1] != (nrows,)
    return pd.api.types.is_scalar(value)


def _count(value: Any) -> Any:
    """Take truth values as 0 and 1, of which NumPy's sum would be their logical or."""
    return value.astype(int) if pd.api.types.is_bool_dtype(getattr(value, "dtype", "O")) else value


class _Rewriter(ast.NodeTransformer):
    """Rewrites ``f(x)`` as ``_call_("f(x)", f, x)``, and ``a + b`` as ``_count_(a) + b``."""

    def visit(self, node: Any) -> Any:
        # A call in one of these is made many times, on single values.
        if isinstance(node, ast.Lambda) or hasattr(node, "generators"):
            return node
        if isinstance(node, ast.Call):
            node.args = [ast.Constant(ast.unparse(node)), node.func, *node.args]
            node.func = ast.Name("_call_", ast.Load())
        self.generic_visit(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.Call(ast.Name("_count_", ast.Load()), [node.left], [])
        return node
