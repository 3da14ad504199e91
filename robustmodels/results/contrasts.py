"""A regression's coefficients as differences between levels, and as ratios."""

from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import MultiCompResult, t_test_multi

from robustmodels.inference import column_space


def term_pairs(
    results: Any, term_name: str, method: Any, alpha: float, factor_labels: Any
) -> MultiCompResult:
    """Compare the coefficients of a factor's levels. See `RegressionResults.t_test_pairwise`."""
    results._require_unchanged()
    data = results._regression.data
    levels, coding = column_space.factor_coding(data, term_name)
    labels = levels if factor_labels is None else list(factor_labels)
    if len(labels) != len(levels):
        raise ValueError(f"factor_labels must hold {len(levels)} labels; got {len(labels)}")
    first, second = np.triu_indices(len(levels), 1)
    contrasts = np.zeros((len(first), len(results._names)))
    contrasts[:, data.terms[term_name]] = coding[second] - coding[first]
    names = [f"{labels[j]}-{labels[i]}" for i, j in zip(first, second, strict=True)]
    with np.errstate(divide="ignore"):  # Šidák's adjustment takes the logarithm of 1 - p.
        frame = t_test_multi(results, contrasts, method, alpha, contrast_names=names)
    return MultiCompResult(
        result_frame=frame,
        contrasts=contrasts,
        term=term_name,
        contrast_labels=names,
        term_encoding_matrix=coding,
    )


def ratios(results: Any, name: str, link: str, alpha: float) -> pd.DataFrame:
    """Tabulate exp(params) under this `name`, which they have only under this `link`."""
    if results._family.link.name != link:
        raise ValueError(
            f"{name}s needs the {link} link, and this model has {results._family.link.name}; "
            "effects() suits any link"
        )
    return results._estimates.ratios(name, alpha).iloc[: results._regression.design.ncols]
