"""The `Predictor` of a likelihood of a few linear predictors, such as a zero-inflated count."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.variables import Variables
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.predictors import Mean, Predictor, Quantity
from robustmodels.models.likelihoods.problem import OutcomeProblem

# The step of each difference. A slope's gradient is a second difference, so it cannot be shorter.
STEP = 1e-4


@dataclass(frozen=True, kw_only=True)
class OutcomePredictor(Predictor):
    """Means, or the probabilities of ratings, with derivatives by differences in the predictors."""

    problem: OutcomeProblem

    @classmethod
    def of(cls, problem: OutcomeProblem) -> "OutcomePredictor":
        """Take the second design's own columns as further variables."""
        variables, width = Variables.of(problem.data), problem.data.exog.shape[1]
        extra = zip(problem.covariate_names[width:], problem.covariates.T[width:], strict=True)
        if variables.formula is None:
            variables = Variables.of_columns(problem.covariates, problem.covariate_names)
        else:
            own = {name: values for name, values in extra if name not in variables.frame}
            variables = replace(variables, frame=variables.frame.assign(**own))
        return cls(variables=variables, problem=problem, outcomes=problem.data.classes or ())

    def evaluate(
        self, estimates: Estimates, rows: Array, shares: Array, quantities: list[Quantity]
    ) -> Iterator[tuple[Array, Array]]:
        frame, exog = self.variables.frame.iloc[rows], self.problem.covariates[rows]
        predict = partial(self._predict, estimates.values, self.problem.response[rows, 1], shares)
        for quantity in quantities:
            moved = exog.copy()
            if isinstance(quantity, Mean):
                for name, values in quantity.values(frame).items():
                    moved[:, self._columns(name)] = self._encode(name, frame, values)
                yield predict(moved)
                continue
            columns, ends = self._columns(quantity.name), []
            rises = quantity.of(
                partial(self._encode, quantity.name, frame), frame, exog[:, columns]
            )
            rises, step = rises * quantity.unit(frame), STEP * quantity.spread
            for sign in (1, -1):
                moved[:, columns] = exog[:, columns] + sign * step * rises
                ends.append(predict(moved))
            values, gradient = ((up - down) / (2 * step) for up, down in zip(*ends, strict=True))
            yield values, gradient

    def _columns(self, name: Any) -> list[int]:
        return self.variables.columns(name) + self._own_column(name)

    def _encode(self, name: Any, rows: pd.DataFrame, values: Any) -> Array:
        main = [self.variables.encode(name, rows, values)] if self.variables.columns(name) else []
        own = [np.full(len(rows), values, float)] if self._own_column(name) else []
        return np.column_stack(main + own)

    def _own_column(self, name: Any) -> list[int]:
        """Find a formula's variable among the columns that the second design adds."""
        names, width = self.problem.covariate_names, self.problem.data.exog.shape[1]
        return [names.index(name)] if self.variables.formula and name in names[width:] else []

    def _predict(
        self, params: Array, offset: Array, shares: Array, exog: Array
    ) -> tuple[Array, Array]:
        """Return the predictions, and the gradient of their sum under `shares`."""
        model = self.problem.model
        which, etas = next(iter(model.predictions)), model.predictors(params, exog, offset)

        def at(predictors: list[Any]) -> Array:
            return model.predict(which, np.empty(0), *predictors).reshape(len(exog), -1)

        values, is_linear = at(etas), np.zeros(len(params), bool)
        gradient = np.empty((values.shape[1], len(params)))
        for j, (span, columns, _) in enumerate(model.parts):
            if columns is not None:
                up, down = (at([*etas[:j], etas[j] + h, *etas[j + 1 :]]) for h in (STEP, -STEP))
                gradient[:, span] = ((up - down).T * shares) @ exog[:, columns] / (2 * STEP)
                is_linear[span] = True
        for j in np.flatnonzero(~is_linear).tolist():  # Dispersions and cut points.
            step = STEP * (params[j] if 0 < params[j] < 1 else 1)
            move = step * (np.arange(len(params)) == j)
            up, down = (at(model.predictors(params + h, exog, offset)) for h in (move, -move))
            gradient[:, j] = shares @ (up - down) / (2 * step)
        return values, gradient
