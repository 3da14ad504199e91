"""The `Predictor` of a likelihood of a few linear predictors, such as a zero-inflated count."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.variables import Variables, mentions
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.predictors import Mean, Predictor, Quantity
from robustmodels.models.likelihoods.problem import OutcomeProblem

# The step of a difference, over its scale. A slope's gradient is a second one, and needs as much.
STEP = 1e-4


@dataclass(frozen=True, kw_only=True)
class OutcomePredictor(Predictor):
    """Means, or the probabilities of ratings, with derivatives by differences in the predictors.

    Attributes
    ----------
    problem : OutcomeProblem
    sources : dict
        Under a formula, the variable that each of the second design's own columns holds, by the
        column's position.
    """

    problem: OutcomeProblem
    sources: dict[int, Any]

    @classmethod
    def of(cls, problem: OutcomeProblem) -> "OutcomePredictor":
        """Take the second design's own columns as variables: the formula's, or further ones."""
        variables, width = Variables.of(problem.data), problem.data.exog.shape[1]
        names, columns, sources = problem.covariate_names, problem.covariates, {}
        if problem.model.second and problem.model.second.argument == "exog_precision":
            names = names[:width]  # A precision is no part of the mean.
        if variables.formula is None:
            variables = Variables.of_columns(columns[:, : len(names)], names)
        else:
            frame = variables.frame.copy(deep=False)
            for j in range(width, len(names)):
                same = (name for name in frame if np.array_equal(frame[name], columns[:, j]))
                other = f"{names[j]}[{j}]" if names[j] in frame else names[j]
                sources[j] = next(same, other)
                if sources[j] not in frame:
                    frame[other] = columns[:, j]
            variables = replace(variables, frame=frame)
        outcomes = problem.data.classes or ()
        return cls(variables=variables, problem=problem, sources=sources, outcomes=outcomes)

    def require_whole_effect(self, name: Any) -> None:
        second = self.problem.model.second
        if second is None or not (self.sources and self.variables.columns(name)):
            return
        for title, j in zip(second.names, second.columns, strict=True):
            if self.sources.get(j, name) != name and mentions(title, name):
                raise ValueError(
                    f"the column {title!r} of {second.argument} seems to be made from {name!r}, "
                    "and cannot move with it. Put that term in the formula too, or name only the "
                    "other variables; if it is unrelated, rename the column"
                )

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
        return self.variables.columns(name) + self._own_columns(name)

    def _encode(self, name: Any, rows: pd.DataFrame, values: Any) -> Array:
        main = [self.variables.encode(name, rows, values)] if self.variables.columns(name) else []
        own = [np.full(len(rows), values, float) for _ in self._own_columns(name)]
        return np.column_stack(main + own)

    def _own_columns(self, name: Any) -> list[int]:
        """Find a formula's variable among the columns that the second design adds."""
        return [j for j, source in self.sources.items() if source == name]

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
