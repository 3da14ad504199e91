"""Tests of coefficients, under statsmodels' names. Each is a method of the results."""

from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import (
    ContrastResults,
    MultiCompResult,
    WaldTestResults,
    t_test_multi,
)

from robustmodels.inference.column_space import factor_coding


def t_test(results: Any, r_matrix: Any, use_t: bool | None = None) -> ContrastResults:
    """Test linear hypotheses one at a time.

    Parameters
    ----------
    r_matrix : str, array_like or tuple
        Text such as ``"x1 = x2, x3 = 1"``; a matrix R, for R·params = 0; or a pair (R, q).
    use_t : bool, optional
        Whether to use Student's t. The default is the attribute `use_t`.

    Returns
    -------
    statsmodels.stats.contrast.ContrastResults
    """
    return results._for_tests(use_t).t_test(r_matrix)


def wald_test(
    results: Any, r_matrix: Any, use_f: bool | None = None, scalar: bool = True
) -> ContrastResults:
    """Test linear hypotheses jointly.

    Parameters
    ----------
    r_matrix : str, array_like or tuple
        As for `t_test`.
    use_f : bool, optional
        Whether to use the F distribution, and not chi-squared. The default is `use_t`.
    scalar : bool
        Accepted as in statsmodels; the statistic is always a number.

    Returns
    -------
    statsmodels.stats.contrast.ContrastResults
    """
    return results._for_tests(use_f).wald_test(r_matrix)


def f_test(results: Any, r_matrix: Any) -> ContrastResults:
    """Test linear hypotheses jointly by the F distribution; see `wald_test`."""
    return results.wald_test(r_matrix, use_f=True)


def wald_test_terms(
    results: Any,
    skip_single: bool = False,
    extra_constraints: list[tuple[str, Any]] | None = None,
    combine_terms: list[str] | None = None,
    scalar: bool = True,
) -> WaldTestResults:
    """Test each term of the formula, such as all the levels of a factor at once.

    Coefficients without a standard error are left out of their term's test.

    Parameters
    ----------
    skip_single : bool
        Whether to leave out the terms of one column.
    extra_constraints : list of (name, hypothesis), optional
    combine_terms : list of str, optional
        For each, test together all the terms whose names contain it.
    scalar : bool
        As for `wald_test`.

    Returns
    -------
    statsmodels.stats.contrast.WaldTestResults
        Its ``table`` is a DataFrame.
    """
    testable, terms = results._for_tests().bse > 0, results._terms
    chosen = [(name, at) for name, at in terms.items() if len(at) > 1 or not skip_single]
    for part in combine_terms or []:
        chosen.append((part, [j for name, at in terms.items() if part in name for j in at]))
        if not chosen[-1][1]:
            raise ValueError(f"no term contains {part!r}; the terms are {list(terms)}")
    identity = np.eye(len(testable))
    hypotheses = [(name, identity[at][testable[at]]) for name, at in chosen]
    hypotheses += extra_constraints or []

    def row(hypothesis: Any) -> list[float]:
        if not len(hypothesis):
            return [np.nan, np.nan, 0, np.max(results._estimates.df)]
        test = results.wald_test(hypothesis)
        # statsmodels keeps a chi-squared test's degrees of freedom in df_denom.
        df = test.df_num if results.use_t else test.df_denom
        return [test.statistic, float(test.pvalue), df, test.df_denom]

    table = pd.DataFrame(
        [row(hypothesis) for _, hypothesis in hypotheses],
        index=[name for name, _ in hypotheses],
        columns=["statistic", "pvalue", "df_constraint", "df_denom"],
    ).iloc[:, : 4 if results.use_t else 3]
    return WaldTestResults(None, "F" if results.use_t else "chi2", None, table=table)


def t_test_pairwise(
    results: Any, term_name: str, method: Any = "hs", alpha: float = 0.05, factor_labels: Any = None
) -> MultiCompResult:
    """Compare each two levels of a factor, and adjust the p-values for their number.

    Parameters
    ----------
    term_name : str
        The factor's term in the formula, such as ``"C(site)"``.
    method : str or list of str
        The adjustment, as for statsmodels' ``multipletests``. The default is Holm-Šidák.
    alpha : float
        The level at which a difference is marked as rejected.
    factor_labels : list of str, optional
        Other names for the levels, in their sorted order.

    Returns
    -------
    statsmodels.stats.contrast.MultiCompResult
        Its ``result_frame`` is a DataFrame.
    """
    results._require_unchanged()
    levels, coding = factor_coding(results._data, term_name)
    labels = levels if factor_labels is None else list(factor_labels)
    if len(labels) != len(levels):
        raise ValueError(f"factor_labels must hold {len(levels)} labels; got {len(labels)}")
    first, second = np.triu_indices(len(levels), 1)
    contrasts = np.zeros((len(first), len(results._names)))
    contrasts[:, results._terms[term_name]] = coding[second] - coding[first]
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
