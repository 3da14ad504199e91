"""Take over the formula of a model that statsmodels built, under either of its engines."""

import re
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import patsy

from robustmodels.arrays import Array
from robustmodels.data.columns import as_frame, column_names
from robustmodels.data.data import RegressionData
from robustmodels.data.design import Design
from robustmodels.data.encoding import Builder, FormulaEncoder, first_difference
from robustmodels.data.factors import Factor, evaluating, operand
from robustmodels.data.levels import level_codes, refuse_written_numbers
from robustmodels.data.response import Response
from robustmodels.data.syntax import Expression, scan, split_sides


def with_formula(data: RegressionData, model: Any, scope: Mapping[str, Any]) -> RegressionData:
    """Add what the model's formula knows: its terms, its variables and how to encode new rows."""
    texts, columns = split_sides(model.formula), column_names(model.data.frame)
    spec = getattr(model.data, "model_spec", None) or model.data.design_info
    # patsy keeps the variables that it used, as they were when the model was built.
    sides = [spec, getattr(model.data.orig_endog, "design_info", None)]
    infos = [info for side in sides for info in getattr(side, "factor_infos", {}).values()]
    scope = ChainMap(*(info.state["eval_env"].namespace for info in infos), scope)  # type: ignore[arg-type]
    left, right = (scan(text, columns, scope) for text in texts)
    frame = as_frame(model.data.frame, list(dict.fromkeys(left.needs + right.needs)))

    design: Builder
    if isinstance(spec, patsy.DesignInfo):
        levels = {f.name(): info.categories for f, info in spec.factor_infos.items()}
        factors = {
            name: _factor(scan(name, columns, scope), levels[name], frame) for name in levels
        }
        design, learnt = Design.coded_as(spec, factors), any(f.state for f in factors.values())
    else:
        design, learnt = FormulaicDesign(spec, right), False
        levels = design.levels
    for name in right.needs:
        if levels.get(name) and frame[name].dtype != "category":
            refuse_written_numbers(levels[name], name)

    covariates = frame[right.needs]
    is_whole = len(frame) == data.labels.supplied
    if is_whole and (learnt or any(dtype.kind in "iu" for dtype in covariates.dtypes)):
        _refuse_other_columns(design, covariates, data)
    if is_whole and data.labels.positions is not None:
        covariates = covariates.take(data.labels.positions)
    covariates = covariates.set_axis(data.labels.rows).copy() if is_whole else covariates.copy()

    response = _response(left, frame)
    name, classes = data.response_name, data.classes
    if data.family is None or response.levels is not None:
        name = texts[0]
    if response.levels is not None and isinstance(model.endog_names, list):
        # Of a factor's two dummies, statsmodels counts the first as the successes.
        classes = [_level_named(column, response.levels) for column in model.endog_names[::-1]]
    elif response.levels == [False, True]:
        classes = response.levels
    return replace(
        data,
        response_name=name,
        classes=classes,
        encoder=FormulaEncoder(right, design, replace(response, classes=classes), covariates),
        terms=design.terms,
        formula=model.formula,
        covariates=covariates if is_whole else None,
    )


def _factor(expression: Expression, levels: Any, frame: pd.DataFrame) -> Factor:
    """Learn again what patsy learnt, which it gives no way to store."""
    factor = Factor(expression, {}, None if levels is None else list(levels))
    if factor.is_column:
        return factor
    return replace(factor, state=Factor.learn(expression, frame)[0].state)


def _refuse_other_columns(design: Builder, frame: pd.DataFrame, data: RegressionData) -> None:
    """Raise if the model's columns are not what its formula gives in double precision."""
    rows = slice(None) if data.labels.positions is None else data.labels.positions
    try:
        term = first_difference(design.terms, design.build(frame)[rows], data.exog)
    except ValueError:
        return  # A function is out of reach, which only prediction need mind.
    if term:
        raise ValueError(
            f"the model's {term!r} is not what its data gives: an integer column has overflowed, "
            "or the data has changed. Build it again with floats, or use RobustModel.from_formula"
        )


def _response(left: Expression, frame: pd.DataFrame) -> Response:
    try:
        return Response.learn(left, frame)
    except ValueError:
        # Its function is out of reach. The fit needs none; new responses must come computed.
        name = left.spell(left.code)
        return Response([Factor(Expression(name, {name: name}, {}, {}), {}, None)])


def _level_named(dummy: Any, levels: list[Any]) -> Any:
    """Find the level that a dummy column such as ``y[no]`` stands for."""
    pattern = r"\[(T\.)?{}\]$"
    found = (c for c in levels if re.search(pattern.format(re.escape(str(c))), str(dummy)))
    return next(found, dummy)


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

    @property
    def levels(self) -> dict[str, list[Any]]:
        return {str(f): list(state.levels) for f, state in self.spec.factor_contrasts.items()}

    def build(self, frame: pd.DataFrame) -> Array:
        side, frame = self.side, frame.reset_index(drop=True)
        wide = {name: operand(frame[name], word, side.code) for word, name in side.columns.items()}
        frame = frame.assign(**wide)
        # formulaic only warns of an unseen level, and codes it as the reference.
        for factor, known in self.spec.factor_contrasts.items():
            code = re.sub(r"^C\((\w+),.*", r"C(\1)", factor.expr)
            alone = type(self.spec)([code], transform_state=dict(self.spec.transform_state))
            for found in self._matrix(alone, frame).model_spec.factor_contrasts.values():
                level_codes(pd.Series(found.levels), known.levels, repr(factor.expr))
        return self._matrix(self.spec, frame).reindex(frame.index).to_numpy(np.float64)

    def _matrix(self, spec: Any, frame: pd.DataFrame) -> Any:
        with evaluating(self.side.spell(self.side.code)):
            return spec.get_model_matrix(frame, context=self.side.variables, na_action="drop")
