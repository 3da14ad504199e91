"""The results of a regression."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.contrast import ContrastResults, MultiCompResult

from robustmodels.arrays import Array, pick
from robustmodels.data.variables import Variables
from robustmodels.families import Family
from robustmodels.fitting.settings import Settings
from robustmodels.inference import column_space
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.influence import equations_at
from robustmodels.inference.prediction import Prediction
from robustmodels.inference.predictors import LinearPredictor, Predictor, family_means
from robustmodels.results import contrasts, predicting
from robustmodels.results.base import OVERWRITTEN
from robustmodels.results.checks.regression import regression_notes
from robustmodels.results.coefficients import suspect_columns
from robustmodels.results.effects import PredictiveResults
from robustmodels.results.influence import InfluenceMeasures, influence_measures
from robustmodels.results.marginal_effects import MarginalEffects, RowEffects, marginal_effects
from robustmodels.results.plots import diagnostics
from robustmodels.results.plots.drawing import draw
from robustmodels.results.text.paragraph import regression_subject
from robustmodels.results.text.summary import number

# The customary line for high leverage, in multiples of the average.
HIGH_LEVERAGE = 3
# Summing in another order moves a predictor by less than this share of its terms.
SAME_PREDICTOR = 1e-9


class RegressionResults(PredictiveResults):
    """A robust regression, with statsmodels' names for what statsmodels has too."""

    _title = "Robust Regression Results"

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
        return self._regression.dimension - column_space.spans_constant(
            self._regression.design.exog
        )

    @cached_property
    def rsquared(self) -> float:
        """The share of the weighted deviance that is explained; for a linear model, a robust R²."""
        family, weights = self._family, self.fit_.weights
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

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        offset: Any = None,
        exposure: Any = None,
        which: str = "mean",
    ) -> Any:
        """Predict the mean response.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New rows: the formula's variables, or the model's columns. The default is the fitted
            rows. A row with a missing value gets NaN.
        transform : bool
            False says that `exog` already holds the columns that the formula would make.
        offset, exposure : float, array_like or str, optional
            One value, one per row, or the name of a column of `exog`. New rows need whichever the
            model has, unless they hold the column that `from_formula` was told to use.
        which : {"mean", "linear"}
            Whether to return the mean, or the linear predictor.

        Returns
        -------
        Series or ndarray
        """
        predicting.check_which(which)
        _, eta, index = self._locate(exog, offset, exposure, transform)
        values = self._family.mean(eta) if which == "mean" else eta
        return values.copy() if index is None else pd.Series(values, index, copy=True)

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        which: str | None = None,
    ) -> Prediction:
        """Predict, with intervals for the mean and for a clean new row.

        Parameters
        ----------
        exog, transform, offset, exposure
            As for `predict`.
        weights : float, array_like or str, optional
            The variance weight or number of trials of each row, which sets the width of its
            prediction interval. The default is 1 for new rows.
        which : {"mean", "linear"}, optional
            Describe the mean alone, or the linear predictor, in statsmodels' columns predicted,
            se, ci_lower and ci_upper.

        Returns
        -------
        Prediction
            Call its ``summary_frame``.
        """
        return predicting.prediction(self, exog, transform, offset, exposure, weights, which)

    def weights_for(
        self,
        exog: Any,
        endog: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
    ) -> Any:
        """Return the probability that each new row is clean, under the fitted model.

        Parameters
        ----------
        exog : DataFrame, dict or array_like
            As for `predict`. For a formula it holds the response too.
        endog : array_like, optional
            The response, for a model without a formula.
        offset, exposure, weights
            As for `get_prediction`. Trials are read from a response of two columns.

        Returns
        -------
        Series or ndarray
            From 0 to 1, as `weights` is; NaN for a row with a missing value.
        """
        return predicting.clean_probabilities(self, exog, endog, offset, exposure, weights)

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

    def t_test_pairwise(
        self, term_name: str, method: Any = "hs", alpha: float = 0.05, factor_labels: Any = None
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
        return contrasts.term_pairs(self, term_name, method, alpha, factor_labels)

    def get_influence(self) -> InfluenceMeasures:
        """Measure each row's leverage, and how far leaving it out would move the fit.

        Returns
        -------
        InfluenceMeasures
            With ``hat_matrix_diag``, ``cooks_distance``, ``dfbetas`` and ``summary_frame()``.
        """
        return influence_measures(self)

    def odds_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return exp(params) of a logit model, with intervals of level 1 - `alpha`."""
        return contrasts.ratios(self, "odds_ratio", "Logit", alpha)

    def rate_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return exp(params) of a log-link model, with intervals of level 1 - `alpha`."""
        return contrasts.ratios(self, "rate_ratio", "Log", alpha)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: dict[Any, float] | None = None,
        dummy: bool = False,
        count: bool = False,
    ) -> MarginalEffects | RowEffects:
        """Return each column's effect on the mean, averaged under `weights`.

        The columns of an interaction, a polynomial or a spline cannot move alone. So a formula
        that has one gets the effect of each variable, as from `effects`.

        Parameters
        ----------
        at : {"overall", "mean", "median", "zero", "all"}
            Whether to average the rows' effects, or take the effect at one point. "all" gives
            only ``margeff``, with the effects at every row.
        method : {"dydx", "eyex", "dyex", "eydx"}
            An "e" takes the logarithm of the mean (y) or of the column (x).
        atexog : dict, optional
            Values at which to hold some columns or variables, given by name or position.
        dummy : bool
            Whether a 0/1 column goes from 0 to 1; for a factor, from its reference level.
        count : bool
            Whether a column of whole numbers rises by one.

        Returns
        -------
        MarginalEffects
            With ``margeff``, ``margeff_se``, ``conf_int()``, ``summary_frame()`` and ``summary()``.
        """
        return marginal_effects(self, self._regression.data, at, method, atexog, dummy, count)

    def plot_fit(self, ax: Any = None) -> Any:
        """Plot observed against fitted means in bins, on `ax` if given; return the figure."""
        return draw(diagnostics.binned_means, self, ax)

    def plot_residuals(self, ax: Any = None) -> Any:
        """Plot standardised residuals against fitted means, on `ax` if given; return the figure."""
        return draw(diagnostics.residuals, self, ax)

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        return draw(diagnostics.regression_quantiles, self, ax)

    def plot_leverage(self, ax: Any = None) -> Any:
        """Plot the residuals against robust distance, on `ax` if given; return the figure."""
        return draw(diagnostics.leverage, self, ax)

    @cached_property
    def _regression(self) -> Any:
        """The problem that holds the design and the response."""
        return self.problem.calibratable()

    @property
    def _family(self) -> Family:
        """The family, with any parameter of its own as estimated."""
        return self._regression.family_at(self.fit_.params)

    @property
    def _names(self) -> list[str]:
        return super()._names + ["alpha"] * self._regression.data.estimates_alpha

    @property
    def _is_least_squares(self) -> bool:
        """Whether statsmodels would scale the Pearson residuals, and test by Student's t."""
        return self._regression.data.model_name in ("OLS", "WLS", "Nonlinear")

    @property
    def _prefers_t(self) -> bool:
        return super()._prefers_t or self._is_least_squares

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
        return equations_at(self._regression, self.fit_).leverage

    @cached_property
    def _high_leverage(self) -> Array:
        if self.fit_.high_leverage is not None:
            return self.fit_.high_leverage
        return self._leverage > HIGH_LEVERAGE * self._regression.dimension / self.nobs

    def _require_unchanged(self) -> None:
        eta = self._regression.predictor(self.fit_.params)
        slack = SAME_PREDICTOR * np.median(np.abs(self._eta[:1000]))
        if not np.allclose(eta, self._eta, rtol=SAME_PREDICTOR, atol=slack, equal_nan=True):
            raise ValueError(OVERWRITTEN)

    def _locate(
        self, exog: Any, offset: Any, exposure: Any, transform: bool = True
    ) -> tuple[Any, Array, pd.Index | None]:
        """Return the regression on the rows to predict, their predictors and their labels."""
        fitted = self._regression
        if exog is not None:
            rows, index = predicting.read_rows(
                fitted, exog, offset, exposure, transform, self.settings.columns
            )
            return rows, rows.predictor(self.fit_.params), index
        if offset is not None or exposure is not None:
            raise ValueError("offset and exposure describe new rows; pass exog with them")
        return fitted, self._eta, fitted.labels.rows if fitted.labels.pandas else None

    def _predictor(self) -> Predictor:
        problem, family = self._regression, self._family
        return LinearPredictor(
            variables=Variables.of(problem.data),
            exog=problem.design.exog,
            means=partial(family_means, family),
            offset=problem.offset,
            has_walls=family.has_walls,
            aliased=problem.design.aliased if problem.is_free else None,
        )

    def _without_aliases(self, estimates: Estimates) -> Estimates:
        problem = self._regression
        return estimates.given_zero(problem.design.aliased) if problem.is_free else estimates

    @cached_property
    def _overall_test(self) -> ContrastResults | None:
        self._require_unchanged()
        design = self._regression.design
        with suppress(ValueError):  # There may be no slope, or one without a standard error.
            if self.cov_type != "none":
                constant = np.ones((design.nobs, int(column_space.spans_constant(design.exog))))
                return self._test_of(column_space.restrictions_to(design, constant))
        return None

    def _test_of(self, restrictions: Array) -> ContrastResults:
        return self.f_test(restrictions @ np.eye(restrictions.shape[1], len(self._names)))

    def _panels(self) -> list[Callable[[Any], Any]]:
        return [self.plot_fit, self.plot_residuals, self.plot_qq, self.plot_leverage]

    def _terms(self) -> dict[str, list[int]]:
        return self._regression.data.terms or super()._terms()

    def _inestimable(self) -> Array:
        if not (self._marks() and self.fit_.calibrated and self._regression.is_free):
            return super()._inestimable()
        with np.errstate(all="ignore"):
            return column_space.inestimable_directions(self.fit_, self._regression)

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
            "kind": np.array(kinds, dtype=object)[self._high_leverage[rows].astype(int)],
            "column": self._suspects[rows].to_numpy(),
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
        return regression_notes(self)
