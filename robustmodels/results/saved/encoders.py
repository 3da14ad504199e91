"""Store what turns new rows into a model's columns: a formula, or a list of names."""

import numpy as np
import pandas as pd

from robustmodels.data import Encoder, Labels, MatrixEncoder, RegressionData
from robustmodels.data.design import Design
from robustmodels.data.encoding import FormulaEncoder, computed, first_difference
from robustmodels.data.factors import Factor
from robustmodels.data.response import Response
from robustmodels.data.syntax import Expression
from robustmodels.results.saved.archive import Record
from robustmodels.results.saved.expressions import SCOPE, check, frozen

# A stored formula must give the fit's own columns on about this many of its rows.
CHECKED_ROWS = 200
OFFSETS = ("offset", "exposure")


def write_data(data: RegressionData, named: dict[str, str], has_response: bool) -> Record:
    """Describe how a model reads rows. `named` gives the columns that held its offsets."""
    encoder, nrows = data.encoder, data.labels.supplied
    offsets = zip(OFFSETS, (data.offset, data.log_exposure), strict=True)
    record: Record = {
        "offsets": {name: named.get(name) for name, values in offsets if values is not None},
        "classes": None if data.classes is None else list(data.classes),
    }
    if isinstance(encoder, MatrixEncoder):
        return record | {"formula": None, "by_name": encoder.named}
    assert isinstance(encoder, FormulaEncoder)
    formula = {"text": str(data.formula)} | write_formula(encoder, nrows) | {"selected": None}
    response = [write_factor(factor, nrows) for factor in encoder.response.factors if has_response]
    return record | {"formula": formula | {"response": response}}


def read_data(record: Record, labels: Labels, response_name: str) -> RegressionData:
    """Invert `write_data`, giving data of no rows."""
    formula, classes, empty = record["formula"], record["classes"], np.empty(0)
    encoder: Encoder
    if formula is None:
        encoder = MatrixEncoder(labels.columns, record["by_name"], classes)
    else:
        response = Response([read_factor(factor) for factor in formula["response"]], classes)
        if formula["selected"] is not None:
            formula = formula | {"columns": [formula["columns"][j] for j in formula["selected"]]}
        encoder = read_formula(formula, response)
    offset, log_exposure = (empty if name in record["offsets"] else None for name in OFFSETS)
    return RegressionData(
        exog=np.empty((0, len(labels.columns))),
        endog=empty,
        family=None,
        model_name="",
        response_name=response_name,
        labels=labels,
        encoder=encoder,
        offset=offset,
        log_exposure=log_exposure,
        classes=classes,
        formula=formula and formula["text"],
    )


def write_formula(encoder: FormulaEncoder, nrows: int) -> Record:
    """Describe the right side of a formula, and check that the description reproduces it."""
    design = encoder.design
    if not isinstance(design, Design):
        raise ValueError("its formula was built by formulaic; use RobustModel.from_formula")
    record = {
        "variables": [_write_variable(*item) for item in encoder.covariates.dtypes.items()],
        "factors": [write_factor(f, nrows) | {"name": name} for name, f in design.factors.items()],
        "terms": design.products,
        "columns": list(design.names),
    }
    if encoder.sample_dependence:
        raise ValueError(f"{encoder.sample_dependence}; compute it as a column of the data")
    sample = encoder.covariates.iloc[:: len(encoder.covariates) // CHECKED_ROWS + 1]
    if len(sample):
        stored, own = read_formula(record, Response([])).design.build(sample), design.build(sample)
        if term := first_difference(computed(design.terms), stored, own, slice(None), 1e-6):
            raise ValueError(f"{term!r} has no stored form; compute it as a column of the data")
    return record


def read_formula(record: Record, response: Response) -> FormulaEncoder:
    """Invert `write_formula`."""
    factors = {factor["name"]: read_factor(factor) for factor in record["factors"]}
    types = {variable["name"]: _read_variable(variable) for variable in record["variables"]}
    # This text is searched for functions that look at missing values, and is never run.
    code = " + ".join(factor.expression.code for factor in factors.values())
    side = Expression(code, {name: name for name in types}, {}, {})
    design = Design(factors, record["terms"], record["columns"], {})
    return FormulaEncoder(
        side, design, response, pd.DataFrame(types), np.empty((0, len(design.names)))
    )


def write_factor(factor: Factor, nrows: int) -> Record:
    """Describe a factor that was fitted to a table of `nrows` rows."""
    expression = factor.expression
    try:
        code = expression.code if factor.column is not None else frozen(factor, nrows)
    except ValueError as error:
        raise ValueError(
            f"in {expression.name!r}, {error}. Compute it as a column of the data, and fit again"
        ) from None
    columns = [list(pair) for pair in expression.columns.items()]
    return {"expression": code, "columns": columns, "levels": factor.levels}


def read_factor(record: Record) -> Factor:
    """Invert `write_factor`, refusing any code outside the language of stored expressions."""
    columns = dict(record["columns"])
    factor = Factor(Expression(record["expression"], columns, columns, SCOPE), {}, record["levels"])
    if factor.column is None:
        check(factor.expression.code, columns)
    return factor


def _write_variable(name: str, dtype: object) -> Record:
    if isinstance(dtype, pd.CategoricalDtype):
        kind = "ordered" if dtype.ordered else "categorical"
        return {"name": name, "type": kind, "categories": dtype.categories.tolist()}
    return {"name": name, "type": "number" if dtype.kind in "iuf" else "other"}  # type: ignore[attr-defined]


def _read_variable(record: Record) -> pd.Series:
    if record["type"] in ("number", "other"):
        return pd.Series(dtype=float if record["type"] == "number" else object)
    categories = pd.Index(record["categories"], tupleize_cols=False)
    return pd.Series(dtype=pd.CategoricalDtype(categories, record["type"] == "ordered"))
