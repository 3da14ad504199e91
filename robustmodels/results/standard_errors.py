"""Results whose parameters have a covariance."""

from dataclasses import replace

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.core.problem import BaseProblem
from robustmodels.fitting.settings import CONSTRAINED_WEIGHTS
from robustmodels.inference.bootstrap import bootstrap, resample, spread
from robustmodels.inference.estimates import Estimates, blanked
from robustmodels.inference.influence import Feedback, from_influence
from robustmodels.results.base import RobustResults


class StandardErrorResults(RobustResults):
    """Works out the covariance that ``cov_type`` asks for, as soon as the fit ends.

    The outcome is `_estimates`, in which the parameters are one flat vector.
    """

    @property
    def df_resid(self) -> float:
        """The sum of the weights (for two classes, the rows), less the number of coefficients."""
        return getattr(self.fit_, "df_resid", self.nobs - self.problem.dimension)

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, and not the normal distribution."""
        return self._prefers_t if self.settings.use_t is None else bool(self.settings.use_t)

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the standard errors."""
        return self.settings.covariance.kind or getattr(self.fit_, "cov_type", "none")

    @property
    def _prefers_t(self) -> bool:
        return True

    @property
    def _names(self) -> list[str]:
        """The name of each parameter."""
        return list(self.problem.labels.columns)

    def _marks(self) -> dict[int, str]:
        """Say, in a word or two, why the parameters at these positions have no standard error."""
        return dict.fromkeys(np.flatnonzero(self.fit_.inestimable).tolist(), "not estimable")

    def _blind(self) -> Array:
        """Return the directions, one per column, in which the covariance is not valid."""
        return np.eye(len(self._names))[:, list(self._marks())]

    @property
    def _has_own_covariance(self) -> bool:
        """Whether the fit has valid standard errors short of a bootstrap."""
        return self.fit_.calibrated and self.fit_.covariance.size > 0

    def _influence(self) -> tuple[Array, Array]:
        """Return one copy of each row's influence on each parameter, and its own leverage."""
        raise NotImplementedError

    def _feedback(self) -> Feedback | None:
        """Return what lets clustered errors allow for the clusters' leverage."""
        return None

    def _resampled(self, times: Array) -> BaseProblem:
        """Return the problem in which each row occurs this many times."""
        return resample(self.problem, times)

    @classmethod
    def _check_cov_type(cls, problem: BaseProblem, kind: str) -> None:
        """Accept every kind."""

    def _prepare(self) -> None:
        super()._prepare()
        self._estimates = self._make_estimates()

    def _make_estimates(self) -> Estimates:
        known = self._requested_covariance()
        if getattr(self.fit_, "is_exact", False):
            known = np.where(np.isnan(known), np.nan, 0)
        blind = np.hstack([self._blind(), np.eye(len(known))[:, np.isnan(known.diagonal())]])
        shown = blanked(known, np.asarray(blind.any(axis=1)))
        return Estimates(self._names, np.ravel(self.fit_.params), shown, self._df(), known, blind)

    def _df(self, use_t: bool | None = None) -> float:
        """Return the degrees of freedom of tests, which are infinite for the normal."""
        return self._t_df if (self.use_t if use_t is None else use_t) else np.inf

    @property
    def _t_df(self) -> float:
        """The number of independent pieces of information in the standard errors."""
        request = self.settings.covariance
        df = min(request.nclusters) - 1 if request.groups else self.df_resid
        if request.kind == "bootstrap":  # A finite number of resamples adds its own noise.
            return 1 / (1 / df + 1 / (request.reps - 1))
        if request.kind == "HAC" and not self.settings.is_classical:
            return float(np.clip(self.nobs / request.window.sum(), 1, df))
        return df

    def _requested_covariance(self) -> Array:
        request = self.settings.covariance
        if request.kind == "bootstrap":
            return self._bootstrap_covariance()
        if not self._has_own_covariance:
            if request.kind is None:
                return np.full((len(self._names),) * 2, np.nan)
            raise ValueError(
                f'cov_type={request.kind!r} is not valid for this fit; use cov_type="bootstrap"'
            )
        if request.kind in (None, getattr(self.fit_, "cov_type", None)):
            return self.fit_.covariance
        influence, leverage = self._influence()
        df = self.nobs - self.problem.dimension
        feedback = self._feedback() if request.groups else None
        within = from_influence(request, influence, self.problem.counts, leverage, df, feedback)
        return within + getattr(self.fit_, "between_models", 0.0)

    def _bootstrap_covariance(self) -> Array:
        request, quiet = self.settings.covariance, replace(self.settings, progress=False)

        def refit(times: Array) -> Array:
            problem = self._resampled(times)
            try:
                fit = quiet.estimate(problem)
            except ValueError:  # A resample of small clusters can have too few rows.
                return np.full(len(self._names), np.nan)
            params = np.array(fit.params, dtype=float).ravel()
            params[np.flatnonzero(fit.inestimable)] = np.nan
            return params

        clusters = request.groups[0] if request.groups else None
        with self.settings.bar(range(request.reps), desc="Bootstrap") as rounds:
            covariance = spread(bootstrap(self.problem, refit, clusters, rounds, quiet.seed))
        # Resampling G clusters gives (G - 1) / G of the variance.
        return covariance * np.prod([size / (size - 1) for size in request.nclusters])

    def _for_tests(self, use_t: bool | None) -> Estimates:
        self._require_errors()
        return replace(self._estimates, df=self._df(use_t))

    def _require_errors(self) -> None:
        if reason := self._why_no_errors():
            raise ValueError(f"this fit has no standard errors: {reason}")

    def _why_no_errors(self) -> str | None:
        """Say why no parameter has a standard error; None if some do."""
        if self._has_own_covariance or self.cov_type == "bootstrap":
            return None
        if self.settings.rule.constraints is not None:
            return CONSTRAINED_WEIGHTS
        return (
            "those of the last weighted fit are far too small. For valid ones, fit with "
            'cov_type="bootstrap"'
        )

    def _path_table(self, alpha: float) -> pd.DataFrame:
        return self._estimates.tidy(alpha)

    def _facts(self) -> dict[str, str]:
        facts = {"Covariance Type": self.cov_type}
        if self.fit_.calibrated:
            facts["Df Residuals"] = f"{self.df_resid:.1f}".removesuffix(".0")
        return facts | super()._facts()

    def _notes(self) -> list[str]:
        notes, request = super()._notes(), self.settings.covariance
        if reason := self._why_no_errors():
            notes.append(f"No standard errors are shown: {reason}.")
        elif request.kind not in (None, "sandwich", "nonrobust"):
            note, df = request.describe(), self._estimates.df
            if df not in (self.df_resid, np.inf):
                note += f" Tests and intervals use {df:.0f} degrees of freedom."
            notes.append(note)
            unexplained = np.isnan(self._estimates.bse).sum() - len(self._marks())
            if request.kind == "bootstrap" and unexplained > 0:
                notes.append("A coefficient that most resamples cannot determine has no error.")
        return notes
