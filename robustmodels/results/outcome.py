"""The results of statsmodels' ordinal, beta, zero-inflated, hurdle and NB-P models."""

from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from robustmodels.arrays import Array
from robustmodels.data import MatrixEncoder
from robustmodels.data.columns import abridged, as_floats, column_names, is_table
from robustmodels.families import read_family
from robustmodels.fitting.settings import Settings
from robustmodels.inference.new_rows import ResidualWeights
from robustmodels.inference.outcome_predictor import OutcomePredictor
from robustmodels.inference.prediction import Prediction
from robustmodels.models.likelihoods.problem import OutcomeProblem
from robustmodels.results.effects import PredictiveResults
from robustmodels.results.likelihood import LikelihoodResults
from robustmodels.results.plots import diagnostics, drawing
from robustmodels.results.predicting import per_row

# The family whose link each kind of prediction has its interval in.
FAMILIES = {"identity": families.Gaussian, "log": families.Poisson, "logit": families.Binomial}
# The delta method differentiates over this share of a standard error.
SHORT_STEP = 1e-4
RATINGS = (
    "without errors in a covariate or missing codes off the scale. An unlikely rating is not an "
    "error."
)


class OutcomeResults(LikelihoodResults, PredictiveResults):
    """A robust fit of ratings, shares or counts, which predicts as statsmodels' model does."""

    problem: OutcomeProblem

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
        if index is None:
            return predicted
        if predicted.ndim == 1:
            return pd.Series(predicted, index)
        return pd.DataFrame(predicted, index, self.problem.data.classes or values)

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
        params, root = self.fit_.params, self._for_tests(None).root
        kind = FAMILIES[self.problem.model.predictions[which]]
        family = read_family(kind(), np.arange(2.0), 1.0)

        def linked(step: Array) -> Array:
            moved = rows.model.moved(params, step)
            return family.link.predictor(rows.predict(moved, which, values))

        with np.errstate(all="ignore"):
            centre = linked(0 * params)
            rises = (linked(step) - linked(-step) for step in SHORT_STEP * root.T)
            errors = np.sqrt(sum(rise**2 for rise in rises)) / (2 * SHORT_STEP)
        # The kept rows say nothing of a level that they lack.
        unseen = rows.covariates @ self._null_space
        errors[~np.isclose(unseen, 0).all(axis=1)] = np.nan
        if centre.ndim == 2:
            labels = pd.RangeIndex(rows.nobs) if index is None else index.to_flat_index()
            levels = [labels, self.problem.data.classes or values]
            index = pd.MultiIndex.from_product(levels, names=[None, self._response_name])
        unknown, df = np.full(rows.nobs, np.nan), float(np.min(self._estimates.df))
        return Prediction(family, centre, errors, unknown, unknown, df, index, "mean")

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
        fit, data = self.fit_, self.problem.data
        if not self._weighs_new_rows:
            raise ValueError("only a calibrated fit with eps above 0 can weigh new rows")
        if (endog is None) != (data.formula is not None):
            raise ValueError("pass the response in exog for a formula, and as endog otherwise")
        rows, index = self._locate(exog, True, row_data)
        response = data.encoder.endog(exog if endog is None else endog)[0]
        if len(response) != rows.nobs:
            raise ValueError(f"endog has {len(response)} rows, but exog has {rows.nobs}")
        impossible, possible = rows.model.impossible(response)
        if impossible.any():
            raise ValueError(f"the response must be {possible}; got {response[impossible][0]:g}")
        known = ~np.isnan(response + rows.response[:, 1] + rows.covariates.sum(axis=1))
        rows = rows.at(rows.covariates[known], rows.response[known, 1], response[known])
        clean = np.full(len(known), np.nan)
        with np.errstate(all="ignore"):
            leverage = rows.new_leverage(self._weigher.root, fit.params)
            clean[known] = self._weigher.weigh_at(rows, fit.params, leverage)
        return clean if index is None else pd.Series(clean, index, name="weight")

    def plot_fit(self, ax: Any = None) -> Any:
        """Plot observed against fitted means in bins, on `ax` if given; return the figure."""
        return drawing.draw(diagnostics.binned_means, self, ax)

    def plot_residuals(self, ax: Any = None) -> Any:
        """Plot the residuals against the fitted means, on `ax` if given; return the figure."""
        return drawing.draw(_residuals, self, ax)

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        if self.problem.model.trusts_response:
            raise ValueError("ratings have no tails to plot; use plot_fit or plot_residuals")
        return super().plot_qq(ax)

    @property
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
        width = len(self.problem.data.labels.columns)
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

        encoder = data.encoder if transform or not data.formula else MatrixEncoder.of(data.labels)
        matrix, index = encoder.exog(exog)
        offset = np.zeros(len(matrix))
        for name, own, neutral in [("offset", data.offset, 0), ("exposure", data.log_exposure, 1)]:
            if own is not None and name not in given:
                raise ValueError(
                    f"the model has an {name}, so new rows need one: pass {name}= "
                    f"({neutral} leaves it out)"
                )
            values = per_row(given.get(name, neutral), name, exog, index, len(matrix))
            offset += np.log(values) if name == "exposure" else values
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
            differs = np.abs(columns[:, shared] - main[:, second.columns[shared]]) > 1e-9 * np.abs(
                columns[:, shared]
            )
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

    def _panels(self) -> list[Callable[[Any], Any]]:
        own: list[Callable[[Any], Any]] = [self.plot_fit, self.plot_residuals]
        return own if self.problem.model.trusts_response else [*own, self.plot_qq]

    def _terms(self) -> dict[str, list[int]]:
        """Group the main design's terms, in each part that has that design."""
        model, terms = self.problem.model, dict[str, list[int]]()
        for at, columns, _ in model.parts:
            if isinstance(columns, slice):
                first = at.start or 0
                prefix = self._names[first].removesuffix(self.problem.covariate_names[0])
                for term, span in self.problem.data.terms.items():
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

    def _facts(self) -> dict[str, str]:
        facts = super()._facts()
        return {name: facts[name] for name in list(facts)[:2]} | self.problem.model.facts | facts

    def _response_notes(self) -> list[str]:
        return [] if self.problem.model.trusts_response else super()._response_notes()

    @property
    def _estimand(self) -> str | None:  # type: ignore[override]
        return RATINGS if self.problem.model.trusts_response else None


def _residuals(results: OutcomeResults, ax: Any) -> None:
    problem, fit, mean = results.problem, results.fit_, results._mean
    if problem.model.trusts_response:
        values, label = np.asarray(results.resid), "position less its mean"
    else:
        values = results._residuals / diagnostics.learned_scales(problem, fit)
        label = diagnostics.RESIDUAL
    drawing.describe(ax, "Residuals against fitted", f"fitted {results._response_name}", label)
    drawing.stretch(ax, "y", values, diagnostics.LINEAR_REACH)
    # A missing code in a covariate can make a fitted mean vast.
    mean = mean.clip(None, 2 * mean[fit.kept].max())
    drawing.scatter_rows(ax, mean, values, fit.kept, problem.labels.rows, results._losses)
