"""Take over the formula of a model that statsmodels built, under either of its engines."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustmodels.arrays import Array
from robustmodels.data.columns import as_frame, column_names, level_codes, refuse_written_numbers
from robustmodels.data.data import RegressionData
from robustmodels.data.design import Design, term_columns
from robustmodels.data.encoding import FormulaEncoder, computed, first_difference, own_covariates
from robustmodels.data.factors import Factor, operand
from robustmodels.data.response import Response
from robustmodels.data.syntax import Expression, evaluating, read_sides, split


def with_formula(data: RegressionData, model: Any, scope: Mapping[str, Any]) -> RegressionData:
    """Add what the model's formula knows: its terms, its variables and how to encode new rows."""
    spec = getattr(model.data, "model_spec", None) or model.data.design_info
    scope = ChainMap(*_scopes_kept(spec), scope)  # type: ignore[arg-type]
    left, right = read_sides(model.formula, column_names(model.data.frame), scope)
    frame = as_frame(model.data.frame, list(dict.fromkeys(left.needs + right.needs)))

    design: Design | FormulaicDesign
    if isinstance(spec, patsy.DesignInfo):
        levels = {f.name(): info.categories for f, info in spec.factor_infos.items()}
        design = _learnt_again(spec, levels, right, frame)
    else:
        levels = {str(f): state.levels for f, state in spec.factor_contrasts.items()}
        design = FormulaicDesign(spec, right)
    for name in right.needs:
        if levels.get(name) and frame[name].dtype != "category":
            refuse_written_numbers(levels[name], name)

    response = _response(left, frame)
    name, classes = data.response_name, data.classes
    if data.family is None or response.levels is not None:
        name = left.name
    if response.levels is not None and isinstance(model.endog_names, list):
        # Of a factor's two dummies, statsmodels counts the first as the successes.
        classes = [_level_named(column, response.levels) for column in model.endog_names[::-1]]
    elif response.levels == [False, True]:
        classes = response.levels
    response = replace(response, classes=classes)

    data = replace(
        data, response_name=name, classes=classes, terms=design.terms, formula=model.formula
    )
    if len(frame) != data.labels.supplied:
        if computed(design.terms):
            raise ValueError("the model's data has gained or lost rows; build the model again")
        encoder = FormulaEncoder(right, design, response, frame[right.needs][:0], data.exog[:0])
        return replace(data, encoder=encoder)

    rows = data.labels.selection
    is_narrow = any(dtype.kind in "biuf" and dtype != np.float64 for dtype in frame.dtypes)
    has_state = isinstance(design, Design) and any(f.state for f in design.factors.values())
    if (is_narrow or has_state) and (terms := computed(design.terms)):
        with _unless_out_of_reach():
            data = replace(data, exog=_verified(terms, design.build(frame)[rows], data.exog))
    if is_narrow and classes is None and any(f.column is None for f in response.factors):
        with _unless_out_of_reach():
            endog = response.code(frame)[0][rows, None]
            data = replace(
                data, endog=_verified({left.name: [0]}, endog, data.endog[:, None])[:, 0]
            )

    in_use = frame.iloc[rows].set_axis(data.labels.rows)
    covariates = own_covariates(in_use, right.needs, data.exog, data.labels.columns)
    encoder = FormulaEncoder(right, design, response, covariates, data.exog)
    return replace(data, encoder=encoder, covariates=covariates)


def _scopes_kept(spec: Any) -> list[Any]:
    """Give the variables that patsy used, as they were then. formulaic keeps none."""
    states = [info.state for info in getattr(spec, "factor_infos", {}).values()]
    kept = (value for state in states for value in state.values())
    return [value.namespace for value in kept if isinstance(value, patsy.EvalEnvironment)]


def _learnt_again(
    spec: patsy.DesignInfo, levels: dict[str, Any], side: Expression, frame: pd.DataFrame
) -> Design:
    """Learn again what patsy learnt, which it gives no way to store."""
    terms, factors = side.terms(), {}
    for name, piece in {piece.name: piece for term in terms for piece in term}.items():
        factors[name] = Factor.learn(piece, frame)[0]
        if name in levels:
            factors[name] = replace(factors[name], levels=levels[name] and list(levels[name]))
    products = [[piece.name for piece in term] for term in terms]
    return Design(factors, products, spec.column_names, term_columns(spec))


def _verified(terms: dict[str, list[int]], built: Array, given: Array) -> Array:
    """Prefer columns built in double precision, if the model's differ only by rounding."""
    # NumPy takes the logarithm of an int8 in half precision.
    if term := first_difference(terms, built, given, slice(None), 2e-3):
        raise ValueError(
            f"the model's {term!r} is not what its data gives: a narrow column has overflowed, or "
            "the data has changed. Build it again from float64, or use RobustModel.from_formula"
        )
    columns, exact = [j for span in terms.values() for j in span], given.copy(order="K")
    exact[:, columns] = built[:, columns]
    return exact


@contextmanager
def _unless_out_of_reach() -> Iterator[None]:
    """Skip what needs a name that statsmodels could see and we cannot; the fit needs none."""
    try:
        yield
    except ValueError as error:
        if "is not defined" not in str(error):
            raise


def _response(left: Expression, frame: pd.DataFrame) -> Response:
    with _unless_out_of_reach():
        return Response.learn(left, frame)
    # New responses must then come computed.
    return Response([Factor(Expression(left.name, {left.name: left.name}, {}, {}), {}, None)])


def _level_named(dummy: Any, levels: list[Any]) -> Any:
    """Find the level that a dummy column such as ``y[no]`` stands for."""
    return next((c for c in levels if str(dummy).endswith((f"[{c}]", f"[T.{c}]"))), dummy)


@dataclass(frozen=True)
class FormulaicDesign:
    """The columns that formulaic built, whose names and transforms are not patsy's."""

    spec: Any
    side: Expression

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    @property
    def terms(self) -> dict[str, list[int]]:
        spans = self.spec.term_indices.items()
        return {"Intercept" if term == "1" else str(term): list(span) for term, span in spans}

    def build(self, frame: pd.DataFrame) -> Array:
        side, frame = self.side, frame.reset_index(drop=True)
        wide = {name: operand(frame[name], word, side.code) for word, name in side.columns.items()}
        frame = frame.assign(**wide)
        # formulaic only warns of an unseen level, and codes it as the reference.
        for factor, known in self.spec.factor_contrasts.items():
            code = factor.expr
            code = f"C({split(code[2:-1], ',')[0]})" if code.startswith("C(") else code
            if code in frame:
                level_codes(frame[code], known.levels, repr(code))
                continue
            alone = type(self.spec)([code], transform_state=dict(self.spec.transform_state))
            for found in self._matrix(alone, frame).model_spec.factor_contrasts.values():
                level_codes(pd.Series(found.levels), known.levels, repr(factor.expr))
        return self._matrix(self.spec, frame).reindex(frame.index).to_numpy(np.float64, copy=True)

    def _matrix(self, spec: Any, frame: pd.DataFrame) -> Any:
        with evaluating(self.side.name):
            return spec.get_model_matrix(frame, context=self.side.variables, na_action="drop")
