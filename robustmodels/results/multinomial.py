"""The results of `MNLogit`."""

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
from robustmodels.inference.prediction import Prediction, class_prediction
from robustmodels.inference.predictors import LinearPredictor, class_probabilities
from robustmodels.results import averages, marginal_effects
from robustmodels.results.base import labelled
from robustmodels.results.coefficients import CoefficientResults, suspect_columns


class MultinomialResults(CoefficientResults):
    """A robust multinomial logit, in the shapes that statsmodels gives it.

    `params`, `bse`, `tvalues` and `pvalues` have one column for each class but the first. In the
    summary and in hypotheses, the coefficient of x for class b of y is ``y[b]:x``.
    """

    _title = "Robust MNLogit Results"
    _subject = "a multinomial logistic regression"

    effects, means, pairwise = averages.effects, averages.means, averages.pairwise
    plot_means = averages.plot_means
    get_margeff = marginal_effects.get_margeff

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
        return ends.reshape(len(self.classes) - 1, -1, 2)

    def cov_params(self) -> Any:
        """Return the covariance matrix of the coefficients, one class after another."""
        return self._labelled(self._estimates.covariance, self._pairs, self._pairs)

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
        matrix, index = self._data.encoder.exog(exog)
        odds = matrix @ self._by_class(self.fit_.params)
        return labelled(softmax(np.pad(odds, [(0, 0), (1, 0)]), axis=1), index)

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
            matrix, index = self._data.encoder.exog(exog)
        estimates = self._for_tests().given_zero(self._aliased)
        classes = pd.Index(self.classes, name=self._response_name, tupleize_cols=False)
        return class_prediction(estimates, matrix, index, classes)

    def pred_table(self) -> Array:
        """Count the rows by their label (row) and their most probable class (column)."""
        table, likeliest = (
            np.zeros((self.problem.nclasses,) * 2),
            self._probabilities.argmax(axis=1),
        )
        np.add.at(table, (self.problem.classes, likeliest), self.problem.mass)
        return table

    @cached_property
    def _names(self) -> list[str]:
        pairs = product(self.classes[1:], self.problem.labels.columns)
        return [f"{self._response_name}[{name}]:{column}" for name, column in pairs]

    @cached_property
    def _pairs(self) -> pd.MultiIndex:
        levels = [marginal_effects.class_names(self.classes[1:]), self.problem.labels.columns]
        return pd.MultiIndex.from_product(levels, names=[self._response_name, None])

    @cached_property
    def _aliased(self) -> Array:
        return np.tile(self.problem.design.aliased, self.problem.nclasses - 1)

    def _by_class(self, values: Array) -> Array:
        """Give a flat vector one column for each class but the first."""
        return values.reshape(len(self.classes) - 1, -1).T

    def _predictor(self) -> LinearPredictor:
        return LinearPredictor(
            variables=Variables.of(self._data),
            outcomes=self.classes,
            exog=self.problem.design.exog,
            means=class_probabilities,
            npredictors=self.problem.nclasses - 1,
            aliased=self.problem.design.aliased,
        )

    def _is_unchanged(self) -> bool:
        now = np.exp(self.problem.log_probabilities(self.fit_.params)).T
        return np.allclose(now, self._probabilities)

    def _by_param(self, values: Array) -> Any:
        return self._labelled(self._by_class(values), self.problem.labels.columns)

    @cached_property
    def _terms(self) -> dict[str, list[int]]:
        positions = self._by_class(np.arange(len(self._names)))
        return {name: positions[at].ravel().tolist() for name, at in self._data.terms.items()}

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
        return super()._notes() + (self._influential_rows() if self._is_unchanged() else [])

    def _model_facts(self) -> dict[str, str]:
        facts = {"Dep. Variable": self._response_name, "Model": "MNLogit"}
        return facts | {"Reference class": str(self.classes[0])}
