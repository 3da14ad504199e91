"""The results of a Cox model."""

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
from robustmodels.results import averages
from robustmodels.results.base import labelled
from robustmodels.results.checks.bunching import column_bunches
from robustmodels.results.coefficients import CoefficientResults, suspect_columns
from robustmodels.results.plots import diagnostics, survival
from robustmodels.results.predicting import read_offset

PREDICTIONS = ("linear", "hazard_ratio", "cumulative_hazard", "survival")


class CoxResults(CoefficientResults):
    """A robust Cox model. Its `params` are log hazard ratios, and so are its `effects`."""

    _title = "Robust Cox Regression Results"

    effects, means, pairwise = averages.effects, averages.means, averages.pairwise
    plot_means = averages.plot_means
    plot_survival, plot_times = survival.plot_survival, survival.plot_times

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
        return self._by_row(np.where(event[:, None], residuals, np.nan), self._names)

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
        params = self._estimates.values
        with np.errstate(all="ignore"):
            if is_timed:
                hazard = rows.cumulative_hazard(params, self._baseline)
                return labelled(np.exp(-hazard) if which == "survival" else hazard, index)
            linear = rows.covariates @ params + rows.offset
            return labelled(linear if which == "linear" else np.exp(linear), index)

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
        reach = critical_value(alpha, self._df)
        rows, index = self._read_rows(exog, strata, offset, True)
        if times is None:
            events = self.problem.spells.event & self.fit_.kept
            times = np.unique(np.append(0, self.problem.endog[events]))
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
        terms = {term: [j for j in at if not lost[j]] for term, at in self._terms.items()}
        return proportionality_tests(self._likelihood, terms, transform)

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        values = diagnostics.standardised(self._residuals[0], self.problem, self.fit_)
        return diagnostics.quantiles(self, ax, values)

    _panels = plot_times, plot_qq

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
        offset = read_offset(self, exog, index, nrows := len(matrix), offset)
        if is_timed and data.strata is not None:
            if strata is None and not data.stratifiers:
                raise ValueError("the model has strata, so new rows need one: pass strata=")
            named = strata_of(data, exog) if strata is None else strata
            codes = level_codes(_each(named, "strata", exog, index, nrows), data.levels, "strata")
            codes, offset = codes.clip(0), np.where(codes < 0, np.nan, offset)
        spells = Spells(np.zeros(nrows), np.zeros(nrows, bool), strata=codes)
        return problem.with_rows(Design(matrix), spells, offset), index

    @cached_property
    def _data(self) -> Any:
        return self.problem.data.regression

    @property
    def _subject(self) -> str:  # type: ignore[override]
        model, ties = self._data.formula or self._response_name, self.problem.data.ties
        return f"a Cox model of {model}, with {ties.capitalize()}'s rule for ties,"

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
            variables=Variables.of(self._data),
            exog=np.hstack([exog, np.broadcast_to(centre, exog.shape)]),
            means=lambda eta: (eta, np.ones((len(eta), 1, 1))),
            offset=self.problem.offset,
        )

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

    def _model_facts(self) -> dict[str, str]:
        data = self.problem.data
        facts = {"Dep. Variable": self._response_name, "Model": "Cox"}
        facts |= {"Ties": data.ties.capitalize(), "No. Events": str(data.event.sum())}
        if data.strata is not None:
            facts["No. Strata"] = str(len(data.levels))
        return facts

    def _notes(self) -> list[str]:
        return super()._notes() + self._checks

    def _row_notes(self) -> list[str]:
        return column_bunches(self.problem, self.fit_, self._names) + self._influential_rows()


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
