"""Set a regression against smaller ones: its intercept alone, or some of its columns."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import null_space

from robustmodels.arrays import Array, blocks, counted, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.families import Family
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
    design = larger.design
    coordinates = _coordinates(design, smaller.design.exog)
    if coordinates is None:
        raise ValueError(
            "the models are not nested: the restricted one has a column that this one cannot "
            "reproduce. Call this on the larger model, and fit both to the same rows."
        )
    used = ~design.aliased
    lengths = np.linalg.norm(design.exog, axis=0)[used]
    spanned = coordinates[used] * lengths[:, None]
    spanned /= np.linalg.norm(spanned, axis=0).clip(1e-300)
    rows = null_space(np.where(np.abs(spanned) > IN_SPAN**2, spanned, 0).T, IN_SPAN**1.5).T
    if not len(rows):
        raise ValueError("the two models span the same columns, so there is nothing to test")
    return np.where(np.abs(rows) > IN_SPAN**2, rows, 0) * lengths @ np.eye(design.ncols)[used]


def spans_constant(exog: Array) -> bool:
    """Tell whether the columns hold an intercept, if only as the sum of a factor's dummies."""
    if any(column[0] != 0 and (column == column[0]).all() for column in exog.T):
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
