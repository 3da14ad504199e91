"""Results with statsmodels' table of coefficients, intervals and tests."""

from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from robustmodels.arrays import Array
from robustmodels.calibration.covariates import blamed_columns
from robustmodels.inference.estimates import Estimates
from robustmodels.results.base import LISTED_OUTLIERS
from robustmodels.results.standard_errors import StandardErrorResults
from robustmodels.results.text.summary import Summary, Table


class CoefficientResults(StandardErrorResults):
    """Adds statsmodels' standard errors, intervals and tests to `RobustResults`.

    A parameter with no valid standard error has NaN for it, and the summary says why.
    """

    @cached_property
    def params(self) -> Any:
        """The estimated coefficients."""
        return self._by_param(self._estimates.values.copy())

    @cached_property
    def bse(self) -> Any:
        """The standard errors."""
        return self._by_param(self._estimates.bse)

    @cached_property
    def tvalues(self) -> Any:
        """Each coefficient over its standard error."""
        return self._by_param(self._estimates.tvalues)

    @cached_property
    def pvalues(self) -> Any:
        """The two-sided p-value of each coefficient's being zero."""
        return self._by_param(self._estimates.pvalues)

    @property
    def model(self) -> Any:
        """The names that statsmodels' ``summary_col`` looks for."""
        return SimpleNamespace(endog_names=self._response_name, exog_names=self._names)

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return confidence intervals of level 1 - `alpha`, one row per coefficient."""
        ends = self._estimates.conf_int(alpha)
        return pd.DataFrame(ends, self._names) if self.problem.labels.pandas else ends

    def cov_params(self) -> Any:
        """Return the covariance matrix of the coefficients."""
        covariance, names = self._estimates.covariance.copy(), self._names
        return pd.DataFrame(covariance, names, names) if self.problem.labels.pandas else covariance

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return one row per coefficient, for further work or export.

        The columns are term, estimate, std_error, statistic, p_value, conf_low and conf_high.
        """
        return self._estimates.tidy(alpha).reset_index()

    def t_test(self, r_matrix: Any, use_t: bool | None = None) -> ContrastResults:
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
        return self._for_tests(use_t).t_test(r_matrix)

    def wald_test(
        self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True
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
        estimates = self._for_tests(use_f)
        return estimates.wald_test(r_matrix, bool(np.isfinite(estimates.df)))

    def f_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear hypotheses jointly by the F distribution; see `wald_test`."""
        return self.wald_test(r_matrix, use_f=True)

    def wald_test_terms(
        self,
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
        testable, terms = self._for_tests(None).bse > 0, self._terms()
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
                return [np.nan, np.nan, 0]
            test = self.wald_test(hypothesis)
            # statsmodels keeps a chi-squared test's degrees of freedom in df_denom.
            df = test.df_num if self.use_t else test.df_denom
            return [test.statistic, float(test.pvalue), df]

        table = pd.DataFrame(
            [row(hypothesis) for _, hypothesis in hypotheses],
            index=[name for name, _ in hypotheses],
            columns=["statistic", "pvalue", "df_constraint"],
        )
        if self.use_t:
            table["df_denom"] = self._estimates.df
        return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=table)

    def summary(
        self,
        yname: str | None = None,
        xname: list[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        *,
        max_outliers: int = LISTED_OUTLIERS,
    ) -> Summary:
        """Summarise the fit.

        Parameters
        ----------
        yname, xname, title : optional
            Other names for the response, the coefficients and the summary.
        alpha : float
            The intervals have level 1 - `alpha`.
        max_outliers : int
            The most down-weighted rows to list.

        Returns
        -------
        Summary
            Print it, or call its ``as_text``, ``as_html``, ``as_latex`` or ``as_csv``.
        """
        names = self._names if xname is None else list(xname)
        if len(names) != len(self._names):
            raise ValueError(f"xname must hold {len(self._names)} names; got {len(names)}")
        table = estimates_table(replace(self._estimates, names=names), alpha, "coef", self._marks())
        summary = self._summarise([self._abridged(table), *self._tables()], title, max_outliers)
        if yname:
            summary.facts["Dep. Variable"] = yname
        return summary

    @property
    def _response_name(self) -> str:
        return "y"

    def _blame(self, covariates: Array) -> None:
        """Note the column in which each down-weighted row stands apart, if it does in any."""
        found, rows = self.fit_.calibration, np.flatnonzero(~self.fit_.kept)
        self._apart_in = pd.Series(-1, rows)
        if found and found.suspects:
            self._apart_in[:] = blamed_columns(found.suspects, found.wrong, covariates[rows])

    def _blamed(self, rows: Array) -> Array:
        return np.array([*self.problem.labels.columns, ""], dtype=object)[self._apart_in[rows]]

    def _terms(self) -> dict[str, list[int]]:
        """Return the positions of the parameters of each term."""
        return {name: [j] for j, name in enumerate(self._names)}

    def _by_param(self, values: Array) -> Any:
        """Give a flat vector the shape and labels of `params`."""
        return pd.Series(values, self._names) if self.problem.labels.pandas else values

    def _abridged(self, coefficients: Table) -> Table:
        """Cut the table of coefficients down, for a problem that may have thousands."""
        return coefficients

    def _tables(self) -> list[Table]:
        """Return the tables that follow the coefficients'."""
        return []


def estimates_table(
    estimates: Estimates, alpha: float, heading: str, marks: dict[int, str] | None = None
) -> Table:
    """Lay estimates out as statsmodels does, without the columns that would be empty."""
    letter = "t" if np.isfinite(estimates.df) else "z"
    tests = [letter, f"P>|{letter}|"]
    frame = estimates.tidy(alpha)
    frame.columns = [heading, "std err", *tests, f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    frame = frame.loc[:, frame.notna().any() | (frame.columns == heading)]
    marks = marks or {}
    names = [f"{n} ({marks[j]})" if j in marks else n for j, n in enumerate(estimates.names)]
    return Table(frame.set_axis(names), formats=dict.fromkeys(tests, ".3f"))
