"""Formula engines behind one protocol: patsy, formulaic, and none for a sum of plain columns.

Each gives NaN in the rows it cannot evaluate.
"""

import io
import pickle
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, product
from typing import Any, NamedTuple, Protocol

import cloudpickle
import numpy as np
import pandas as pd
import patsy
import statsmodels.formula
from statsmodels.formula.formulatools import handle_formula_data

from robustmodels.arrays import Array, PerRow
from robustmodels.data.factors import is_too_wide, level_codes
from robustmodels.data.variables import Expression, factor_column


class Table(NamedTuple):
    """Columns that share a default index. A DataFrame would cost more than a small design does."""

    columns: dict[str, pd.Series]
    rows: pd.RangeIndex

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns, self.rows, copy=False)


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

    def build(self, table: Table) -> Array:
        """Return one row for each row of `table`."""


def train(expression: Expression, table: Table, namespace: dict[str, Any]) -> tuple[Engine, Array]:
    """Learn from `table` with the engine that statsmodels is using, and build the design."""
    code = expression.code
    engine: Engine | None = Sum.read(code, table)
    if engine is not None:
        return engine, engine.build(table)
    options = getattr(statsmodels.formula, "options", None)
    if options is not None and options.formula_engine == "formulaic":
        # Only statsmodels knows the order in which it puts formulaic's terms.
        stand_in = table.frame().assign(_response_=0.0)
        (_, built), _, spec = handle_formula_data(stand_in, None, f"_response_ ~ {code}", namespace)
        return Formulaic(spec, namespace), _every_row(built, table)
    scope = patsy.EvalEnvironment([namespace])
    info = patsy.incr_dbuilder(code, lambda: iter([table.columns]), scope)
    engine = Patsy(info, expression.names)
    if engine.levels and is_too_wide(len(engine.names), len(table.rows)):
        raise ValueError(f"its factors make {len(engine.names)} columns; merge rare levels")
    return engine, engine.build(table)


def adopt(spec: Any, expression: Expression, namespace: dict[str, Any]) -> Engine:
    """Wrap what statsmodels' own `from_formula` learnt."""
    if isinstance(spec, patsy.DesignInfo):
        return Patsy(spec, expression.names)
    return Formulaic(spec, namespace)


def _every_row(built: pd.DataFrame, table: Table) -> Array:
    complete = built if len(built) == len(table.rows) else built.reindex(table.rows)
    return complete.to_numpy(np.float64)


@dataclass(frozen=True)
class Sum:
    """A sum of numeric columns: the commonest formula, which needs only one copy of each."""

    columns: list[str]
    intercept: bool

    @classmethod
    def read(cls, code: str, table: Table) -> "Sum | None":
        """Read ``a + b``, perhaps after ``0 +`` or ``1 +``; None for any other formula."""
        parts = [part.strip() for part in code.split("+")]
        columns = list(dict.fromkeys(parts[1:] if parts[0] in ("0", "1") else parts))
        numeric = {name for name, column in table.columns.items() if column.dtype.kind in "if"}
        return cls(columns, parts[0] != "0") if numeric.issuperset(columns) else None

    @property
    def names(self) -> list[str]:
        return ["Intercept"] * self.intercept + self.columns

    @property
    def terms(self) -> dict[str, list[int]]:
        return {name: [j] for j, name in enumerate(self.names)}

    @property
    def levels(self) -> dict[str, list[Any]]:
        return {}

    def build(self, table: Table) -> Array:
        matrix = np.empty((len(table.rows), len(self.names)), order="F")
        matrix[:, : int(self.intercept)] = 1
        for j, column in enumerate(self.columns, self.intercept):
            matrix[:, j] = table.columns[column].to_numpy()
        return matrix


@dataclass(frozen=True)
class Patsy:
    """A design learnt by patsy, with the names in it that are not columns."""

    info: Any
    variables: set[str]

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

    def build(self, table: Table) -> Array:
        """Multiply out the terms, several times faster than patsy, if each factor is simple."""
        values = {f: _evaluate(info, table) for f, info in self.info.factor_infos.items()}
        if any(value is None for value in values.values()):
            built = patsy.build_design_matrices([self.info], table.frame(), return_type="dataframe")
            return _every_row(built[0], table)
        matrix = np.empty((len(table.rows), len(self.names)), order="F")
        subterms = chain.from_iterable(self.info.term_codings.values())
        columns = chain.from_iterable(_columns(subterm, values) for subterm in subterms)
        for j, column in enumerate(columns):
            matrix[:, j] = column
        return matrix

    def __reduce__(self) -> tuple[Any, ...]:
        return _frozen(self, self.variables | {"Q"})


def _evaluate(info: Any, table: Table) -> Array | None:
    """Give a factor's codes, or its columns as rows; None if that is better left to patsy."""
    if info.type == "categorical":
        name = factor_column(info.factor.name(), list(table.columns))
        return level_codes(table.columns[name], info.categories, repr(name)) if name else None
    value = info.factor.eval(info.state, table.columns)
    if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(table.rows):
        return None
    numbers = np.atleast_2d(np.asarray(value).T)
    regular = numbers.shape == (info.num_columns, len(table.rows)) and numbers.dtype.kind in "iuf"
    return numbers.astype(np.float64, copy=False) if regular else None


def _columns(subterm: Any, values: dict[Any, Any]) -> Iterator[PerRow]:
    """Yield the products of one column from each factor, with the first varying fastest."""
    contrasts, factors = subterm.contrast_matrices, subterm.factors[::-1]

    def column(factor: Any, j: int) -> Array:
        if factor not in contrasts:
            return values[factor][j]
        # A missing level has the code -1.
        return np.append(contrasts[factor].matrix[:, j], np.nan)[values[factor]]

    widths = [contrasts[f].matrix.shape[1] if f in contrasts else len(values[f]) for f in factors]
    for choice in product(*map(range, widths)):
        yield reduce(np.multiply, map(column, factors, choice)) if factors else 1.0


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

    def build(self, table: Table) -> Array:
        from formulaic.transforms import TRANSFORMS
        from formulaic.utils.stateful_transforms import stateful_eval

        # formulaic only warns of an unseen level, and codes it as the reference.
        scope = {**TRANSFORMS, **self.namespace, **table.columns}
        scope["Q"] = scope.__getitem__
        for code, levels in self.levels.items():
            if code not in table.columns:
                values = stateful_eval(code, scope, {}, dict(self.spec.transform_state), self.spec)
                level_codes(pd.Series(getattr(values, "__wrapped__", values)), levels, repr(code))
        built = self.spec.get_model_matrix(table.frame(), context=self.namespace, na_action="drop")
        return _every_row(built, table)

    def __reduce__(self) -> tuple[Any, ...]:
        return _frozen(self)


class _EnginePickler(cloudpickle.Pickler):
    """Pickles the user's functions by value, and patsy's objects, which have no pickle support.

    Keeping what was learnt, where statsmodels learns it again on loading, needs no training data
    and cannot be misled by a frame that has changed since.
    """

    def __init__(self, file: io.BytesIO, names: Collection[str]) -> None:
        """Keep only these `names` of patsy's scopes."""
        super().__init__(file)
        self.names = names

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, patsy.EvalEnvironment):
            # patsy also holds on to any variable that shares a column's name, which may not pickle.
            used = {name: obj.namespace[name] for name in self.names if name in obj.namespace}
            return patsy.EvalEnvironment, ([used], obj.flags)
        if type(obj).__module__.startswith("patsy.") and hasattr(obj, "__dict__"):
            return object.__new__, (type(obj),), vars(obj)
        return super().reducer_override(obj)


def _frozen(engine: Engine, names: Collection[str] = ()) -> tuple[Any, ...]:
    buffer = io.BytesIO()
    _EnginePickler(buffer, names).dump(vars(engine))
    return _thawed, (type(engine), buffer.getvalue())


def _thawed(kind: type, fields: bytes) -> Engine:
    return kind(**pickle.loads(fields))
