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
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.fitting.settings import CONSTRAINED_WEIGHTS, Settings
from robustmodels.inference.bootstrap import bootstrap
from robustmodels.inference.estimates import Estimates, blanked
from robustmodels.inference.influence import RowInfluence, from_influence, row_influence
from robustmodels.results.base import LISTED_OUTLIERS, RobustResults
from robustmodels.results.text.summary import Summary, Table, estimates_table

# What the methods paragraph says of each covariance that a fit has by default.
ERRORS = {
    "sandwich": "Standard errors come from a sandwich estimator that allows for the weighting.",
    "nonrobust": "Standard errors are the usual model-based ones.",
    "model-averaged": "Standard errors come from each pattern's information matrix, and include "
    "the spread between the patterns.",
    "none": "",
}


class CoefficientResults(RobustResults):
    """Adds statsmodels' standard errors, intervals and tests to `RobustResults`.

    A parameter with no valid standard error has NaN for it, and the summary says why.
    """

    def __init__(self, problem: Any, fit: Any, settings: Settings) -> None:
        super().__init__(problem, fit, settings)
        # Found now, since the user may overwrite the data.
        self._estimates = self._make_estimates()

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
    def df_resid(self) -> float:
        """The sum of the weights (for two classes, the rows), less the number of coefficients."""
        fit = self.fit_
        return fit.df_resid if isinstance(fit, InferredFit) else self.nobs - self.problem.dimension

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, and not the normal distribution."""
        return self._prefers_t if self.settings.use_t is None else bool(self.settings.use_t)

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the standard errors."""
        return self.settings.covariance.kind or self._own_cov_type or "none"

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

    @property
    def _names(self) -> list[str]:
        """The name of each parameter."""
        return list(self.problem.labels.columns)

    @property
    def _prefers_t(self) -> bool:
        """Whether tests use Student's t. As in statsmodels, ordinary likelihood fits do not."""
        return self.cov_type != "nonrobust"

    @property
    def _own_cov_type(self) -> str | None:
        """The kind of covariance that the fit has, if it has one short of a bootstrap."""
        fit = self.fit_
        return fit.cov_type if isinstance(fit, InferredFit) and fit.covariance.size else None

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

    def _marks(self) -> dict[int, str]:
        """Say, in a word or two, why the parameters at these positions have no standard error."""
        return dict.fromkeys(np.flatnonzero(self.fit_.inestimable).tolist(), "not estimable")

    def _inestimable(self) -> Array:
        """Return the directions, one per column, in which the covariance is not valid."""
        # A fixed coefficient is known exactly, so it does not spoil a prediction's interval.
        unknown = [j for j, mark in self._marks().items() if mark != "fixed"]
        return np.eye(len(self._names))[:, unknown]

    def _influence(self, jackknife: bool) -> RowInfluence:
        return row_influence(self.problem.calibratable(), self.fit_, jackknife)

    def _make_estimates(self) -> Estimates:
        fit, names, values = self.fit_, self._names, np.ravel(self.fit_.params)
        if self.cov_type == "none":  # A view, since there may be tens of thousands of columns.
            return Estimates(names, values, np.broadcast_to(np.nan, (len(names),) * 2), self._df())
        known = self._covariance()
        if isinstance(fit, InferredFit) and fit.is_exact:
            known = np.where(np.isnan(known), np.nan, 0)
        lost = np.isnan(known.diagonal())
        inestimable = np.hstack([self._inestimable(), np.eye(len(known))[:, lost]])
        lost[list(self._marks())] = True
        return Estimates(names, values, blanked(known, lost), self._df(), known, inestimable)

    def _covariance(self) -> Array:
        """Work out the covariance that ``cov_type`` asks for."""
        fit, request = self.fit_, self.settings.covariance
        if request.kind == "bootstrap":
            refit, size = replace(self.settings, progress=False).estimate, len(self._names)
            with self.settings.bar(range(request.reps), desc="Bootstrap") as reps:
                return bootstrap(
                    self.problem, refit, size, request.groups, reps, self.settings.seed
                )
        if self._own_cov_type is None:
            raise ValueError(
                f'cov_type={request.kind!r} is not valid for this fit; use cov_type="bootstrap"'
            )
        if self.cov_type == self._own_cov_type:
            return fit.covariance
        # The ordinary fit's clustered errors are those of statsmodels.
        rows = self._influence(jackknife=bool(request.groups) and not self.settings.is_classical)
        between = fit.between_models if isinstance(fit, InferredFit) else 0.0
        return from_influence(request, rows, self.problem) + between

    def _df(self, use_t: bool | None = None) -> float:
        """Return the degrees of freedom of tests, which are infinite for the normal."""
        if not (self.use_t if use_t is None else use_t):
            return np.inf
        return self.settings.covariance.df(self.df_resid, self.nobs, self.settings.is_classical)

    def _for_tests(self, use_t: bool | None) -> Estimates:
        if self.cov_type == "none":
            raise ValueError(f"this fit has no standard errors: {self._why_no_errors()}")
        return replace(self._estimates, df=self._df(use_t))

    def _why_no_errors(self) -> str:
        if self.settings.rule.constraints is not None:
            return CONSTRAINED_WEIGHTS
        return (
            "those of the last weighted fit are far too small. For valid ones, fit with "
            'cov_type="bootstrap"'
        )

    def _errors_sentence(self) -> str:
        return ERRORS.get(self.cov_type, self.settings.covariance.describe())

    def _path_table(self, alpha: float) -> pd.DataFrame:
        return self._estimates.tidy(alpha)

    def _facts(self) -> dict[str, str]:
        facts = {"Covariance Type": self.cov_type}
        if self.fit_.calibrated:
            facts["Df Residuals"] = f"{self.df_resid:.1f}".removesuffix(".0")
        return facts | super()._facts()

    def _notes(self) -> list[str]:
        notes, (bse, df) = super()._notes(), (self._estimates.bse, self._estimates.df)
        if self.cov_type == "none":
            notes.append(f"No standard errors are shown: {self._why_no_errors()}.")
        if self.cov_type not in ERRORS:
            tests = f" Tests and intervals use {df:.0f} degrees of freedom."
            notes.append(self._errors_sentence() + tests * (df not in (self.df_resid, np.inf)))
        if self.cov_type == "bootstrap" and np.isnan(bse).sum() > len(self._marks()):
            notes.append("A coefficient that most resamples cannot determine has no error.")
        return notes


def suspect_columns(problem: Any, fit: Fit) -> pd.Series:
    """Name, by each down-weighted row's position, the column in which it stands apart, or ""."""
    found, rows = fit.calibration, np.flatnonzero(~fit.kept)
    columns = np.full(len(rows), -1)
    if found and found.suspects:
        columns = blamed_columns(found.suspects, found.wrong, problem.covariates[rows])
    return pd.Series(np.array([*problem.labels.columns, ""], dtype=object)[columns], rows, object)
