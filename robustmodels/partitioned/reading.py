"""Read any rows of a Dask frame as an ordinary problem, with the columns of the whole frame."""

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data import as_floats, read_formula, read_matrix
from robustmodels.data.assembly import checked
from robustmodels.data.encoding import NEIGHBOURS, sees_every_row
from robustmodels.data.factors import Categorical, Factor
from robustmodels.data.rows import all_rows, first_label
from robustmodels.data.syntax import Expression
from robustmodels.families import read_family
from robustmodels.models.multivariate.columns import describe_columns
from robustmodels.models.regression import MOST_COLUMNS, Regression
from robustmodels.partitioned import transforms
from robustmodels.partitioned.partitions import Place, stacked
from robustmodels.partitioned.transforms import Sketch

# So many leading rows are enough to build a model's columns from, and to check its arguments.
EXAMPLE_ROWS = 1000
# Their knots are quantiles of the distinct values, which no summary of a partition gives.
OTHER_SPLINES = r"\b(cr|cc|te)\("
NO_VALUE = 'pass missing="drop" or fill it'


class Census(NamedTuple):
    """What the first pass finds: each partition's size, rows of every level, and sketches."""

    sizes: list[Place]
    examples: pd.DataFrame
    sketches: dict[str, Sketch]


@dataclass(frozen=True, kw_only=True)
class Reader(ABC):
    """Turns usable rows into a problem. `template` is the problem that the examples make."""

    template: Any = None

    @abstractmethod
    def usable(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Drop the rows that a fit in memory would."""

    @abstractmethod
    def learnt(self, examples: pd.DataFrame, sketches: dict[str, Sketch] | None) -> Self:
        """Fix the columns, given rows of every level; `sketches` is None if they are all."""

    @abstractmethod
    def settled(self, rows: pd.DataFrame, some: pd.DataFrame | None) -> Self:
        """Fix what the values decide, given a pilot with the extreme rows, and `some_rows`."""

    @abstractmethod
    def problem(self, frame: pd.DataFrame) -> Any:
        """Return the problem of these usable rows."""

    def census(self, frame: pd.DataFrame) -> Census:
        """Look over one partition."""
        rows = self.usable(frame) if len(frame) else frame
        if not len(rows):
            return Census([Place(len(frame), 0, 0)], rows.copy(), {})
        size = Place(len(frame), len(rows), self._copies(rows))
        return Census([size], self._examples(rows), self._sketches(rows))

    def merge(self, parts: Sequence[Census]) -> Census:
        """Join the censuses of consecutive partitions."""
        examples, found = stacked([p.examples for p in parts]), [p.sketches for p in parts]
        found = list(filter(None, found))
        return Census(
            [size for part in parts for size in part.sizes],
            self._examples(examples) if len(examples) else examples,
            {code: Sketch.merge([each[code] for each in found]) for code in next(iter(found), {})},
        )

    def _copies(self, rows: pd.DataFrame) -> float:
        return len(rows)

    def _examples(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.head(EXAMPLE_ROWS).copy()

    def _sketches(self, rows: pd.DataFrame) -> dict[str, Sketch]:
        return {}


@dataclass(frozen=True)
class MatrixReader(Reader):
    """Reads a table of numbers for `kind`, such as `PCA`, with the rest of its arguments."""

    kind: type
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def usable(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.dropna()

    def learnt(self, examples: pd.DataFrame, sketches: dict[str, Sketch] | None) -> Self:
        return replace(self, template=self.kind(examples, *self.arguments, **self.options))

    def settled(self, rows: pd.DataFrame, some: pd.DataFrame | None) -> Self:
        checked_rows = self.learnt(rows, {}).template
        columns = describe_columns(
            checked_rows.data, None, None if some is None else read_matrix(some)[0]
        )
        template = self.template.with_rows(self.template.data, self.template.labels, columns)
        return replace(self, template=template)

    def problem(self, frame: pd.DataFrame) -> Any:
        return self.template.with_rows(*read_matrix(frame), self.template.columns)


@dataclass(frozen=True)
class FormulaReader(Reader):
    """Reads a formula's columns.

    Attributes
    ----------
    extras : dict
        The column that holds each of the offset, the exposure and the weights, if given.
    options : dict
        ``family`` and ``missing``.
    """

    formula: str
    sides: tuple[Expression, Expression]
    extras: dict[str, str]
    options: dict[str, Any]
    family: Any = None

    def __post_init__(self) -> None:
        for piece in self._pieces(*self.sides):
            if re.search(f"{NEIGHBOURS}|{OTHER_SPLINES}", piece.code):
                raise _depends_on_other_rows(piece.name)

    def usable(self, frame: pd.DataFrame) -> pd.DataFrame:
        named = [name for side in self.sides if not sees_every_row(side, -1) for name in side.needs]
        gaps = {f"column {name!r}": frame[name].isna() for name in named}
        frame = self._without(frame, gaps | {k: frame[v].isna() for k, v in self.extras.items()})
        for name in self.extras:
            if name.endswith("weights") and not (weights := self._extra(frame, name)).all():
                frame = frame[weights != 0]
        if not len(frame):
            return frame
        # Only evaluating shows some rows to be unusable, as in log(-1).
        computed = [piece for piece in self._pieces(*self.sides) if piece.code not in piece.columns]
        values = {repr(piece.name): transforms.untransformed(piece, frame) for piece in computed}
        gaps = {
            name: value.data.isna() if isinstance(value, Categorical) else np.isnan(value).any(1)
            for name, value in values.items()
        }
        left = [transforms.untransformed(piece, frame) for piece in self._pieces(self.sides[0])]
        numbers = [value for value in left if not isinstance(value, Categorical)]
        if sum(value.shape[1] for value in numbers) == 2:
            gaps["the share of successes"] = ~np.hstack(numbers).any(axis=1)
        return self._without(frame, gaps)

    def learnt(self, examples: pd.DataFrame, sketches: dict[str, Sketch] | None) -> Self:
        scope = self.sides[0].variables | self.sides[1].variables
        # With each row twice, a factor of many levels is not taken for an identifier.
        twice = examples if sketches is None else pd.concat([examples, examples], ignore_index=True)
        data = read_formula(self.formula, twice, scope, **self.extras, **self.options)
        if sketches is None:
            return replace(self, template=data)
        encoder: Any = data.encoder
        for factor in [*encoder.design.factors.values(), *encoder.response.factors]:
            _require_rowwise(factor, twice)
            factor.state.update(transforms.learnt_state(factor.expression, sketches))
        exog = encoder.design.build(twice)
        return replace(
            self, template=replace(data, exog=exog, encoder=replace(encoder, fitted=exog))
        )

    def settled(self, rows: pd.DataFrame, some: pd.DataFrame | None) -> Self:
        problem = self.problem(rows)
        return replace(self, family=read_family(self.template.family, problem.endog, problem.size))

    def problem(self, frame: pd.DataFrame) -> Regression:
        encoder, extras = self.template.encoder, {k: self._extra(frame, k) for k in self.extras}
        weights_name = "weights" if "weights" in extras else "var_weights"
        endog, trials = encoder.response.code(frame)
        data = replace(
            self.template,
            exog=encoder.design.build(frame),
            endog=endog,
            trials=trials,
            labels=all_rows(frame.index, len(frame), encoder.design.names),
            covariates=frame[self.sides[1].needs],
            offset=extras.get("offset"),
            log_exposure=np.log(extras["exposure"]) if "exposure" in extras else None,
            var_weights=extras.get(weights_name),
            counts=extras.get("freq_weights"),
        )
        problem = Regression(checked(data, weights_name))
        # A partition of zeros and ones may belong to a response of proportions.
        problem.family = self.family or problem.family
        return problem

    def _copies(self, rows: pd.DataFrame) -> float:
        if "freq_weights" not in self.extras:
            return len(rows)
        # A weight that is negative or infinite is refused when its partition is read.
        return np.nan_to_num(self._extra(rows, "freq_weights").clip(0), posinf=0).sum()

    def _examples(self, rows: pd.DataFrame) -> pd.DataFrame:
        chosen = np.arange(len(rows)) < EXAMPLE_ROWS
        for piece in self._pieces(*self.sides):
            if isinstance(value := transforms.untransformed(piece, rows), Categorical):
                firsts = ~value.data.duplicated().to_numpy()
                if firsts.sum() > MOST_COLUMNS:
                    raise ValueError(
                        f"{piece.name!r} has over {MOST_COLUMNS:,} levels, too many for a factor; "
                        "leave it out if it is an identifier, or merge its rare levels"
                    )
                chosen |= firsts
        return rows.take(np.flatnonzero(chosen))

    def _sketches(self, rows: pd.DataFrame) -> dict[str, Sketch]:
        return transforms.sketches(self._pieces(*self.sides), rows)

    def _extra(self, frame: pd.DataFrame, name: str) -> Array:
        return as_floats(frame[self.extras[name]], name)

    def _without(self, frame: pd.DataFrame, gaps: dict[str, Any]) -> pd.DataFrame:
        gaps = {title: np.asarray(gap) for title, gap in gaps.items() if gap.any()}
        for title, gap in gaps.items() if self.options.get("missing", "drop") != "drop" else ():
            raise ValueError(
                f"{title} is missing at row {first_label(frame.index, gap)}; {NO_VALUE}"
            )
        return frame[~np.any(list(gaps.values()), axis=0)] if gaps else frame

    @staticmethod
    def _pieces(*sides: Expression) -> list[Expression]:
        pieces = (piece for side in sides for term in side.terms() for piece in term)
        return list({piece.name: piece for piece in pieces}.values())


def _require_rowwise(factor: Factor, examples: pd.DataFrame) -> None:
    """Refuse a factor whose value at a row would depend on the rest of its partition."""
    piece = factor.expression
    learnable = {ast.unparse(call) for call in transforms.transform_calls(piece)}
    for code in factor.state.keys() - learnable:
        if piece.columns.keys() & set(re.findall(r"\w+", code)):
            raise _depends_on_other_rows(piece.name)
    if factor.column is not None:
        return

    def values(frame: pd.DataFrame) -> Array:
        value = factor.values(frame)
        return value.data if isinstance(value, Categorical) else value

    together = values(examples)
    for row in range(0, len(examples), len(examples) // 5 + 1):
        try:
            is_same = np.allclose(values(examples.iloc[[row, row]]), together[row], equal_nan=True)
        except ValueError:
            is_same = False
        if not is_same:
            raise _depends_on_other_rows(piece.name)


def _depends_on_other_rows(name: str) -> ValueError:
    return ValueError(
        f"{name!r} depends on the other rows, so it cannot run on Dask. Use center, standardize "
        "or bs, which are learnt from all the partitions, or compute it as a column first."
    )
