"""What a regression's columns span: smaller models, contrasts, and what cannot be estimated."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from robustmodels.arrays import Array, blocks, counted, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.core.fit import InferredFit
from robustmodels.data import RegressionData
from robustmodels.data.columns import abridged
from robustmodels.families import Family
from robustmodels.models.estimability import SATURATED_DEVIANCE
from robustmodels.models.regression import Regression

# A column that others reproduce to this share of its length lies in their span.
IN_SPAN = 1e-6


def deviance_explained(regression: Any, family: Family, mean: Array, weights: Array) -> float:
    """Compare the weighted deviance with that of the intercept alone, under the same weights."""
    mass, endog, size = counted(weights, regression.counts), regression.endog, regression.size
    with np.errstate(all="ignore"):
        null = _null_mean(regression, family, weights)
        left, whole = (weighted_sum(mass, family.deviance(endog, m, size)) for m in (mean, null))
    return 1 - left / whole if whole > 0 and np.ptp(endog[weights > 0]) > 0 else np.nan


def restrictions(larger: Regression, smaller: Regression) -> Array:
    """Return R such that R·params = 0 makes the `larger` regression the `smaller`."""
    if not np.array_equal(larger.endog, smaller.endog):
        raise ValueError(
            f"the fits differ in their response or their rows ({larger.nobs} and {smaller.nobs}); "
            "drop the rows with missing values before fitting either"
        )
    forms = [(model.family.name, model.family.link.name) for model in (larger, smaller)]
    if forms[0] != forms[1] or not np.allclose(larger.offset, smaller.offset):
        raise ValueError("the models are not nested: they differ in family, link or offset")
    rows = restrictions_to(larger.design, smaller.design.exog)
    if not len(rows):
        raise ValueError("the two models span the same columns, so there is nothing to test")
    return rows


def restrictions_to(design: Design, columns: Array) -> Array:
    """Return R such that R·params = 0 keeps the predictor in the span of `columns`."""
    coordinates = _coordinates(design, columns)
    if coordinates is None:
        raise ValueError(
            "the models are not nested: the restricted one has a column that this one cannot "
            "reproduce. Call this on the larger model, and fit both to the same rows."
        )
    used = ~design.aliased
    lengths = np.linalg.norm(design.exog, axis=0)[used]
    spanned = coordinates[used] * lengths[:, None]
    spanned /= np.linalg.norm(spanned, axis=0).clip(1e-300)
    # A column of zeros spans nothing, and SciPy 1.13 cannot factor an empty matrix.
    spanned = np.pad(np.where(np.abs(spanned) > IN_SPAN**2, spanned, 0), [(0, 0), (0, 1)])
    rows = null_space(spanned.T, IN_SPAN**1.5).T
    return np.where(np.abs(rows) > IN_SPAN**2, rows, 0) * lengths @ np.eye(design.ncols)[used]


def factor_coding(data: RegressionData, term: str) -> tuple[list[Any], Array]:
    """Return a factor's sorted levels, and the row that each has in the term's columns."""
    if term not in data.terms:
        raise ValueError(f"there is no term {term!r}; the terms are {abridged(data.terms)}")
    columns = data.exog[:, data.terms[term]]
    for name, values in [] if data.covariates is None else data.covariates.items():
        codes, levels = pd.factorize(values, sort=True)
        if str(name) in term and len(levels) - columns.shape[1] in (0, 1):
            coding = columns[np.unique(codes, return_index=True)[1]]
            if len(coding) == len(levels) and np.array_equal(coding[codes], columns):
                return list(levels), coding
    raise ValueError(f"{term!r} is not one factor of a formula; state its contrasts to t_test")


def inestimable_directions(fit: InferredFit, problem: Any) -> Array:
    """Find the changes of coefficients that the kept rows do not determine, one per column.

    A reference level with no events loses every level's coefficient, but not their differences.
    """
    family = problem.family_at(fit.params)
    losses = family.loss(problem.endog, fit.eta, problem.size)
    saturated = family.at_boundary(problem.endog) & (losses < SATURATED_DEVIANCE)
    joint = problem.design_at(fit.params).null_space(fit.kept & ~saturated & (fit.sampling > 0))
    # Keep the joint directions to the marked coefficients, and add any that they miss.
    single = np.eye(len(fit.params))[:, np.flatnonzero(fit.inestimable)]
    joint = np.pad(joint, [(0, len(single) - len(joint)), (0, 0)]) * single.sum(axis=1)[:, None]
    return np.hstack([joint, single[:, ~(joint.T @ single).any(axis=0)]])


def spans_constant(exog: Array) -> bool:
    """Tell whether the columns hold an intercept, if only as the sum of a factor's dummies."""
    candidates = np.flatnonzero((exog[0] != 0) & (exog[0] == exog[-1]))
    if any((exog[:, j] == exog[0, j]).all() for j in candidates):
        return True
    return _coordinates(Design(exog), np.ones((len(exog), 1))) is not None


def _null_mean(regression: Any, family: Family, weights: Array) -> Array:
    ones = np.ones(regression.nobs)
    if not spans_constant(regression.design.exog):
        return family.mean(ones * regression.offset)
    if not np.any(regression.offset):
        mass = counted(weights * regression.size, regression.counts)
        return ones * (weighted_sum(mass, regression.endog) / mass.sum())
    null = Regression(replace(regression.data, exog=ones[:, None], endog=regression.endog))
    null.family, null.offset, null.size = family, regression.offset, regression.size
    return family.mean(null.predictor(null.solve(weights)))


def _coordinates(design: Design, columns: Array) -> Array | None:
    """Write columns in terms of a design's; None if they do not lie in its span."""
    root = design.root(np.ones(design.nobs))
    parts = list(blocks(*design.exog.shape))
    projected = sum((design.exog[rows] @ root).T @ columns[rows] for rows in parts)
    errors = sum(
        ((columns[rows] - design.exog[rows] @ root @ projected) ** 2).sum(axis=0) for rows in parts
    )
    return root @ projected if (errors <= IN_SPAN**2 * (columns**2).sum(axis=0)).all() else None
