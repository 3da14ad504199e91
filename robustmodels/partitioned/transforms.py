"""Learn a formula's centres, scales and knots from all the partitions."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.factors import Factor
from robustmodels.data.syntax import Expression

TRANSFORMS = ("center", "standardize", "scale", "bs")
# A knot is interpolated between these, and errs by a small part of its own standard error.
SHARES = np.linspace(0, 1, 5041)


class Sketch(NamedTuple):
    """The values that a transform is given: their mean, squares about it, and quantiles."""

    nobs: int
    mean: float
    squares: float
    quantiles: Array

    @classmethod
    def of(cls, values: Array) -> "Sketch":
        ordered, mean = np.sort(values), values.mean()
        quantiles = np.interp(SHARES * (len(values) - 1), np.arange(len(values)), ordered)
        return cls(len(values), mean, np.sum((values - mean) ** 2), quantiles)

    @classmethod
    def merge(cls, parts: Sequence["Sketch"]) -> "Sketch":
        sizes, means, squares, quantiles = map(np.array, zip(*parts, strict=True))
        mean, values = np.average(means, weights=sizes), np.unique(quantiles)
        # The distribution function jumps at a tie, so it is read from both sides.
        below = sizes @ [np.interp(-values, -each[::-1], SHARES[::-1]) for each in quantiles]
        up_to = sizes @ [np.interp(values, each, SHARES) for each in quantiles]
        shares = np.column_stack([below, up_to]).ravel() / sizes.sum()
        merged = np.interp(SHARES, shares, values.repeat(2))
        merged[[0, -1]] = values[[0, -1]]
        return cls(sizes.sum(), mean, squares.sum() + sizes @ (means - mean) ** 2, merged)


def transform_calls(piece: Expression) -> list[ast.Call]:
    """List a factor's calls of the transforms that can be learnt by partition."""
    return [
        node
        for node in ast.walk(ast.parse(piece.code, mode="eval"))
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Name)
        and node.func.id in TRANSFORMS
        and node.args
        and node.func.id not in piece.variables
    ]


def untransformed(piece: Expression, frame: pd.DataFrame) -> Any:
    """Evaluate a factor without its transforms, which is enough to see where it has no value."""
    identities = dict.fromkeys(TRANSFORMS, lambda values, *arguments, **options: values)
    factor = Factor(replace(piece, variables=identities | piece.variables), {}, None)
    return factor.evaluate(frame, learning=True)


def sketches(pieces: list[Expression], frame: pd.DataFrame) -> dict[str, Sketch]:
    """Sketch what each transform is given, by the code of its call."""
    found = {}
    for piece in pieces:
        for call in transform_calls(piece):
            argument = replace(piece, code=ast.unparse(call.args[0]))
            values = untransformed(argument, frame)
            if transform_calls(argument) or np.shape(values)[1:] != (1,):
                raise ValueError(
                    f"{piece.name!r} cannot run on Dask, where a transform takes one column of "
                    "numbers and no other transform"
                )
            found[ast.unparse(call)] = Sketch.of(values[:, 0])
    return found


def learnt_state(piece: Expression, found: dict[str, Sketch]) -> dict[str, Any]:
    """Return the `Factor.state` that all the rows would give."""
    state = {}
    for call in transform_calls(piece):
        code, name = ast.unparse(call), ast.unparse(call.func)
        nobs, mean, squares, quantiles = found[code]
        # patsy learns from values that have the same quantiles, or the same mean.
        call.args[0] = ast.Name("_values_")
        alone = replace(piece, code=ast.unparse(call), columns={"_values_": "values"})
        frame = pd.DataFrame({"values": quantiles if name == "bs" else [mean]})
        state[code] = Factor.learn(alone, frame)[0].state[alone.code]
        if name in ("standardize", "scale"):
            state[code] |= {"current_n": nobs, "current_M2": np.array([squares])}
    return state
