"""The results of a regression."""

from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults

from robustmodels.arrays import Array, pick
from robustmodels.families import Family
from robustmodels.fitting.settings import Settings
from robustmodels.inference import column_space
from robustmodels.inference.influence import equations_at
from robustmodels.inference.new_rows import Dispersion, LabelWeights, ResidualWeights
from robustmodels.inference.predictors import Predictor, regression_predictor
from robustmodels.results import averages, hypotheses, influence, marginal_effects, predicting
from robustmodels.results.checks import notes
from robustmodels.results.checks.bunching import regression_bunches
from robustmodels.results.coefficients import CoefficientResults, is_same, suspect_columns
from robustmodels.results.plots import diagnostics
from robustmodels.results.plots import regression as plots
from robustmodels.results.text.paragraph import regression_subject
from robustmodels.results.text.summary import number

# The customary line for high leverage, in multiples of the average.
HIGH_LEVERAGE = 3
# Overdispersion under this, or within two standard errors of none, is not worth a note.
NOTABLE_DISPERSION = 1.05


class RegressionResults(CoefficientResults):
    """A robust regression, with statsmodels' names for what statsmodels has too."""

    _title = "Robust Regression Results"

    predict, get_prediction = predicting.predict, predicting.get_prediction
    weights_for = predicting.weights_for
    effects, means, pairwise = averages.effects, averages.means, averages.pairwise
    plot_means = averages.plot_means
    get_margeff = marginal_effects.get_margeff
    t_test_pairwise, get_influence = hypotheses.t_test_pairwise, influence.get_influence
    plot_fit, plot_residuals = diagnostics.plot_fit, plots.plot_residuals
    plot_qq, plot_leverage = plots.plot_qq, plots.plot_leverage
    _panels = plot_fit, plot_residuals, plot_qq, plot_leverage

    def __init__(self, problem: Any, fit: Any, settings: Settings) -> None:
        super().__init__(problem, fit, settings)
        # The design is too large to copy, and these are all that most results need of it.
        self._eta = fit.eta if fit.calibrated else self._regression.predictor(fit.params)
        self._suspects = suspect_columns(self._regression, fit)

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
        if self._is_least_squares:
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
        if not self._family.has_scale:
            return 1.0
        if not self.fit_.calibrated:
            return np.nan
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
        problem = self._regression
        return problem.dimension - column_space.spans_constant(problem.design.exog)

    @cached_property
    def rsquared(self) -> float:
        """The share of the weighted deviance that is explained; for a linear model, a robust R²."""
        family, weights = self._family, self.fit_.weights * self.fit_.sampling
        return column_space.deviance_explained(self._regression, family, self._mean, weights)

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, less what as many useless columns would explain."""
        return 1 - (1 - self.rsquared) * (self.df_resid + self.df_model) / self.df_resid

    @property
    def fvalue(self) -> float:
        """The Wald F statistic, under `cov_type`, that every slope is zero; NaN if untestable."""
        return float(self._overall_test.fvalue) if self._overall_test else np.nan

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return float(self._overall_test.pvalue) if self._overall_test else np.nan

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
        test = self._test_of(column_space.restrictions(self._regression, restricted._regression))
        return float(test.fvalue), float(test.pvalue), int(test.df_num)

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return exp(params) of a logit model, with intervals of level 1 - `alpha`."""
        return self._ratios("odds_ratio", "Logit", alpha)

    def rate_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return exp(params) of a log-link model, with intervals of level 1 - `alpha`."""
        return self._ratios("rate_ratio", "Log", alpha)

    @cached_property
    def _regression(self) -> Any:
        return self.problem.calibratable()

    @property
    def _family(self) -> Family:
        """The family, with any parameter of its own as estimated."""
        return self._regression.family_at(self.fit_.params)

    @cached_property
    def _names(self) -> list[str]:
        return super()._names + ["alpha"] * self._data.estimates_alpha

    @property
    def _is_least_squares(self) -> bool:
        """Whether statsmodels would scale the Pearson residuals, and test by Student's t."""
        return self._data.model_name in ("OLS", "WLS", "Nonlinear")

    @property
    def _prefers_t(self) -> bool:
        return super()._prefers_t or self._is_least_squares

    @property
    def _subject(self) -> str:  # type: ignore[override]
        return regression_subject(self._data, self._family)

    @property
    def _may_be_overdispersed(self) -> bool:
        """Whether the dispersion is estimated although the family fixes it."""
        fixed = not (self._family.has_scale or self._data.estimates_alpha)
        return fixed and not (self._family.is_binary or self.settings.is_classical)

    @cached_property
    def _mean(self) -> Array:
        return self._family.mean(self._eta)

    @cached_property
    def _leverage(self) -> Array:
        if self.fit_.calibrated:
            return self.fit_.leverage
        self._require_unchanged()
        return equations_at(self._regression, self.fit_).leverage

    @cached_property
    def _high_leverage(self) -> Array:
        if self.fit_.high_leverage is not None:
            return self.fit_.high_leverage
        return self._leverage > HIGH_LEVERAGE * self._regression.dimension / self.nobs

    @cached_property
    def _dispersion(self) -> Dispersion:
        found = Dispersion.of(self.fit_, self._regression)
        if len(found.variance.terms):  # Then its level is read off the covariates.
            self._require_unchanged()
        return found

    @cached_property
    def _weigher(self) -> LabelWeights | ResidualWeights:
        self._require_unchanged()
        kind = LabelWeights if self._family.is_binary else ResidualWeights
        with np.errstate(all="ignore"):
            return kind.of(self.fit_, self._regression)

    def _is_unchanged(self) -> bool:
        return is_same(self._regression.predictor(self.fit_.params), self._eta)

    def _ratios(self, name: str, link: str, alpha: float) -> pd.DataFrame:
        """Tabulate exp(params) under this `name`, which they have only under this `link`."""
        if self._family.link.name != link:
            raise ValueError(
                f"{name}s needs the {link} link, and this model has {self._family.link.name}; "
                "effects() suits any link"
            )
        return self._estimates.ratios(name, alpha).iloc[: self._regression.design.ncols]

    def _test_of(self, restrictions: Array) -> ContrastResults:
        return self.f_test(restrictions @ np.eye(restrictions.shape[1], len(self._names)))

    def _locate(
        self, exog: Any, offset: Any, exposure: Any, transform: bool = True
    ) -> tuple[Any, Array, pd.Index | None]:
        """Return the regression on the rows to predict, their predictors and their labels."""
        fitted = self._regression
        if exog is not None:
            rows, index = predicting.read_rows(self, exog, offset, exposure, transform)
            return rows, rows.predictor(self.fit_.params), index
        if offset is not None or exposure is not None:
            raise ValueError("offset and exposure describe new rows; pass exog with them")
        return fitted, self._eta, fitted.labels.rows if fitted.labels.pandas else None

    def _predictor(self) -> Predictor:
        return regression_predictor(self._regression, self._family)

    @cached_property
    def _aliased(self) -> Array:
        """Mark the coefficients that are zero since earlier columns reproduce theirs."""
        design = self._regression.design
        return design.aliased if self._regression.is_free else np.zeros(design.ncols, bool)

    @cached_property
    def _overall_test(self) -> ContrastResults | None:
        self._require_unchanged()
        design = self._regression.design
        with suppress(ValueError):  # There may be no slope, or one without a standard error.
            if self.cov_type != "none":
                constant = np.ones((design.nobs, int(column_space.spans_constant(design.exog))))
                return self._test_of(column_space.restrictions_to(design, constant))
        return None

    def _inestimable(self) -> Array:
        if not (self._marks and self.fit_.calibrated and self._regression.is_free):
            return super()._inestimable()
        with np.errstate(all="ignore"):
            return column_space.inestimable_directions(self.fit_, self._regression)

    def _describe(self, rows: Array) -> dict[str, Any]:
        observed, fitted = self._regression.endog[rows], self._mean[rows]
        classes, is_binary = self._data.classes, self._family.is_binary
        kinds = ["flipped label" if is_binary else "vertical outlier", "bad leverage"]
        kinds = kinds if self.fit_.calibrated else ["large residual", "high leverage"]
        return {
            "observed": np.array(classes)[observed.astype(int)] if classes else observed,
            "fitted": fitted,
            "residual": observed - fitted,
            "weight": self.fit_.weights[rows],
            "leverage": self._leverage[rows],
            "kind": np.array(kinds, dtype=object)[self._high_leverage[rows].astype(int)],
            "column": self._suspects[rows].to_numpy(),
        }

    def _severity(self, rows: Array) -> Array:
        problem = self._regression
        with np.errstate(all="ignore"):
            return self._family.loss(problem.endog[rows], self._eta[rows], pick(problem.size, rows))

    def _model_facts(self) -> dict[str, str]:
        data, family = self._data, self._family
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
        return facts

    def _notes(self) -> list[str]:
        return super()._notes() + self._checks

    def _row_notes(self) -> list[str]:
        problem, fit, family, found = self._regression, self.fit_, self._family, []
        if problem.has_covariance:
            found += regression_bunches(problem, fit.kept, ~self._high_leverage, self._mean)
        if fit.is_exact:
            found.append(
                "Exact fit: the kept rows have no residual, so the scale is 0 and no test applies."
            )
        elif self.dispersion > max(NOTABLE_DISPERSION, 1 + 2 * np.sqrt(2 / fit.df_resid)):
            found.append(
                f"The response is overdispersed: its variance is about {self.dispersion:.3g} times "
                f"what the {family.name} family implies. The weights and the intervals allow for "
                "this."
            )
        found += notes.variance(
            problem, fit, problem.labels.columns if problem.checks_covariates else []
        )
        if not family.is_binary:
            found += notes.rejected_mass(problem, fit, problem.endog - self._mean)
        return found + self._influential_rows()
