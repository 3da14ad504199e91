"""The results of statsmodels' ordinal, beta, zero-inflated, hurdle and NB-P models."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data import MatrixEncoder
from robustmodels.data.columns import abridged, as_floats, column_names, is_table
from robustmodels.fitting.settings import Settings
from robustmodels.inference.new_rows import ResidualWeights
from robustmodels.inference.outcome_predictor import STEP, OutcomePredictor
from robustmodels.inference.prediction import Prediction, family_of, mean_prediction
from robustmodels.models.likelihoods.problem import OutcomeProblem
from robustmodels.results import averages, predicting
from robustmodels.results.base import labelled
from robustmodels.results.likelihood import LikelihoodResults
from robustmodels.results.plots import diagnostics


class OutcomeResults(LikelihoodResults):
    """A robust fit of ratings, shares or counts, which predicts as statsmodels' model does."""

    problem: OutcomeProblem

    effects, means, pairwise = averages.effects, averages.means, averages.pairwise
    plot_means = averages.plot_means
    plot_fit = diagnostics.plot_fit

    def __init__(self, problem: OutcomeProblem, fit: Any, settings: Settings) -> None:
        if settings.assume.labels == "noisy":
            raise ValueError(f"labels='noisy' does not apply to {problem.name}")
        if problem.model.trusts_response and settings.assume.tails == "family":
            raise ValueError(f"tails='family' does not apply to {problem.name}")
        super().__init__(problem, fit, settings)

    @cached_property
    def fittedvalues(self) -> Any:
        """Each row's fitted mean; for ratings, its expected position on the scale, from 0."""
        return self._by_row(self._mean.copy())

    @cached_property
    def resid(self) -> Any:
        """The response less its fitted mean."""
        return self._by_row(self.problem.y - self._mean)

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str | None = None,
        y_values: Any = None,
        **row_data: Any,
    ) -> Any:
        """Predict the mean response or, for ratings, the probability of each category.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New rows: the formula's variables, or the model's columns. The default is the fitted
            rows. A row with a missing value gets NaN.
        transform : bool
            False says that `exog` already holds the columns that the formula would make.
        which : str, optional
            What else to predict, by statsmodels' name for it, such as ``"prob-zero"``.
        y_values : array_like, optional
            The counts whose probabilities ``which="prob"`` gives. The default runs from zero to
            the largest that is kept.
        **row_data
            The ``offset``, ``exposure``, ``exog_infl`` or ``exog_precision`` of new rows. The last
            two are needed only for columns that `exog` does not hold.

        Returns
        -------
        Series, DataFrame or ndarray
        """
        which, values = self._read_which(which, y_values)
        rows, index = self._locate(exog, transform, row_data)
        with np.errstate(all="ignore"):
            predicted = rows.predict(self.fit_.params, which, values)
        outcomes = self._data.classes or values
        return labelled(predicted, index, outcomes if predicted.ndim == 2 else None)

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str | None = None,
        y_values: Any = None,
        **row_data: Any,
    ) -> Prediction:
        """Predict, with standard errors by the delta method, and intervals that keep in range.

        The arguments are those of `predict`.

        Returns
        -------
        Prediction
            Call its ``summary_frame``. Probabilities have a line for each row and value.
        """
        which, values = self._read_which(which, y_values)
        rows, index = self._locate(exog, transform, row_data)
        params, root = self.fit_.params, self._for_tests().root
        family = family_of(self.problem.model.predictions[which])

        def linked(step: Array) -> Array:
            moved = rows.model.moved(params, step)
            return family.link.predictor(rows.predict(moved, which, values))

        with np.errstate(all="ignore"):
            centre = linked(0 * params)
            rises = (linked(step) - linked(-step) for step in STEP * root.T)
            errors = np.sqrt(sum(rise**2 for rise in rises)) / (2 * STEP)
        # The kept rows say nothing of a level that they lack.
        unseen = rows.covariates @ self._null_space
        errors[~np.isclose(unseen, 0).all(axis=1)] = np.nan
        outcomes = pd.Index(self._data.classes or values, name=self._response_name)
        return mean_prediction(family, centre, errors, np.min(self._estimates.df), index, outcomes)

    def weights_for(self, exog: Any, endog: Any = None, **row_data: Any) -> Any:
        """Return the probability that each new row is clean, under the fitted model.

        Parameters
        ----------
        exog : DataFrame, dict or array_like
            As for `predict`. For a formula it holds the response too.
        endog : array_like, optional
            The response, for a model without a formula.
        **row_data
            As for `predict`.

        Returns
        -------
        Series or ndarray
            From 0 to 1, as `weights` is; NaN for a row with a missing value.
        """
        predicting.require_weighing(self, endog)
        rows, index = self._locate(exog, True, row_data)
        response = predicting.read_response(self, exog, endog, rows.nobs, rows.model)[0]
        known = ~np.isnan(response + rows.response[:, 1] + rows.covariates.sum(axis=1))
        rows = rows.at(rows.covariates[known], rows.response[known, 1], response[known])
        clean = np.full(len(known), np.nan)
        with np.errstate(all="ignore"):
            leverage = rows.new_leverage(self._weigher.root, self.fit_.params)
            clean[known] = self._weigher.weigh_at(rows, self.fit_.params, leverage)
        return labelled(clean, index, "weight")

    def plot_residuals(self, ax: Any = None) -> Any:
        """Plot the residuals against the fitted means, on `ax` if given; return the figure."""
        # A missing code in a covariate can make a fitted mean vast.
        mean = self._mean.clip(None, 2 * self._mean[self.fit_.kept].max())
        if self.problem.model.trusts_response:
            values = np.asarray(self.resid)
            return diagnostics.residuals(self, ax, mean, values, [], "position less its mean")
        values = diagnostics.standardised(self._residuals, self.problem, self.fit_)
        return diagnostics.residuals(self, ax, mean, values, [])

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        if self.problem.model.trusts_response:
            raise ValueError("ratings have no tails to plot; use plot_fit or plot_residuals")
        return super().plot_qq(ax)

    @cached_property
    def _data(self) -> Any:  # type: ignore[override]
        return self.problem.data

    @cached_property
    def _regression(self) -> Any:
        """What the plots and notes of a regression ask of it."""
        return SimpleNamespace(endog=self.problem.y, nobs=self.problem.nobs, size=1.0, counts=None)

    @cached_property
    def _mean(self) -> Array:
        with np.errstate(all="ignore"):
            return self.problem.model.mean(*self.problem.predictors(self.fit_.params))

    @cached_property
    def _weigher(self) -> ResidualWeights:
        fit = self.fit_
        with np.errstate(all="ignore"):
            root = self.problem.information_root(fit.weights, fit.params)
        return ResidualWeights(fit.calibration, fit.bulk.robust_distance, root)

    @cached_property
    def _null_space(self) -> Array:
        return self.problem.design.null_space(self.fit_.kept)

    @cached_property
    def _largest_kept(self) -> float:
        return self.problem.y[self.fit_.kept].max()

    @cached_property
    def _extra_columns(self) -> dict[str, float | None]:
        """The columns that only the second design has, with the value of any that is constant."""
        width = len(self._data.labels.columns)
        pairs = zip(self.problem.covariate_names, self.problem.covariates.T, strict=True)
        return {name: None if np.ptp(own) else own[0] for name, own in list(pairs)[width:]}

    def _predictor(self) -> OutcomePredictor:
        return OutcomePredictor.of(self.problem)

    def _read_which(self, which: str | None, y_values: Any) -> tuple[str, Array]:
        """Check what is to be predicted, and return it with the counts to tabulate."""
        model = self.problem.model
        which = next(iter(model.predictions)) if which is None else which
        if which not in model.predictions:
            raise ValueError(f"which must be one of {list(model.predictions)}; got {which!r}")
        tabulates = which == "prob" and not model.trusts_response
        if y_values is None:
            return which, np.arange(int(self._largest_kept) + 1 if tabulates else 0)
        if not tabulates:
            raise ValueError('y_values applies only to which="prob" in a model of counts')
        values = np.ravel(as_floats(y_values, "y_values"))
        if not (values.size and (values >= 0).all() and (values % 1 == 0).all()):
            raise ValueError("y_values must be whole numbers from 0")
        return which, values.astype(int)

    def _locate(
        self, exog: Any, transform: bool, given: dict[str, Any]
    ) -> tuple[OutcomeProblem, pd.Index | None]:
        """Return the problem on the rows to predict, and their labels."""
        problem, data, second = self.problem, self.problem.data, self.problem.model.second
        given = {name: values for name, values in given.items() if values is not None}
        if unknown := given.keys() - {*problem.model.takes, second and second.argument}:
            raise ValueError(f"{min(unknown)} does not apply to {problem.name}")
        if exog is None:
            if given:
                raise ValueError(f"{next(iter(given))} describes new rows; pass exog with it")
            return problem, data.labels.rows if data.labels.pandas else None

        matrix, index = predicting.read_columns(data, exog, transform)
        offsets = given.get("offset"), given.get("exposure")
        offset = predicting.read_offset(self, exog, index, len(matrix), *offsets)
        if second:
            matrix = self._with_second(matrix, exog, given.get(second.argument))
        return problem.at(matrix, offset), index

    def _with_second(self, main: Array, exog: Any, given: Any) -> Array:
        """Add the columns of the second design: as given, or constant, or named in `exog`."""
        second, width = self.problem.model.second, main.shape[1]
        assert second is not None
        if given is not None:
            named = is_table(given) and set(second.names) <= set(map(str, column_names(given)))
            columns = MatrixEncoder(second.names, named).exog(given)[0]
            if len(columns) != len(main):
                raise ValueError(
                    f"{second.argument} has {len(columns)} rows, but exog has {len(main)}"
                )
            shared = second.columns < width
            own, theirs = columns[:, shared], main[:, second.columns[shared]]
            differs = np.abs(own - theirs) > 1e-9 * np.abs(own)
            if differs.any():
                name = self.problem.covariate_names[second.columns[shared][differs.any(axis=0)][0]]
                raise ValueError(f"{name!r} is in both exog and {second.argument}, and must agree")
            return np.c_[main, columns[:, ~shared]]

        for name, constant in self._extra_columns.items():
            if constant is not None:
                main = np.c_[main, np.full(len(main), constant)]
            elif is_table(exog) and name in column_names(exog):
                main = np.c_[main, MatrixEncoder([name], True).exog(exog)[0]]
            else:
                raise ValueError(
                    f"new rows need {second.argument}=, with the columns {abridged(second.names)}"
                )
        return main

    @property
    def _panels(self) -> Any:  # type: ignore[override]
        panels = [diagnostics.plot_fit, OutcomeResults.plot_residuals, OutcomeResults.plot_qq]
        return panels[:2] if self.problem.model.trusts_response else panels

    @cached_property
    def _terms(self) -> dict[str, list[int]]:
        """The main design's terms, in each part that has that design."""
        model, terms = self.problem.model, dict[str, list[int]]()
        for at, columns, _ in model.parts:
            if isinstance(columns, slice):
                first = at.start or 0
                prefix = self._names[first].removesuffix(self.problem.covariate_names[0])
                for term, span in self._data.terms.items():
                    terms[prefix + term] = [first + j for j in span]
        grouped = {j for span in terms.values() for j in span}
        terms |= {name: [j] for j, name in enumerate(self._names) if j not in grouped}
        return dict(sorted(terms.items(), key=lambda term: term[1]))

    def _describe(self, rows: Array) -> dict[str, Any]:
        data, columns = self.problem.data, super()._describe(rows)
        observed, residual = self.problem.y[rows], columns.pop("residual")
        if data.classes:
            return columns | {"observed": np.array(data.classes)[observed.astype(int)]}
        return {"observed": observed, "fitted": self._mean[rows], "residual": residual} | columns

    def _model_facts(self) -> dict[str, str]:
        return super()._model_facts() | self.problem.model.facts

    def _response_notes(self) -> list[str]:
        return [] if self.problem.model.trusts_response else super()._response_notes()

    @property
    def _estimand(self) -> str | None:  # type: ignore[override]
        ratings = (
            "without errors in a covariate or missing codes off the scale. An unlikely rating is "
            "not an error."
        )
        return ratings if self.problem.model.trusts_response else None
