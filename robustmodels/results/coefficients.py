"""Results with statsmodels' table of coefficients, intervals and tests."""

from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, PerRow
from robustmodels.calibration.covariates import blamed_columns
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.data.columns import abridged
from robustmodels.fitting.settings import CONSTRAINED_WEIGHTS, Settings
from robustmodels.inference.bootstrap import bootstrap
from robustmodels.inference.estimates import Estimates, added, covariance_root
from robustmodels.inference.influence import RowInfluence, effective_clusters, row_influence, summed
from robustmodels.results import hypotheses
from robustmodels.results.base import LISTED_OUTLIERS, RobustResults
from robustmodels.results.checks import notes
from robustmodels.results.plots import estimates as plots
from robustmodels.results.text.summary import Summary, Table, estimates_table
from robustmodels.threads import row_threads

# What the methods paragraph says of each covariance that a fit has by default.
ERRORS = {
    "sandwich": "Standard errors come from a sandwich estimator that allows for the weighting.",
    "nonrobust": "Standard errors are the usual model-based ones.",
    "model-averaged": "Standard errors come from each pattern's information matrix, and include "
    "the spread between the patterns.",
    "none": "",
}
# A normal covariate that is constant within clusters is worth a third of them, which the jackknife
# allows for. A coefficient that rests on under this share gets degrees of freedom of its own.
LEAST_CLUSTER_SHARE = 0.25
# Summing in another order moves a predictor by less than this share of its terms.
SAME_PREDICTOR = 1e-9


class CoefficientResults(RobustResults):
    """Adds statsmodels' standard errors, intervals and tests to `RobustResults`.

    A parameter with no valid standard error has NaN for it, and the summary says why.
    """

    t_test, f_test = hypotheses.t_test, hypotheses.f_test
    wald_test, wald_test_terms = hypotheses.wald_test, hypotheses.wald_test_terms
    plot_coefficients = plots.plot_coefficients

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
        return SimpleNamespace(endog_names=self._response_name, exog_names=list(self._names))

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return confidence intervals of level 1 - `alpha`, one row per coefficient."""
        return self._labelled(self._estimates.conf_int(alpha), self._names)

    def cov_params(self) -> Any:
        """Return the covariance matrix of the coefficients."""
        return self._labelled(self._joint().covariance, self._names, self._names)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return one row per coefficient, for further work or export.

        The columns are term, estimate, std_error, statistic, p_value, conf_low and conf_high.
        """
        return self._estimates.tidy(alpha).reset_index()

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
        table = estimates_table(replace(self._estimates, names=names), alpha, "coef", self._marks)
        summary = self._summarise([self._adapted(table), *self._tables()], title, max_outliers)
        if yname:
            summary.facts["Dep. Variable"] = yname
        return summary

    @cached_property
    def _regression(self) -> Any:
        """The problem that holds the design and the response."""
        return self.problem

    @cached_property
    def _data(self) -> Any:
        """The `RegressionData` that the model was read from; None if it has none."""
        return self._regression.data

    @cached_property
    def _response_name(self) -> str:
        return self._data.response_name if self._data else "y"

    @cached_property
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
        return fit.cov_type if isinstance(fit, InferredFit) and len(fit.root) else None

    @cached_property
    def _terms(self) -> dict[str, list[int]]:
        """The positions of the parameters of each term."""
        terms = self._data.terms if self._data else {}
        return terms or {name: [j] for j, name in enumerate(self._names)}

    def _by_param(self, values: Array) -> Any:
        """Give a flat vector the shape and labels of `params`."""
        return self._labelled(values, self._names)

    def _adapted(self, coefficients: Table) -> Table:
        """Add to the summary's table of coefficients, or cut it down if it may have thousands."""
        return coefficients

    def _tables(self) -> list[Table]:
        """Return the tables that follow the coefficients'."""
        return []

    @cached_property
    def _marks(self) -> dict[int, str]:
        """In a word or two, why the parameters at these positions have no standard error."""
        return dict.fromkeys(np.flatnonzero(self.fit_.inestimable).tolist(), "not estimable")

    def _inestimable(self) -> Array:
        """Return the directions, one per column, in which the covariance is not valid."""
        # A fixed coefficient is known exactly, so it does not spoil a prediction's interval.
        unknown = [j for j, mark in self._marks.items() if mark != "fixed"]
        return np.eye(len(self._names))[:, unknown]

    def _influence(self, jackknife: bool) -> RowInfluence:
        return row_influence(self.problem.calibratable(), self.fit_, jackknife)

    def _make_estimates(self) -> Estimates:
        names, values = self._names, np.ravel(self.fit_.params)
        if self.cov_type == "none":
            return Estimates.of(names, values, np.full((len(names), 1), np.nan), self._df)
        root, df = self._covariance(self._df)
        invalid = np.isnan(root.sum(axis=1))
        inestimable = np.hstack([self._inestimable(), np.eye(len(names))[:, invalid]])
        is_exact = isinstance(self.fit_, InferredFit) and self.fit_.is_exact
        root = np.where(invalid[:, None] | is_exact, 0, root)
        invalid[list(self._marks)] = True
        return Estimates(names, values, root, df, invalid, inestimable)

    def _covariance(self, df: float) -> tuple[Array, PerRow]:
        """Return a root of the covariance under ``cov_type``, and the degrees of freedom."""
        fit, settings, request = self.fit_, self.settings, self.settings.covariance
        if self.cov_type == self._own_cov_type and request.strata is None:
            return fit.root, df
        # The ordinary fit's clustered errors are those of statsmodels.
        is_sampled = bool(request.groups) or request.strata is not None
        jackknife = bool(is_sampled and self._own_cov_type) and not settings.is_classical
        if request.kind == "bootstrap":
            refit, size = replace(settings, progress=False).estimate, len(self._names)
            with settings.bar(range(request.reps), desc="Bootstrap") as reps:
                root = bootstrap(self.problem, refit, size, request.groups, reps, settings.seed)
            return root, self._cluster_df(self._influence(True), df) if jackknife else df
        if self._own_cov_type is None:
            raise ValueError(
                f'cov_type={request.kind!r} is not valid for this fit; use cov_type="bootstrap"'
            )
        with row_threads():
            rows = self._influence(jackknife)
            root = rows.basis @ covariance_root(summed(request, rows, self.problem.counts))
            root = added(root, fit.between_models) if isinstance(fit, InferredFit) else root
            return root, self._cluster_df(rows, df)

    def _cluster_df(self, rows: RowInfluence, df: float) -> PerRow:
        """Lower the degrees of freedom of the coefficients that rest on a few of the clusters."""
        if rows.jacobian is None or not self.use_t:
            return df
        groups, counts = self.settings.covariance.groups, self.problem.counts
        return self._lowered_df([effective_clusters(rows, codes, counts) for codes in groups], df)

    def _lowered_df(self, worths: list[Array], df: float) -> PerRow:
        """Do so given, for each way of clustering, how many clusters each coefficient is worth."""
        lowered = np.full(len(self._names), float(df))
        for worth, clusters in zip(worths, self.settings.covariance.nclusters, strict=True):
            few = worth < LEAST_CLUSTER_SHARE * clusters
            # One cluster alone supports no test, and a tenth of a degree of freedom rejects none.
            lowered[few] = np.minimum(lowered, np.where(worth < 1.5, 0.1, worth))[few]
        return lowered if (lowered < df).any() else df

    @cached_property
    def _df_t(self) -> float:
        """The usual degrees of freedom of Student's t."""
        return self.settings.covariance.df(self.df_resid, self.nobs, self.settings.is_classical)

    @property
    def _df(self) -> float:
        """Those of tests and intervals, which are infinite for the normal."""
        return self._df_t if self.use_t else np.inf

    def _joint(self) -> Estimates:
        """Return the estimates with their covariances, and not only their variances."""
        return self._estimates

    def _for_tests(self, use_t: bool | None = None) -> Estimates:
        if self.cov_type == "none":
            raise ValueError(f"this fit has no standard errors: {self._why_no_errors}")
        if use_t in (None, self.use_t):
            return self._joint()
        return replace(self._joint(), df=self._df_t if use_t else np.inf)

    @cached_property
    def _why_no_errors(self) -> str:
        if self.settings.rule.constraints is not None:
            return CONSTRAINED_WEIGHTS
        return (
            "those of the last weighted fit are far too small. For valid ones, fit with "
            'cov_type="bootstrap"'
        )

    def _errors_sentence(self) -> str:
        if self.problem.sampling is not None:
            return (
                "The equations are weighted by the sampling weights, which leave the information "
                f"of about {self.nobs / np.mean(self.problem.sampling**2):,.0f} rows. "
            ) + self.settings.covariance.describe()
        if self.settings.covariance.strata is not None:
            return self.settings.covariance.describe()
        if self.cov_type == "sandwich" and self.settings.is_classical:
            return "Standard errors come from a sandwich estimator."
        return ERRORS.get(self.cov_type, self.settings.covariance.describe())

    def _influential_rows(self) -> list[str]:
        """Name the kept rows that alone move a coefficient by about a standard error or more."""
        fit = self.fit_
        if not (fit.calibration and self._own_cov_type) or fit.is_exact:
            return []
        rows = self._influence(False)
        return notes.influential(rows, self._estimates, fit.kept, self.problem.labels.rows)

    @cached_property
    @row_threads()
    def _checks(self) -> list[str]:
        """Notes on what the down-weighted rows change, and then the `_row_notes`."""
        if not self._is_unchanged():
            return ["The covariates have changed since the fit, so it was not checked further."]
        found = notes.disagreement(self.problem, self.fit_, self._estimates, self._terms)
        # The search spends its budget wherever the loss is largest, even on clean rows.
        return found + self._row_notes() if self.fit_.calibrated else found

    def _row_notes(self) -> list[str]:
        """Say where the down-weighted rows lie, and what the fit has learned of the others."""
        return self._influential_rows()

    def _path_table(self, alpha: float) -> pd.DataFrame:
        return self._estimates.tidy(alpha)

    def _model_facts(self) -> dict[str, str]:
        """Return the facts that open the summary's header."""
        return {}

    def _facts(self) -> dict[str, str]:
        facts = self._model_facts() | {"Covariance Type": self.cov_type}
        if self.fit_.calibrated:
            facts["Df Residuals"] = f"{self.df_resid:.1f}".removesuffix(".0")
        return facts | super()._facts()

    def _notes(self) -> list[str]:
        found, bse, df = super()._notes(), self._estimates.bse, self._df
        if self.cov_type == "none":
            found.append(f"No standard errors are shown: {self._why_no_errors}.")
        if self.cov_type not in ERRORS or self.settings.covariance.strata is not None:
            tests = f" Tests and intervals use {df:.0f} degrees of freedom."
            found.append(self._errors_sentence() + tests * (df not in (self.df_resid, np.inf)))
        if few := np.flatnonzero(self._estimates.df < df).tolist():
            terms = [name for name, at in self._terms.items() if set(at) & set(few)]
            found.append(
                f"A small share of the clusters holds the information on {abridged(terms)}, so "
                "those tests and intervals use fewer degrees of freedom."
            )
        if self.cov_type == "bootstrap" and np.isnan(bse).sum() > len(self._marks):
            found.append("A coefficient that most resamples cannot determine has no error.")
        return found


def is_same(predictor: Array, fitted: Array) -> bool:
    """Tell whether a predictor that is computed again is the `fitted` one."""
    slack = SAME_PREDICTOR * np.median(np.abs(fitted[:1000]))
    return np.allclose(predictor, fitted, SAME_PREDICTOR, slack, equal_nan=True)


def suspect_columns(problem: Any, fit: Fit) -> pd.Series:
    """Name, by each down-weighted row's position, the column in which it stands apart, or ""."""
    found, rows = fit.calibration, np.flatnonzero(~fit.kept)
    columns = np.full(len(rows), -1)
    if found and found.suspects:
        columns = blamed_columns(found.suspects, found.wrong, problem.covariates[rows])
    return pd.Series(np.array([*problem.covariate_names, ""], dtype=object)[columns], rows, object)
