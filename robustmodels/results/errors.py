"""Where a result gets the covariance of its parameters."""

from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.inference.bootstrap import bootstrap, resample, spread
from robustmodels.inference.covariance import Feedback, from_influence
from robustmodels.inference.estimates import Estimates, blanked
from robustmodels.problems.problem import BaseProblem
from robustmodels.results.base import RobustResults


class StandardErrors(RobustResults):
    """Works out the covariance that ``cov_type`` asks for, as soon as the fit ends.

    Notes
    -----
    The parameters are one flat vector. A subclass gives `_names`, and overrides what it needs of
    `_own_covariance`, `_influence`, `_marks` and `_resampled`. The outcome is `_estimates`.
    """

    @property
    def df_resid(self) -> float:
        """The sum of the weights, less the number of coefficients."""
        return getattr(self.fit_, "df_resid", self.nobs - self.problem.dimension)

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, and not the normal distribution."""
        return self._prefers_t if self.settings.use_t is None else bool(self.settings.use_t)

    @property
    def _prefers_t(self) -> bool:
        return True

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the standard errors."""
        return self.settings.covariance.kind or getattr(self.fit_, "cov_type", "none")

    @property
    def _names(self) -> list[str]:
        """The name of each parameter."""
        return list(self.problem.labels.columns)

    def _marks(self) -> dict[int, str]:
        """Say, in a word or two, why the parameters at these positions have no standard error."""
        return dict.fromkeys(np.flatnonzero(_inestimable(self.fit_)).tolist(), "not estimable")

    def _blind(self) -> Array:
        """Return the directions, one per column, in which the covariance is not valid."""
        return np.eye(len(self._names))[:, list(self._marks())]

    def _own_covariance(self) -> Array | None:
        """Return the default covariance; None if the fit has no valid one."""
        covariance = getattr(self.fit_, "covariance", None)
        return covariance if covariance is not None and covariance.size else None

    def _influence(self) -> tuple[Array, Array]:
        """Return one copy of each row's influence on each parameter, and its own leverage."""
        raise ValueError(f'{self._name} has no cov_type={self.cov_type!r}; use "bootstrap"')

    def _feedback(self) -> Feedback | None:
        """Return what lets clustered errors allow for the clusters' leverage."""
        return None

    def _between_models(self) -> Array | float:
        """Return the covariance that averaging over models adds, which `_influence` leaves out."""
        return 0.0

    def _resampled(self, times: Array) -> BaseProblem:
        """Return the problem in which each row occurs this many times."""
        if not self.problem.divisible:
            raise ValueError(f"{self._name} cannot be resampled, so it has no bootstrap")
        return resample(self.problem, times)

    @classmethod
    def _check_cov_type(cls, name: str, kind: str) -> None:
        pass

    def _prepare(self) -> None:
        size = len(self._names)
        covariance = self._requested_covariance()
        covariance = np.full((size, size), np.nan) if covariance is None else covariance
        if getattr(self.fit_, "is_exact", False):
            covariance = np.where(np.isnan(covariance), np.nan, 0)
        blind = np.hstack([self._blind(), np.eye(size)[:, np.isnan(covariance.diagonal())]])
        self._df = self._reference_df()
        self._estimates = Estimates(
            self._names,
            np.ravel(self.fit_.params),
            blanked(covariance, np.asarray(blind.any(axis=1))),
            self._df if self.use_t else np.inf,
            covariance,
            blind,
        )

    def _reference_df(self) -> float:
        """Count the independent pieces of information in the standard errors."""
        request = self.settings.covariance
        df = min(request.nclusters) - 1 if request.groups else self.df_resid
        if request.kind == "bootstrap":  # A finite number of resamples adds its own noise.
            return 1 / (1 / df + 1 / (request.reps - 1))
        if request.kind == "HAC" and not self._is_classical:
            return float(np.clip(self.nobs / request.window.sum(), 1, df))
        return df

    def _requested_covariance(self) -> Array | None:
        request, own = self.settings.covariance, self._own_covariance()
        if request.kind == "bootstrap":
            return self._bootstrap_covariance()
        if request.kind is None:
            return own
        if own is None:
            raise ValueError(
                f'cov_type={request.kind!r} is not valid for this fit; use cov_type="bootstrap"'
            )
        if request.kind == getattr(self.fit_, "cov_type", None):
            return own
        influence, leverage = self._influence()
        df = self.nobs - self.problem.dimension
        feedback = self._feedback() if request.groups else None
        within = from_influence(request, influence, self.problem.counts, leverage, df, feedback)
        return within + self._between_models()

    def _bootstrap_covariance(self) -> Array:
        request, quiet = self.settings.covariance, replace(self.settings, progress=False)

        def refit(times: Array) -> Array:
            problem = self._resampled(times)
            try:
                fit = quiet.estimate(problem)
            except ValueError:  # A resample of small clusters can have too few rows.
                return np.full(len(self._names), np.nan)
            params = np.array(fit.params, dtype=float).ravel()
            params[np.flatnonzero(_inestimable(fit))] = np.nan
            return params

        clusters = request.groups[0] if request.groups else None
        with self.settings.bar(range(request.reps), desc="Bootstrap") as rounds:
            covariance = spread(bootstrap(self.problem, refit, clusters, rounds, quiet.seed))
        # Resampling G clusters gives (G - 1) / G of the variance.
        return covariance * np.prod([size / (size - 1) for size in request.nclusters])

    def _for_tests(self, use_t: bool | None) -> Estimates:
        self._require_errors()
        use_t = self.use_t if use_t is None else use_t
        return replace(self._estimates, df=self._df if use_t else np.inf)

    def _require_errors(self) -> None:
        if self._own_covariance() is None and self.cov_type != "bootstrap":
            raise ValueError(
                "this fit has no valid standard errors; summary() says why. "
                'Fit with cov_type="bootstrap" to get some.'
            )

    def _facts(self) -> dict[str, str]:
        facts = {"Covariance Type": self.cov_type}
        if self.fit_.calibrated:
            facts["Df Residuals"] = f"{self.df_resid:.1f}".removesuffix(".0")
        return facts | super()._facts()

    def _notes(self) -> list[str]:
        notes, request = super()._notes(), self.settings.covariance
        if request.kind not in (None, "sandwich", "nonrobust"):
            degrees = f" Tests and intervals use {self._df:.0f} degrees of freedom."
            notes.append(request.describe() + (degrees if self._df != self.df_resid else ""))
            if request.kind == "bootstrap" and np.isnan(self._estimates.bse).sum() > len(
                self._marks()
            ):
                notes.append("A coefficient that most resamples cannot determine has no error.")
        elif not self.fit_.calibrated and self._own_covariance() is None:
            notes.append(
                "No standard errors are shown, since those of the last weighted fit are far too "
                'small. For valid ones, fit with cov_type="bootstrap".'
            )
        return notes


def _inestimable(fit: Any) -> Array:
    lost = getattr(fit, "inestimable", None)
    return np.zeros(0, bool) if lost is None else lost
