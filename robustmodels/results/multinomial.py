"""The results of `MNLogit`."""

from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from robustmodels.arrays import Array, counted
from robustmodels.data.variables import Variables
from robustmodels.fitting.settings import Settings
from robustmodels.inference.column_space import spans_constant
from robustmodels.inference.influence import RowInfluence
from robustmodels.inference.prediction import Prediction, class_prediction
from robustmodels.inference.predictors import LinearPredictor, class_probabilities
from robustmodels.results.base import OVERWRITTEN
from robustmodels.results.coefficients import suspect_columns
from robustmodels.results.effects import PredictiveResults
from robustmodels.results.marginal_effects import (
    MarginalEffects,
    RowEffects,
    class_names,
    marginal_effects,
)


class MultinomialResults(PredictiveResults):
    """A robust multinomial logit, in the shapes that statsmodels gives it.

    `params`, `bse`, `tvalues` and `pvalues` have one column for each class but the first. In the
    summary and in hypotheses, the coefficient of x for class b of y is ``y[b]:x``.
    """

    _title = "Robust MNLogit Results"
    _subject = "a multinomial logistic regression"

    def __init__(self, problem: Any, fit: Any, settings: Settings) -> None:
        super().__init__(problem, fit, settings)
        self._suspects = suspect_columns(problem, fit)
        self._probabilities = np.exp(problem.log_probabilities(fit.params)).T

    @property
    def classes(self) -> list[Any]:
        """The classes, in the order of the columns of `predict`. The first is the reference."""
        return list(self.problem.names)

    @cached_property
    def fittedvalues(self) -> Any:
        """Each row's probability of each true class."""
        return self.predict()

    @property
    def df_model(self) -> int:
        """The number of estimable coefficients, not counting the constants."""
        rows = self.problem.rows
        return (rows.dimension - spans_constant(rows.design.exog)) * (self.problem.nclasses - 1)

    @property
    def df_resid(self) -> float:
        """The sum of the weights, less the number of coefficients."""
        problem, mass = self.problem, counted(self.fit_.weights, self.problem.counts)
        return float(mass.sum() - problem.rows.dimension * (problem.nclasses - 1))

    @property
    def _prefers_t(self) -> bool:
        """Whether tests use Student's t. As in statsmodels they do not, except for clusters."""
        return bool(self.settings.covariance.groups)

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return intervals of level 1 - `alpha`, in shape (K - 1, p, 2) or by class and term."""
        ends = self._estimates.conf_int(alpha)
        if self.problem.labels.pandas:
            return pd.DataFrame(ends, self._pairs, ["lower", "upper"])
        return ends.reshape(self.problem.nclasses - 1, -1, 2)

    def cov_params(self) -> Any:
        """Return the covariance matrix of the coefficients, one class after another."""
        covariance, pairs = self._estimates.covariance, self._pairs
        return pd.DataFrame(covariance, pairs, pairs) if self.problem.labels.pandas else covariance

    def predict(self, exog: Any = None) -> Any:
        """Return the probability of each true class, in shape (rows, K).

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New rows: the formula's variables, or the model's columns. The default is the fitted
            rows. A row with a missing value gets NaN.
        """
        if exog is None:
            return self._by_row(self._probabilities.copy())
        matrix, index = self.problem.data.encoder.exog(exog)
        odds = matrix @ self.problem.coefficients(self.fit_.params)
        probabilities = softmax(np.pad(odds, [(0, 0), (1, 0)]), axis=1)
        return probabilities if index is None else pd.DataFrame(probabilities, index)

    def get_prediction(self, exog: Any = None) -> Prediction:
        """Predict each class's probability, with an interval that is symmetric in its log-odds.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            As for `predict`.

        Returns
        -------
        Prediction
            Its ``predicted`` and ``se`` have shape (rows, K), and its ``summary_frame`` has a row
            for each row and class.
        """
        if exog is None:
            self._require_unchanged()
            matrix, index = self.problem.design.exog, self.problem.labels.rows
        else:
            matrix, index = self.problem.data.encoder.exog(exog)
        rows = pd.RangeIndex(len(matrix)) if index is None else index.to_flat_index()
        pairs = pd.MultiIndex.from_product([rows, self.classes], names=[None, self._response_name])
        estimates = self._for_tests(None).given_zero(self._aliased)
        with np.errstate(all="ignore"):
            return class_prediction(estimates, matrix, pairs)

    def get_margeff(
        self,
        at: str = "overall",
        method: str = "dydx",
        atexog: dict[Any, float] | None = None,
        dummy: bool = False,
        count: bool = False,
    ) -> MarginalEffects | RowEffects:
        """Return each column's effect on the probability of each class, in shape (columns, K).

        The arguments are those of `RegressionResults.get_margeff`.
        """
        return marginal_effects(self, self.problem.data, at, method, atexog, dummy, count)

    def pred_table(self) -> Array:
        """Count the rows by their label (row) and their most probable class (column)."""
        table = np.zeros((self.problem.nclasses,) * 2)
        np.add.at(
            table, (self.problem.classes, self._probabilities.argmax(axis=1)), self.problem.mass
        )
        return table

    @property
    def _names(self) -> list[str]:
        pairs = product(self.classes[1:], self.problem.labels.columns)
        return [f"{self._response_name}[{name}]:{column}" for name, column in pairs]

    @property
    def _response_name(self) -> str:
        return self.problem.data.response_name

    @cached_property
    def _pairs(self) -> pd.MultiIndex:
        levels = [class_names(self.classes[1:]), self.problem.labels.columns]
        return pd.MultiIndex.from_product(levels, names=[self._response_name, None])

    @property
    def _aliased(self) -> Array:
        return np.tile(self.problem.design.aliased, self.problem.nclasses - 1)

    def _predictor(self) -> LinearPredictor:
        return LinearPredictor(
            variables=Variables.of(self.problem.data),
            outcomes=self.classes,
            exog=self.problem.design.exog,
            means=class_probabilities,
            npredictors=self.problem.nclasses - 1,
            aliased=self.problem.design.aliased,
        )

    def _require_unchanged(self) -> None:
        now = np.exp(self.problem.log_probabilities(self.fit_.params)).T
        if not np.allclose(now, self._probabilities):
            raise ValueError(OVERWRITTEN)

    def _by_param(self, values: Array) -> Any:
        table, labels = self.problem.coefficients(values), self.problem.labels
        return pd.DataFrame(table, labels.columns) if labels.pandas else table

    def _terms(self) -> dict[str, list[int]]:
        positions = self.problem.coefficients(np.arange(len(self._names)))
        return {
            name: positions[at].ravel().tolist() for name, at in self.problem.data.terms.items()
        }

    def _influence(self, jackknife: bool) -> RowInfluence:
        influence, ones = self.fit_.influence, np.ones(self.problem.nobs)
        terms = self.problem.row_gradients(influence.scores)
        moves = influence._replace(scores=ones).rows(terms)
        return RowInfluence(moves, influence.basis, 0 * ones, used=moves.shape[1])

    def _describe(self, rows: Array) -> dict[str, Any]:
        observed, probabilities = self.problem.classes[rows], self._probabilities[rows]
        own = observed[:, None] == np.arange(self.problem.nclasses)
        likely, names = np.where(own, -1, probabilities).argmax(axis=1), pd.Index(self.classes)
        return {
            "observed": names[observed],
            "likely class": names[likely],
            "P(observed)": probabilities[own],
            "P(likely)": probabilities[np.arange(len(rows)), likely],
            "column": self._suspects[rows].to_numpy(),
        }

    def _severity(self, rows: Array) -> Array:
        return -self._probabilities[rows, self.problem.classes[rows]]

    def _notes(self) -> list[str]:
        with suppress(ValueError):  # Overwritten data cannot be checked.
            self._require_unchanged()
            return super()._notes() + self._influential_rows()
        return super()._notes()

    def _facts(self) -> dict[str, str]:
        facts = {"Dep. Variable": self._response_name, "Model": "MNLogit"}
        return facts | {"Reference class": str(self.classes[0])} | super()._facts()
