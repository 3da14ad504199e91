"""The results of a Cox model."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.backends.risk_sets import Baseline, PartialLikelihood, Spells
from robustmodels.data import align, as_floats
from robustmodels.data.columns import as_frame, column_names, is_table, level_codes
from robustmodels.data.rows import all_rows
from robustmodels.data.survival import strata_of
from robustmodels.data.variables import Variables
from robustmodels.inference.estimates import critical_value
from robustmodels.inference.hazards import cumulative_hazards, proportionality_tests
from robustmodels.inference.predictors import AbsorbedPredictor
from robustmodels.models.cox import Cox
from robustmodels.results.checks import notes
from robustmodels.results.checks.bunching import bunching_notes
from robustmodels.results.coefficients import suspect_columns
from robustmodels.results.effects import PredictiveResults
from robustmodels.results.plots import diagnostics, survival
from robustmodels.results.plots.drawing import draw
from robustmodels.results.predicting import per_row

PREDICTIONS = ("linear", "hazard_ratio", "cumulative_hazard", "survival")


class CoxResults(PredictiveResults):
    """A robust Cox model. Its `params` are log hazard ratios, and so are its `effects`."""

    _title = "Robust Cox Regression Results"

    @property
    def df_resid(self) -> float:
        """The weighted events less the number of coefficients, and at least one.

        Censored rows say little about the variance of a score, so they are not counted.
        """
        return max(float(self.fit_.weights @ self.problem.spells.event) - len(self._names), 1.0)

    @cached_property
    def martingale_residuals(self) -> Any:
        """Each row's event, 0 or 1, less the events that it was expected to have."""
        return self._by_row(self.problem.spells.event - self._likelihood.expected)

    @cached_property
    def schoenfeld_residuals(self) -> Any:
        """Each event's columns less their mean over its risk set; NaN for a censored row."""
        residuals, event = self._likelihood.schoenfeld_residuals(), self.problem.spells.event
        table = self._by_row(np.where(event[:, None], residuals, np.nan))
        return table.set_axis(self._names, axis=1) if self.problem.labels.pandas else table

    def hazard_ratios(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return exp(params), with intervals of level 1 - `alpha`."""
        return self._estimates.ratios("hazard_ratio", alpha)

    def predict(
        self,
        exog: Any = None,
        *,
        which: str = "linear",
        time: Any = None,
        strata: Any = None,
        offset: Any = None,
    ) -> Any:
        """Predict each row's risk, or its chance of surviving to some time.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New rows: the formula's variables, or the model's columns. The default is the fitted
            rows. A row with a missing value gets NaN.
        which : {"linear", "hazard_ratio", "cumulative_hazard", "survival"}
            x·params + offset, or its exponential; or the hazard up to `time`, or the probability
            of no event by then.
        time : float, array_like or str, optional
            One time, one per row, or the name of a column. The fitted rows have their own.
        strata, offset : optional
            Given likewise. New rows need whichever the model has, unless they hold the columns
            that `from_formula` used. Only the last two predictions need `strata`.

        Returns
        -------
        Series or ndarray
        """
        if which not in PREDICTIONS:
            raise ValueError(f"which must be one of {list(PREDICTIONS)}; got {which!r}")
        is_timed = which in PREDICTIONS[2:]
        if not is_timed and (time is not None or strata is not None):
            raise ValueError(f"time and strata do not apply to which={which!r}")
        if is_timed and time is None and exog is not None:
            raise ValueError(f"which={which!r} needs time= for new rows")
        rows, index = self._read_rows(exog, strata, offset, is_timed)
        if time is not None:
            rows = _at_times(rows, _each(time, "time", exog, index, rows.nobs))
        values = self._predict(rows, which)
        return values if index is None else pd.Series(values, index)

    def survival_curves(
        self,
        exog: Any,
        times: Any = None,
        alpha: float = 0.05,
        *,
        strata: Any = None,
        offset: Any = None,
    ) -> pd.DataFrame:
        """Return each new row's survival curve, with a pointwise band.

        The band is symmetric in the log of the cumulative hazard. It uses ``cov_type`` for the
        coefficients, but takes the rows to be independent for the baseline.

        Parameters
        ----------
        exog, strata, offset
            As for `predict`.
        times : array_like, optional
            The default is zero and every time of a kept event. A curve is level after the last.
        alpha : float
            The band has level 1 - `alpha`.

        Returns
        -------
        DataFrame
            One row for each row of `exog` and each time: row (its label), time, survival,
            std_error, conf_low and conf_high.
        """
        reach = critical_value(alpha, self._df())
        rows, index = self._read_rows(exog, strata, offset, True)
        if times is None:
            times = np.unique(np.append(0, self.problem.endog[self._kept_events]))
        times = as_floats(times, "times").ravel()
        each = np.repeat(np.arange(rows.nobs), len(times))
        grid = _at_times(rows.take(each), np.tile(times, rows.nobs))
        estimates = self._estimates.given_zero(self.problem.centred[0].aliased)
        with np.errstate(all="ignore"):
            hazard, errors = cumulative_hazards(self._likelihood, estimates, grid)
            return pd.DataFrame(
                {
                    "row": each if index is None else index.to_flat_index()[each],
                    "time": grid.endog,
                    "survival": np.exp(-hazard),
                    "std_error": np.exp(-hazard) * hazard * errors,
                    "conf_low": np.exp(-hazard * np.exp(reach * errors)),
                    "conf_high": np.exp(-hazard * np.exp(-reach * errors)),
                }
            )

    def test_proportional_hazards(self, transform: str = "km") -> pd.DataFrame:
        """Test whether each term's hazard ratio drifts over time, as R's ``cox.zph`` does.

        The rows count by their weights, and are taken to be independent whatever ``cov_type`` is.

        Parameters
        ----------
        transform : {"km", "identity", "log"}
            The scale of time on which a drift is linear: one less the Kaplan–Meier curve, time
            itself, or its logarithm.

        Returns
        -------
        DataFrame
            The χ² statistic, df and p_value of each term, and of them all as ``GLOBAL``.
        """
        if not self.fit_.calibrated:
            raise ValueError("the test of proportional hazards needs a calibrated fit")
        lost = self.fit_.inestimable
        terms = {term: [j for j in at if not lost[j]] for term, at in self._terms().items()}
        return proportionality_tests(self._likelihood, terms, transform)

    def plot_survival(self, exog: Any, ax: Any = None, **options: Any) -> Any:
        """Plot `survival_curves`, which takes `options`, on `ax` if given; return the figure."""
        table = self.survival_curves(exog, **options)
        count = len(self.problem.data.regression.encoder.exog(exog)[0])
        return draw(survival.curves, self, ax, table, count)

    def plot_times(self, ax: Any = None) -> Any:
        """Plot each row's time against its risk, on `ax` if given; return the figure."""
        return draw(survival.times, self, ax, self._residuals[1])

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        values = self._residuals[0] / diagnostics.learned_scales(self.problem, self.fit_)
        return draw(diagnostics.quantiles, self, ax, values)

    def _predict(self, rows: Cox, which: str) -> Array:
        params = self._estimates.values
        with np.errstate(all="ignore"):
            if which in PREDICTIONS[:2]:
                linear = rows.covariates @ params + rows.offset
                return linear if which == "linear" else np.exp(linear)
            hazard = rows.cumulative_hazard(params, self._baseline)
            return np.exp(-hazard) if which == "survival" else hazard

    def _read_rows(
        self, exog: Any, strata: Any, offset: Any, is_timed: bool
    ) -> tuple[Cox, pd.Index | None]:
        """Return the model on the rows to predict, and their labels."""
        problem, data = self.problem, self.problem.data
        if exog is None:
            if strata is not None or offset is not None:
                raise ValueError("strata and offset describe new rows; pass exog with them")
            return problem, problem.labels.rows if problem.labels.pandas else None
        if strata is not None and data.strata is None:
            raise ValueError("strata does not apply, since the model has none")
        (matrix, index), codes = data.regression.encoder.exog(exog), None
        nrows, column = len(matrix), self.settings.columns.get("offset")
        if offset is None and is_table(exog) and column in column_names(exog):
            offset = column
        if offset is None and data.regression.offset is not None:
            raise ValueError("the model has an offset, so new rows need one: pass offset=")
        offset = per_row(0 if offset is None else offset, "offset", exog, index, nrows)
        if is_timed and data.strata is not None:
            if strata is None and not data.stratifiers:
                raise ValueError("the model has strata, so new rows need one: pass strata=")
            named = strata_of(data, exog) if strata is None else strata
            codes = level_codes(_each(named, "strata", exog, index, nrows), data.levels, "strata")
            codes, offset = codes.clip(0), np.where(codes < 0, np.nan, offset)
        spells = Spells(np.zeros(nrows), np.zeros(nrows, bool), strata=codes)
        return problem.with_rows(Design(matrix), spells, offset), index

    @property
    def _subject(self) -> str:  # type: ignore[override]
        data = self.problem.data
        model = data.regression.formula or self._response_name
        return f"a Cox model of {model}, with {data.ties.capitalize()}'s rule for ties,"

    @property
    def _response_name(self) -> str:
        return self.problem.data.regression.response_name

    @property
    def _kept_events(self) -> Array:
        return self.problem.spells.event & self.fit_.kept

    @cached_property
    def _likelihood(self) -> PartialLikelihood:
        return self.problem.likelihood(self._row_weights, self.fit_.params)

    @cached_property
    def _baseline(self) -> Baseline:
        return self._likelihood.baseline

    @cached_property
    def _residuals(self) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            return self.problem.residuals(self.fit_.params)

    def _predictor(self) -> AbsorbedPredictor:
        # The baseline absorbs any constant, so hazards are set against the average row's.
        exog = self.problem.covariates
        centre = np.average(exog, axis=0, weights=self._row_weights)
        return AbsorbedPredictor(
            variables=Variables.of(self.problem.data.regression),
            exog=np.hstack([exog, np.broadcast_to(centre, exog.shape)]),
            means=lambda eta: (eta, np.ones((len(eta), 1, 1))),
            offset=self.problem.offset,
        )

    def _panels(self) -> list[Callable[[Any], Any]]:
        return [self.plot_times, self.plot_qq]

    def _terms(self) -> dict[str, list[int]]:
        return self.problem.data.regression.terms

    def _severity(self, rows: Array) -> Array:
        return np.abs(self._residuals[0][rows])

    def _describe(self, rows: Array) -> dict[str, Any]:
        spells = self.problem.spells
        return {
            "observed": spells.time[rows],
            "event": spells.event[rows].astype(int),
            "residual": self._residuals[0][rows],
            "weight": self.fit_.weights[rows],
            "column": suspect_columns(self.problem, self.fit_)[rows].to_numpy(),
        }

    def _facts(self) -> dict[str, str]:
        data = self.problem.data
        facts = {"Dep. Variable": self._response_name, "Model": "Cox"}
        facts |= {"Ties": data.ties.capitalize(), "No. Events": str(data.event.sum())}
        if data.strata is not None:
            facts["No. Strata"] = str(len(data.levels))
        return facts | super()._facts()

    def _notes(self) -> list[str]:
        problem, fit, found = self.problem, self.fit_, super()._notes()
        found += notes.disagreement(problem, fit, self._estimates, self._terms())
        if fit.calibration:
            columns = dict(zip(self._names, problem.covariates.T, strict=True))
            found += bunching_notes(columns, fit.kept, ~fit.high_leverage)
            found += self._influential_rows()
        return found


def _each(values: Any, name: str, exog: Any, index: pd.Index | None, nrows: int) -> Array:
    """Read a column's name, one value for each row, or one for all."""
    if isinstance(values, str) and is_table(exog) and values in column_names(exog):
        return as_frame(exog, [values])[values].to_numpy()
    if np.ndim(values):
        return align(values, all_rows(index, nrows, []), name)
    return np.full(nrows, values)


def _at_times(rows: Cox, times: Array) -> Cox:
    times = as_floats(times, "time")
    if not np.all((times >= 0) & (times < np.inf)):
        raise ValueError("a time must be finite and at least zero, and cannot be missing")
    return rows.with_rows(rows.design, rows.spells._replace(time=times), rows.offset)
