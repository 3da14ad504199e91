"""The results of a regression."""

from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from robustmodels.arrays import Array, counted, pick
from robustmodels.backends.design import inverse_root
from robustmodels.families import Family
from robustmodels.fitting.settings import Settings
from robustmodels.inference.estimates import Estimates, covariance_root
from robustmodels.inference.information import distinct_basis, inestimable_directions, leverage
from robustmodels.inference.nesting import deviance_explained, restrictions, spans_constant
from robustmodels.inference.new_rows import dispersions, label_weights, residual_weights
from robustmodels.inference.prediction import Prediction, linear_errors
from robustmodels.models.declare import problem_for
from robustmodels.results.checks import notes
from robustmodels.results.checks.bunching import regression_bunches
from robustmodels.results.coefficients import CoefficientResults, suspect_columns
from robustmodels.results.marginal_effects import MarginalEffects, RowEffects, marginal_effects
from robustmodels.results.plots import diagnostics
from robustmodels.results.plots.drawing import draw
from robustmodels.results.predicting import per_row, read_rows
from robustmodels.results.text.paragraph import regression_subject
from robustmodels.results.text.summary import number

# The customary line for high leverage, in multiples of the average.
HIGH_LEVERAGE = 3
# Summing in another order moves a predictor by less than this share of its terms.
SAME_PREDICTOR = 1e-9
# Overdispersion under this, or within two standard errors of none, is not worth a note.
NOTABLE_DISPERSION = 1.05


class RegressionResults(CoefficientResults):
    """A robust regression, with statsmodels' names for what statsmodels has too."""

    _title = "Robust Regression Results"
    _panels = ("plot_fit", "plot_residuals", "plot_qq", "plot_leverage")
    _unprinted = ("leverage",)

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
        if which not in ("mean", "linear"):
            raise ValueError(f'which must be "mean" or "linear"; got {which!r}')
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
    ) -> Prediction:
        """Predict, with intervals for the mean and for a clean new row.

        Parameters
        ----------
        exog, transform, offset, exposure
            As for `predict`.
        weights : float, array_like or str, optional
            The variance weight or number of trials of each row, which sets the width of its
            prediction interval. The default is 1 for new rows.

        Returns
        -------
        Prediction
            Call its ``summary_frame``.
        """
        estimates = self._without_aliases(self._for_tests(None))
        rows, eta, index = self._locate(exog, offset, exposure, transform)
        if exog is None:
            self._require_unchanged()
        if not self.fit_.calibrated:  # The search says nothing valid about the noise.
            size = np.full(rows.nobs, np.nan)
        elif weights is None:
            size = np.ones(rows.nobs) * (rows.size if exog is None else 1)
        else:
            size = per_row(weights, "weights", exog, index, rows.nobs)
        matrix = rows.design_at(self.fit_.params).exog
        errors = linear_errors(estimates, matrix)
        noise = dispersions(self.fit_, self._regression, rows, eta, size)
        return Prediction(self._family, eta.copy(), errors, size, noise, estimates.df, index)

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
        fit, fitted = self.fit_, self._regression
        if not fit.calibrated or self.settings.is_classical:
            raise ValueError("only a calibrated fit with eps above 0 can weigh new rows")
        if (endog is None) != (fitted.data.formula is not None):
            raise ValueError("pass the response in exog for a formula, and as endog otherwise")
        self._require_unchanged()
        rows, eta, index = self._locate(exog, offset, exposure)
        rows.endog, trials = fitted.data.encoder.endog(exog if endog is None else endog)
        if len(rows.endog) != rows.nobs:
            raise ValueError(f"endog has {len(rows.endog)} rows, but exog has {rows.nobs}")
        impossible, possible = self._family.impossible(rows.endog)
        if impossible.any():
            raise ValueError(f"the response must be {possible}; got {rows.endog[impossible][0]:g}")
        size = per_row(1 if weights is None else weights, "weights", exog, index, rows.nobs)
        size *= 1 if trials is None else trials
        rows.size, rows.counts = np.where(size > 0, size, 1), None

        with np.errstate(all="ignore"):
            far = fit.bulk.remoteness(rows) > 1
            if self._family.is_binary:
                clean = label_weights(fit, fitted, rows)
            else:
                clean = residual_weights(fit, fitted, rows, far)
        clean[~(size > 0) | np.isnan(eta + rows.endog)] = np.nan
        return clean if index is None else pd.Series(clean, index, name="weight")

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
        estimates, sound = self._without_aliases(self._estimates), self.fit_.kept | ~self._far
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
        return leverage(self.fit_, self._regression, self._family)

    @cached_property
    def _far(self) -> Array:
        if self.fit_.far is not None:
            return self.fit_.far
        return self._leverage > HIGH_LEVERAGE * self._regression.dimension / self.nobs

    def _require_unchanged(self) -> None:
        eta = self._regression.predictor(self.fit_.params)
        slack = SAME_PREDICTOR * np.median(np.abs(self._eta[:1000]))
        if not np.allclose(eta, self._eta, rtol=SAME_PREDICTOR, atol=slack, equal_nan=True):
            raise ValueError(
                "the covariates have been overwritten since the fit, which keeps no copy of "
                "them. Fit again, or give the model a copy."
            )

    def _locate(
        self, exog: Any, offset: Any, exposure: Any, transform: bool = True
    ) -> tuple[Any, Array, pd.Index | None]:
        """Return the regression on the rows to predict, their predictors and their labels."""
        fitted = self._regression
        if exog is not None:
            rows, index = read_rows(
                fitted, exog, offset, exposure, transform, self.settings.columns
            )
            return rows, rows.predictor(self.fit_.params), index
        if offset is not None or exposure is not None:
            raise ValueError("offset and exposure describe new rows; pass exog with them")
        return fitted, self._eta, fitted.labels.rows if fitted.labels.pandas else None

    def _without_aliases(self, estimates: Estimates) -> Estimates:
        """Return the estimates with the aliased coefficients as the known zeros that they are."""
        lost = estimates.inestimable
        if self._regression.is_free and lost is not None and lost.size:
            lost = lost.copy()
            lost[np.flatnonzero(self._regression.design.aliased)] = 0
        return replace(estimates, inestimable=lost, root=self._root)

    def _for_tests(self, use_t: bool | None) -> Estimates:
        return replace(super()._for_tests(use_t), root=self._root)

    @cached_property
    def _root(self) -> Array | None:
        """A root of the covariance, if columns such as x + 1e9 have left the matrix few digits.

        It comes from the same fit in columns that do not nearly repeat one another.
        """
        regression, known = self._regression, self._estimates.bse > 0
        if not regression.is_free or not known.any():
            return None
        # The covariance alone shows most fits to be well conditioned, with no pass over the data.
        if inverse_root(self._estimates.covariance[np.ix_(known, known)]) is not None:
            return None
        self._require_unchanged()
        basis = distinct_basis(regression.design, counted(self.fit_.weights, regression.counts))
        if basis is None:
            return None
        exog = regression.design.exog @ basis
        problem = problem_for(replace(regression.data, exog=exog, endog=regression.endog))
        basis = block_diag(basis, np.eye(len(self._names) - len(basis)))
        settings = self.settings
        if not isinstance(settings.start, str):
            settings = replace(settings, start=np.linalg.solve(basis, self.fit_.params))
        twin = type(self)(problem, settings.estimate(problem), settings)
        return basis @ covariance_root(twin._estimates.finite_covariance)

    def _terms(self) -> dict[str, list[int]]:
        return self._regression.data.terms or super()._terms()

    def _inestimable(self) -> Array:
        if not (self._marks() and self.fit_.calibrated and self._regression.is_free):
            return super()._inestimable()
        with np.errstate(all="ignore"):
            return inestimable_directions(self.fit_, self._regression)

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
        """What the down-weighted rows change and where they lie, and what the fit has learned."""
        try:
            self._require_unchanged()
        except ValueError:
            return ["The covariates have changed since the fit, so it was not checked further."]
        problem, fit = self._regression, self.fit_
        found = notes.disagreement(self.problem, fit, self._estimates, self._terms())
        if not fit.calibrated:  # It spends its budget wherever the loss is largest, even if clean.
            return found
        if problem.has_covariance:
            found += regression_bunches(problem, fit.kept, ~self._far, self._mean)
        if fit.is_exact:
            found.append(
                "Exact fit: the kept rows have no residual, so the scale is 0 and no test applies."
            )
        elif self.dispersion > max(NOTABLE_DISPERSION, 1 + 2 * np.sqrt(2 / fit.df_resid)):
            found.append(
                f"The response is overdispersed: its variance is about {self.dispersion:.3g} times "
                f"what the {self._family.name} family implies. The weights and the intervals allow "
                "for this."
            )
        found += notes.variance(problem, fit, problem.labels.columns if problem.has_cells else [])
        if not self._family.is_binary:
            found += notes.rejected_mass(problem, fit, problem.endog - self._mean)
        return found + (notes.influential(problem, fit, self._estimates) if fit.calibration else [])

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
