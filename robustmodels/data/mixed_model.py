"""Read an unfitted statsmodels ``MixedLM``, without changing it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS
from statsmodels.regression.mixed_linear_model import MixedLM

from robustmodels.data.columns import as_floats
from robustmodels.data.grouping import Grouping, MixedData, number_groups
from robustmodels.data.models import read_model
from robustmodels.data.rows import column_titles, first_label, require_finite


def read_mixed_model(model: MixedLM, scope: Mapping[str, Any] | None) -> MixedData:
    """Read the fixed part as a linear model's, and each random part as a grouping."""
    linear = OLS(model.endog, model.exog, hasconst=True)
    linear.data, linear.formula = model.data, getattr(model, "formula", None)
    fixed, groupings = read_model(linear, scope), []
    groups, rows = pd.DataFrame({"Group": model.groups}), fixed.labels.rows
    if (gaps := groups["Group"].isna()).any():
        raise ValueError(f"groups is missing at row {first_label(rows, gaps)}; drop the row")
    if model.k_re:
        exog, names = as_floats(model.exog_re, "exog_re"), list(map(str, model.data.exog_re_names))
        require_finite(exog, column_titles(names), rows)
        # statsmodels names a random intercept after the groups.
        has_intercept = (exog[:, 0] == 1).all()
        name = names[0].removesuffix(" Var") if has_intercept else "Group"
        name = "Group" if name in ("const", "Intercept", "x_re1") else name
        names[0] = "Intercept" if has_intercept else names[0]
        terms = np.zeros(len(names), int)
        groupings.append(Grouping(name, *number_groups(groups), exog.copy(), names, terms))
    groupings += [_component(model, k, groups) for k in range(model.k_vc)]
    return MixedData(fixed, groupings)


def _component(model: MixedLM, k: int, groups: pd.DataFrame) -> Grouping:
    """Read a variance component, each of whose columns in each group is a level of its own."""
    name, values = model.exog_vc.names[k], np.empty(len(groups))
    levels = np.empty(len(groups), object)
    parts = model.group_labels, model.exog_vc.mats[k], model.exog_vc.colnames[k]
    for group, matrix, columns in zip(*parts, strict=True):
        matrix = matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix, float)
        if np.count_nonzero(matrix, axis=1).max() > 1:
            raise ValueError(
                f"the variance component {name!r} gives a row several effects; write it as "
                '"0 + C(factor)" or "0 + x", or use random terms in from_formula'
            )
        rows = model.row_indices[group]
        values[rows], levels[rows] = matrix.sum(axis=1), np.take(columns, (matrix != 0).argmax(1))
    names = ["Intercept" if (values == 1).all() else name]
    numbered = number_groups(groups.assign(level=levels))
    return Grouping(name, *numbered, values[:, None], names, np.zeros(1, int))
