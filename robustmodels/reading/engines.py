"""Formula engines behind one protocol: patsy, formulaic, and none for a sum of plain columns.

Each builds from a frame with a default index, and gives NaN in the rows it cannot evaluate.
"""

import io
import pickle
from dataclasses import dataclass
from typing import Any, Protocol

import cloudpickle
import numpy as np
import pandas as pd
import patsy
import statsmodels.formula
from statsmodels.formula.formulatools import handle_formula_data

from robustmodels.arrays import Array
from robustmodels.reading.columns import abridged

# A design of more numbers than this takes over 4 GB; it comes from a factor that is really an id.
MAX_FACTOR_CELLS = 2**29
# No regression takes more columns, so they need not be built to be refused.
MAX_FACTOR_COLUMNS = 5000


class Engine(Protocol):
    """One side of a formula, with what it learnt from the training data."""

    @property
    def names(self) -> list[str]:
        """The name of each column."""

    @property
    def terms(self) -> dict[str, list[int]]:
        """The columns of each term."""

    @property
    def levels(self) -> dict[str, list[Any]]:
        """The levels of each categorical factor, by its code."""

    def build(self, frame: pd.DataFrame) -> Array:
        """Return one row for each row of `frame`."""


def train(code: str, frame: pd.DataFrame, namespace: dict[str, Any]) -> tuple[Engine, Array]:
    """Learn `code` from `frame` with the engine that statsmodels is using, and build it."""
    engine: Engine
    parts = [part.strip() for part in code.split("+")]
    columns = [part for part in dict.fromkeys(parts) if part not in ("0", "1")]
    numeric = {name for name, dtype in frame.dtypes.items() if dtype.kind in "if"}
    options = getattr(statsmodels.formula, "options", None)
    if (
        numeric.issuperset(columns)
        and "0" not in parts[1:]
        and parts.count("1") <= (parts[0] != "0")
    ):
        engine = Sum(columns, intercept=parts[0] != "0")
    elif options is not None and options.formula_engine == "formulaic":
        # Only statsmodels knows the order in which it puts formulaic's terms.
        stand_in = frame.assign(_response_=0.0)
        (_, built), _, spec = handle_formula_data(stand_in, None, f"_response_ ~ {code}", namespace)
        return Formulaic(spec, namespace), _every_row(built, frame)
    else:
        scope = patsy.EvalEnvironment([namespace])
        engine = Patsy(patsy.incr_dbuilder(code, lambda: iter([frame]), scope))
        if engine.levels and is_too_wide(len(engine.names), len(frame)):
            raise ValueError(f"its factors make {len(engine.names)} columns; merge rare levels")
    return engine, engine.build(frame)


def is_too_wide(ncols: int, nrows: int) -> bool:
    """Tell whether factors make more columns than can be fitted."""
    return ncols > MAX_FACTOR_COLUMNS or ncols * nrows > MAX_FACTOR_CELLS


def adopt(spec: Any, names: set[str], namespace: dict[str, Any]) -> Engine:
    """Wrap what statsmodels' own `from_formula` learnt. `names` are those that are not columns."""
    if not isinstance(spec, patsy.DesignInfo):
        return Formulaic(spec, namespace)
    # patsy also holds on to any variable that shares a column's name, which may not pickle.
    factors = {}
    for factor, info in spec.factor_infos.items():
        scope = info.state["eval_env"]
        needed = [name for name in names | {"Q"} if name in scope.namespace]
        state = info.state | {"eval_env": scope.subset(needed)}
        factors[factor] = patsy.FactorInfo(
            factor, info.type, state, info.num_columns, info.categories
        )
    return Patsy(patsy.DesignInfo(spec.column_names, factors, spec.term_codings))


def refuse_unseen(values: pd.Series, levels: list[Any], name: str) -> None:
    """Raise if `values` holds a level that training did not."""
    seen = set(levels)
    for level in values.dropna().drop_duplicates().tolist():
        if level not in seen:
            raise ValueError(
                f"{name!r} has the level {level!r}, which the fit has not seen; "
                f"its levels are {abridged(levels)}"
            )


def _every_row(built: pd.DataFrame, frame: pd.DataFrame) -> Array:
    complete = built if len(built) == len(frame) else built.reindex(frame.index)
    return complete.to_numpy(np.float64)


@dataclass(frozen=True)
class Sum:
    """A sum of numeric columns: the commonest formula, which needs only one copy of each."""

    columns: list[str]
    intercept: bool

    @property
    def names(self) -> list[str]:
        return ["Intercept"] * self.intercept + self.columns

    @property
    def terms(self) -> dict[str, list[int]]:
        return {name: [j] for j, name in enumerate(self.names)}

    @property
    def levels(self) -> dict[str, list[Any]]:
        return {}

    def build(self, frame: pd.DataFrame) -> Array:
        matrix = np.empty((len(frame), len(self.names)), order="F")
        matrix[:, : int(self.intercept)] = 1
        for j, column in enumerate(self.columns, self.intercept):
            matrix[:, j] = frame[column].to_numpy()
        return matrix


@dataclass(frozen=True)
class Patsy:
    """A design learnt by patsy."""

    info: Any

    @property
    def names(self) -> list[str]:
        return self.info.column_names

    @property
    def terms(self) -> dict[str, list[int]]:
        spans = self.info.term_name_slices
        return {name: list(range(span.start, span.stop)) for name, span in spans.items()}

    @property
    def levels(self) -> dict[str, list[Any]]:
        factors = self.info.factor_infos.items()
        return {f.name(): list(info.categories) for f, info in factors if info.categories}

    def build(self, frame: pd.DataFrame) -> Array:
        (built,) = patsy.build_design_matrices([self.info], frame, return_type="dataframe")
        return _every_row(built, frame)

    def __reduce__(self) -> tuple[Any, ...]:
        return _frozen(self)


@dataclass(frozen=True)
class Formulaic:
    """A design learnt by formulaic, with the user's variables that it names."""

    spec: Any
    namespace: dict[str, Any]

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    @property
    def terms(self) -> dict[str, list[int]]:
        spans = self.spec.term_indices.items()
        return {"Intercept" if term == "1" else str(term): list(span) for term, span in spans}

    @property
    def levels(self) -> dict[str, list[Any]]:
        factors = self.spec.factor_contrasts.items()
        return {str(factor): list(state.levels) for factor, state in factors}

    def build(self, frame: pd.DataFrame) -> Array:
        from formulaic.transforms import TRANSFORMS
        from formulaic.utils.stateful_transforms import stateful_eval

        # formulaic only warns of an unseen level, and codes it as the reference.
        scope = {**TRANSFORMS, **self.namespace, **dict(frame.items())}
        scope["Q"] = scope.__getitem__
        for code, levels in self.levels.items():
            if code not in frame:
                values = stateful_eval(code, scope, {}, dict(self.spec.transform_state), self.spec)
                refuse_unseen(pd.Series(getattr(values, "__wrapped__", values)), levels, code)
        built = self.spec.get_model_matrix(frame, context=self.namespace, na_action="drop")
        return _every_row(built, frame)

    def __reduce__(self) -> tuple[Any, ...]:
        return _frozen(self)


class _EnginePickler(cloudpickle.Pickler):
    """Pickles the user's functions by value, and patsy's objects, which have no pickle support.

    Keeping what was learnt, where statsmodels learns it again on loading, needs no training data
    and cannot be misled by a frame that has changed since.
    """

    def reducer_override(self, obj: Any) -> Any:
        if type(obj).__module__.startswith("patsy.") and hasattr(obj, "__dict__"):
            return object.__new__, (type(obj),), vars(obj)
        return super().reducer_override(obj)


def _frozen(engine: Engine) -> tuple[Any, ...]:
    buffer = io.BytesIO()
    _EnginePickler(buffer).dump(vars(engine))
    return _thawed, (type(engine), buffer.getvalue())


def _thawed(kind: type, fields: bytes) -> Engine:
    return kind(**pickle.loads(fields))
