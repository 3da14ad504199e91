"""The results of a regression."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, pick
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.inference.influence import Feedback
from robustmodels.inference.information import blind_directions, feedback, leverage
from robustmodels.inference.nesting import deviance_explained, restrictions, spans_constant
from robustmodels.results.checks.bunching import bunching_notes
from robustmodels.results.checks.calibration_notes import influence_notes, noise_notes, side_notes
from robustmodels.results.checks.disagreement import disagreement_notes
from robustmodels.results.marginal_effects import MarginalEffects, RowEffects, marginal_effects
from robustmodels.results.plots import diagnostics
from robustmodels.results.plots.drawing import draw
from robustmodels.results.predicting import PredictingResults
from robustmodels.results.text.paragraph import regression_subject
from robustmodels.results.text.summary import number

# The customary line for high leverage, in multiples of the average.
HIGH_LEVERAGE = 3


class RegressionResults(PredictingResults):
    """A robust regression, with statsmodels' names for what statsmodels has too."""

    _title = "Robust Regression Results"
    _panels = ("plot_fit", "plot_residuals", "plot_qq", "plot_leverage")
    _unprinted = ("leverage",)

    @cached_property
    def fittedvalues(self) -> Any:
        """Each row's fitted mean, on the scale of the response."""
        return self.predict()

    @cached_property
    def resid(self) -> Any:
        """The response less its fitted mean."""
        return self._by_row(self._regression.endog - self._mean)

    @property
    def resid_response(self) -> Any:
        """Another name for `resid`."""
        return self.resid

    @cached_property
    def resid_pearson(self) -> Any:
        """`resid` over the root of the variance function; for OLS and WLS, of `scale` too."""
        problem = self._regression
        variance = self._family.variance(self._mean, problem.size)
        if problem.data.model_name in ("OLS", "WLS", "Nonlinear"):
            variance = variance * self.scale
        with np.errstate(all="ignore"):
            return self._by_row((problem.endog - self._mean) / np.sqrt(variance))

    @cached_property
    def resid_deviance(self) -> Any:
        """The signed root of each row's deviance, not divided by `scale`."""
        problem = self._regression
        with np.errstate(all="ignore"):
            deviance = self._family.deviance(problem.endog, self._mean, problem.size)
        return self._by_row(np.copysign(np.sqrt(deviance.clip(0)), problem.endog - self._mean))

    @property
    def model(self) -> Any:
        """The rows in use as ``endog`` and ``exog``, their names, ``family`` and ``formula``."""
        problem = self._regression
        endog, exog = problem.endog.view(), problem.design_at(self.fit_.params).exog.view()
        endog.flags.writeable = exog.flags.writeable = False
        declared = {"family": problem.data.family, "formula": problem.data.formula}
        return SimpleNamespace(**vars(super().model), endog=endog, exog=exog, **declared)

    @property
    def scale(self) -> float:
        """The clean rows' scale as statsmodels defines it: for a linear model, their variance.

        It is 1 for counts and binomials, 0 for an exact fit, and NaN if the fit is not calibrated.
        """
        if not self.fit_.calibrated:
            return np.nan if self._family.has_scale else 1.0
        if not self._family.has_scale:
            return 1.0
        return 0.0 if self.fit_.is_exact else self.fit_.dispersion

    @cached_property
    def dispersion(self) -> float:
        """The clean rows' variance over what a count or binomial family implies; else 1."""
        if not self.fit_.calibrated:
            return np.nan
        return max(self.fit_.dispersion, 1.0) if self._may_be_overdispersed else 1.0

    @property
    def df_model(self) -> int:
        """The number of estimable coefficients, not counting a constant."""
        return self._regression.dimension - spans_constant(self._regression.design.exog)

    @cached_property
    def rsquared(self) -> float:
        """The share of the weighted deviance that is explained; for a linear model, a robust R²."""
        family, weights = self._family, self.fit_.weights
        return deviance_explained(self._regression, family, self._mean, weights)

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, less what as many useless columns would explain."""
        return 1 - (1 - self.rsquared) * (self.df_resid + self.df_model) / self.df_resid

    def compare_f_test(self, restricted: "RegressionResults") -> tuple[float, float, int]:
        """Test this model against a smaller one that is nested in it.

        Two robust fits may keep different rows, so their deviances do not compare. This is the
        Wald test, in this fit, of the restrictions that would make it the smaller model.

        Parameters
        ----------
        restricted : RegressionResults
            A fit to the same rows, whose columns are combinations of this fit's.

        Returns
        -------
        f_value, p_value : float
        df_diff : int
        """
        if not isinstance(restricted, RegressionResults):
            raise TypeError(f"restricted must be a robust fit; got {type(restricted).__name__}")
        self._require_unchanged()
        restricted._require_unchanged()
        matrix = restrictions(self._regression, restricted._regression)
        test = self.f_test(matrix @ np.eye(matrix.shape[1], len(self._names)))
        return float(test.fvalue), float(test.pvalue), int(test.df_num)

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return exp(params) of a logit model, with intervals of level 1 - `alpha`."""
        return self._ratios("odds_ratio", "Logit", alpha)

    def rate_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return exp(params) of a log-link model, with intervals of level 1 - `alpha`."""
        return self._ratios("rate_ratio", "Log", alpha)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: dict[Any, float] | None = None,
        dummy: bool = False,
        count: bool = False,
    ) -> MarginalEffects | RowEffects:
        """Return each column's effect on the mean, leaving out the rows of bad leverage.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero", "all"}
            Whether to average the rows' effects, or take the effect at one point. "all" gives
            only ``margeff``, with the effects at every row.
        method : {"dydx", "eyex", "dyex", "eydx"}
            An "e" takes the logarithm of the mean (y) or of the column (x).
        atexog : dict, optional
            Values at which to hold some columns, given by name or position.
        dummy : bool
            Whether a 0/1 column goes from 0 to 1; for a factor, from its reference level.
        count : bool
            Whether a column of whole numbers rises by one.

        Returns
        -------
        MarginalEffects
            With ``margeff``, ``margeff_se``, ``conf_int()``, ``summary_frame()`` and ``summary()``.
        """
        self._require_unchanged()
        estimates, sound = self._without_aliases(), self.fit_.kept | ~self._far
        return marginal_effects(
            self._regression, self._family, estimates, sound, at, method, atexog, dummy, count
        )

    def plot_fit(self, ax: Any = None) -> Any:
        """Plot observed against fitted means in bins, on `ax` if given; return the figure."""
        return draw(diagnostics.binned_means, self, ax)

    def plot_residuals(self, ax: Any = None) -> Any:
        """Plot standardised residuals against fitted means, on `ax` if given; return the figure."""
        return draw(diagnostics.residuals, self, ax)

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        return draw(diagnostics.quantiles, self, ax)

    def plot_leverage(self, ax: Any = None) -> Any:
        """Plot the residuals against robust distance, on `ax` if given; return the figure."""
        return draw(diagnostics.leverage, self, ax)

    @property
    def _prefers_t(self) -> bool:
        """Whether tests use Student's t. Only an ordinary GLM does not, as in statsmodels."""
        return self.cov_type != "nonrobust" or self._regression.data.model_name in ("OLS", "WLS")

    @property
    def _subject(self) -> str:  # type: ignore[override]
        return regression_subject(self._regression.data, self._family)

    @property
    def _may_be_overdispersed(self) -> bool:
        """Whether the dispersion is estimated although the family fixes it."""
        fixed = not (self._family.has_scale or self._regression.data.estimates_alpha)
        return fixed and not (self._family.is_binary or self.settings.is_classical)

    @property
    def _response_name(self) -> str:
        return self._regression.data.response_name

    @cached_property
    def _mean(self) -> Array:
        return self._family.mean(self._eta)

    @cached_property
    def _leverage(self) -> Array:
        if self.fit_.calibrated:
            return self.fit_.leverage
        self._require_unchanged()
        return leverage(self.fit_, self._regression, self._family)

    @cached_property
    def _far(self) -> Array:
        if self.fit_.far is not None:
            return self.fit_.far
        return self._leverage > HIGH_LEVERAGE * self._regression.dimension / self.nobs

    def _prepare(self) -> None:
        super()._prepare()
        self._blame(self._regression.covariates)

    @cached_property
    def _scales(self) -> Any:
        """Each row's scale of noise, relative to the median."""
        found = self.fit_.calibration
        return (
            found.scales(self._regression, self._eta) if isinstance(found, ResidualModel) else 1.0
        )

    def _design_of_scores(self) -> Array:
        """Return the matrix whose rows, times the influence's scores, are the rows' equations."""
        return self._regression.design_at(self.fit_.params).exog

    def _terms(self) -> dict[str, list[int]]:
        return self._regression.data.terms or super()._terms()

    def _influence(self) -> tuple[Array, Array]:
        fit = self.fit_
        return fit.influence.rows(self._design_of_scores()), fit.weights * fit.leverage

    def _feedback(self) -> Feedback | None:
        return None if self.settings.is_classical else feedback(self.fit_, self._regression)

    def _blind(self) -> Array:
        single = super()._blind()
        if not (single.size and self.fit_.calibrated and self._regression.is_free):
            return single
        with np.errstate(all="ignore"):
            joint = blind_directions(self.fit_, self._regression)
        # Keep the joint directions to the marked coefficients, and add any that they miss.
        joint = np.pad(joint, [(0, len(single) - len(joint)), (0, 0)]) * single.sum(axis=1)[:, None]
        return np.hstack([joint, single[:, ~(joint.T @ single).any(axis=0)]])

    def _describe(self, rows: Array) -> dict[str, Any]:
        observed, fitted = self._regression.endog[rows], self._mean[rows]
        classes, is_binary = self._regression.data.classes, self._family.is_binary
        kinds = ["flipped label" if is_binary else "vertical outlier", "bad leverage"]
        kinds = kinds if self.fit_.calibrated else ["large residual", "high leverage"]
        return {
            "observed": np.array(classes)[observed.astype(int)] if classes else observed,
            "fitted": fitted,
            "residual": observed - fitted,
            "weight": self.fit_.weights[rows],
            "leverage": self._leverage[rows],
            "kind": np.array(kinds, dtype=object)[self._far[rows].astype(int)],
            "column": self._blamed(rows),
        }

    def _severity(self, rows: Array) -> Array:
        problem = self._regression
        with np.errstate(all="ignore"):
            return self._family.loss(problem.endog[rows], self._eta[rows], pick(problem.size, rows))

    def _facts(self) -> dict[str, str]:
        data, family = self._regression.data, self._family
        facts = {"Dep. Variable": data.response_name}
        if data.classes:
            facts["Event"] = str(data.classes[-1])
        facts["Model"] = data.model_name
        if data.model_name == "GLM":
            facts |= {"Family": family.name, "Link": family.link.name}
        if self.fit_.calibrated:
            if family.has_scale:
                facts["Scale"] = number(self.scale)
            elif self._may_be_overdispersed:
                facts["Dispersion"] = number(self.dispersion, ".2f")
            name = "R-squared (weighted)" if family.is_linear else "Deviance explained"
            facts[name] = number(self.rsquared, ".3f")
        return facts | super()._facts()

    def _notes(self) -> list[str]:
        return super()._notes() + self._checks

    @cached_property
    def _checks(self) -> list[str]:
        """What the down-weighted rows change and where they lie, and what the fit has learned."""
        try:
            self._require_unchanged()
        except ValueError:
            return ["The covariates have changed since the fit, so it was not checked further."]
        fit, notes = self.fit_, []
        with np.errstate(all="ignore"):
            if fit.weights.min() < 1 and self._regression.has_covariance:
                notes += disagreement_notes(self)
                # An uncalibrated fit spends its budget wherever the loss is largest, even if clean.
                notes += bunching_notes(self) if fit.calibrated else []
            notes += noise_notes(self) if fit.calibrated else []
            return notes + side_notes(self) + influence_notes(self) if fit.calibration else notes

    def _ratios(self, name: str, link: str, alpha: float) -> pd.DataFrame:
        if self._family.link.name != link:
            raise ValueError(
                f"{name}s needs the {link} link, and this model has {self._family.link.name}; "
                "get_margeff() suits any link"
            )
        table = self._estimates.tidy(alpha).iloc[: self._regression.design.ncols]
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "conf_low", "conf_high"]])
        return ratios.rename(columns={"estimate": name}).assign(p_value=table["p_value"].to_numpy())
