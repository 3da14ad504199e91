"""Write a formula's factor in a small language, which is all that a loaded file may run.

A stored expression is row-wise and has no state: what the factor learnt from the data, and the
values of the user's variables, are written into it as numbers.
"""

import ast
import builtins
from collections.abc import Collection, Sized
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from robustmodels.data.factors import FUNCTIONS, Categorical, Factor

NUMPY = """
    abs sign sqrt cbrt square power reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan
    arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh deg2rad radians hypot floor
    ceil trunc rint mod minimum maximum logical_and logical_or logical_not isnan isfinite where
    datetime64 pi e inf nan
""".split()  # noqa: SIM905
SPLINES = ["bs", "cr", "cc", "te"]
CONTRASTS = ["Treatment", "Sum", "Poly", "Helmert", "Diff", "ContrastMatrix"]
# Names may be added here, and never taken away: files use them.
NAMES: dict[str, Any] = (
    {f"np.{name}": getattr(np, name) for name in NUMPY}
    | {name: getattr(patsy.builtins, name) for name in ["I", *SPLINES, *CONTRASTS]}
    | {name: getattr(builtins, name) for name in ("abs", "bool", "int", "float", "str")}
    | {"C": Categorical, "np.clip": np.clip, "np.round": np.round, "pd.cut": pd.cut}
)
# None of these reads a file, or finds a method by its name as `agg` and `apply` do.
ATTRIBUTES = """
    abs astype between clip fillna isin isna notna map pow round where str lower upper strip dt year
    quarter month day day_of_week day_of_year hour days
""".split()  # noqa: SIM905
SYNTAX = (ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.BinOp, ast.UnaryOp, ast.Compare)
OPERATORS = (ast.operator, ast.unaryop, ast.cmpop, ast.Load)
# What an expression runs among. Wrapped, a spline is a plain function of its knots.
SCOPE = {"np": np, "pd": pd} | {name: partial(NAMES[name]) for name in SPLINES}
# A factor's evaluation binds these itself, over any column of the same name.
RESERVED = ("Q", "_call_", "_count_", "__builtins__")
# NumPy takes an array to overwrite after this many arguments. A ufunc knows its own number.
INPUTS = {"np.clip": 3, "np.round": 2, "clip": 2, "round": 1} | {
    name: each.nin for name, each in NAMES.items() if isinstance(each, np.ufunc)
}


def frozen(factor: Factor, nrows: int) -> str:
    """Return the stored expression of a factor that was fitted to a table of `nrows` rows."""
    tree = ast.parse(factor.expression.code, mode="eval")
    code = ast.unparse(_Freezer(factor, nrows).visit(tree))
    check(code, factor.expression.columns)
    return code


def check(code: str, columns: Collection[str]) -> None:
    """Refuse an expression that is outside the language."""
    if odd := [name for name in columns if name in RESERVED or not name.isidentifier()]:
        raise ValueError(f"an expression cannot call a column {odd[0]!r}")
    _check(ast.parse(code, mode="eval").body, columns)


def _check(node: ast.AST, columns: Collection[str]) -> None:
    text, path = ast.unparse(node), _path(node)
    parts: list[Any]
    if path and path[0] not in columns:
        is_allowed, parts = text in NAMES, []
    elif isinstance(node, ast.Name):
        is_allowed, parts = True, []
    elif isinstance(node, ast.Attribute):
        is_allowed, parts = node.attr in ATTRIBUTES, [node.value]
    elif isinstance(node, ast.Call):
        is_allowed = isinstance(node.func, ast.Name | ast.Attribute) and not _overwrites(node)
        parts = [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
    else:
        # A dictionary's key is None where it unpacks another.
        unpacks = isinstance(node, ast.Dict) and None in node.keys
        is_allowed = isinstance(node, SYNTAX) and not unpacks
        parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, OPERATORS)]
    if not is_allowed:
        raise ValueError(f"{text!r} is not among the functions and syntax that a file may hold")
    for part in parts:
        _check(part, columns)


def _overwrites(call: ast.Call) -> bool:
    """Tell whether a call could write its result into the user's data."""
    name = ast.unparse(call.func)
    most = INPUTS.get(name, INPUTS.get(name.split(".")[-1]))
    is_named = any(keyword.arg in ("out", "inplace", None) for keyword in call.keywords)
    return is_named or (most is not None and len(call.args) > most)


def _path(node: ast.AST) -> list[str]:
    """Split a dotted name such as ``np.log``; anything else gives an empty list."""
    if isinstance(node, ast.Attribute) and (path := _path(node.value)):
        return [*path, node.attr]
    return [node.id] if isinstance(node, ast.Name) else []


class _Freezer(ast.NodeTransformer):
    """Replaces variables and learnt statistics by their values, and functions by their `NAMES`."""

    def __init__(self, factor: Factor, nrows: int) -> None:
        self.state, self.columns, self.nrows = factor.state, factor.expression.columns, nrows
        self.scope = vars(builtins) | FUNCTIONS | factor.expression.variables | {"C": Categorical}

    def visit(self, node: Any) -> Any:
        text, path = ast.unparse(node), _path(node)
        if isinstance(node, ast.Call) and text in self.state:
            state = self.state[text]
            code = self._transform(node, state) if isinstance(state, dict) else _literal(state)
        elif path and path[0] not in self.columns and path[0] in self.scope:
            code = self._named(text, self._look_up(node))
        else:
            return self.generic_visit(node)
        return ast.parse(code, mode="eval").body

    def _look_up(self, node: ast.AST) -> Any:
        first, *rest = _path(node) or [""]
        return reduce(getattr, rest, self.scope.get(first))

    def _named(self, text: str, value: Any) -> str:
        # By identity, since the user's own `log` is not NumPy's, and `numpy.log` is.
        if name := next((name for name, known in NAMES.items() if known is value), None):
            return name
        if callable(value):
            raise ValueError(f"{text!r} is not among the functions that a file may hold")
        if isinstance(value, Sized) and not isinstance(value, str) and len(value) == self.nrows:
            raise ValueError(f"the variable {text!r} has a value for each row")
        return _literal(value)

    def _transform(self, call: ast.Call, state: dict[str, Any]) -> str:
        """Write one of patsy's stateful transforms with all that it learnt."""
        function = self._look_up(call.func)
        inputs = [ast.unparse(self.visit(argument)) for argument in call.args]
        named = {keyword.arg: keyword.value for keyword in call.keywords}

        def option(name: str, position: int, default: Any) -> Any:
            if name in named:
                return ast.literal_eval(self.visit(named[name]))
            return ast.literal_eval(inputs[position]) if position < len(inputs) else default

        x = inputs[0] if inputs else ast.unparse(self.visit(named["x"]))
        if function is patsy.builtins.center:
            return f"({x}) - {_literal(np.squeeze(state['_sum'] / state['_count']))}"
        if function is patsy.builtins.standardize:
            variance = state["current_M2"] / (state["current_n"] - option("ddof", 3, 0))
            mean = np.squeeze(state["current_mean"]) if option("center", 1, True) else 0.0
            unit = np.squeeze(np.sqrt(variance)) if option("rescale", 2, True) else 1.0
            return f"(({x}) - {_literal(mean)}) / {_literal(unit)}"

        name = self._named(ast.unparse(call.func), function)
        if name == "te":
            return f"te({', '.join(inputs)}, constraints={_literal(state['_constraints'])})"
        knots = state["_all_knots"]
        if name == "bs":
            ends = state["_degree"] + 1  # Each boundary knot is repeated this often.
            options = {
                "degree": ends - 1,
                "include_intercept": option("include_intercept", 4, False),
            }
        else:
            ends, options = 1, {"constraints": state["_constraints"]}
        options |= {"knots": knots[ends:-ends], "lower_bound": knots[0], "upper_bound": knots[-1]}
        return f"{name}({x}, {', '.join(f'{k}={_literal(v)}' for k, v in options.items())})"


def _literal(value: Any) -> str:
    """Write plain values as code that gives them exactly."""
    if isinstance(value, pd.Series | dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, np.ndarray | pd.Index | np.generic) and value.dtype.kind not in "mM":
        value = (value.astype(float) if value.dtype.kind == "f" else value).tolist()
    if isinstance(value, list | tuple | range | set):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, pd.Timestamp) and value.tz is None:
        return f"np.datetime64({value.isoformat()!r})"
    if isinstance(value, float) and not np.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    raise ValueError(f"a value of the type {type(value).__name__} cannot be written as a constant")
