"""Two-stage least squares."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from robustmodels.arrays import Array
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit
from robustmodels.core.problem import Estimating
from robustmodels.data import Labels, RegressionData
from robustmodels.data.columns import abridged
from robustmodels.data.panel import PanelData
from robustmodels.models.absorbed import Absorbed
from robustmodels.models.regression import Regression


class Instrumented(Estimating):
    """A linear model, some of whose columns are replaced by what instruments predict of them.

    Its rows are weighed by its `stages`, which are ordinary regressions: each endogenous column on
    the instruments, and the response on all the columns. Neither's residual depends on the
    instruments, so rejecting rows by them leaves the instruments valid.

    Attributes
    ----------
    structural : Regression
        The response on the regressors.
    endogenous : list of int
        The positions of the instrumented columns.
    excluded : list of int
        The positions, in a first stage, of the instruments that are not regressors.
    """

    divisible = True

    def __init__(self, panel: PanelData) -> None:
        data, instruments = panel.regression, panel.instruments
        assert instruments is not None
        self.structural = self._regression(panel, data)
        if not self.structural.family.is_linear:
            raise ValueError("instruments need a linear model; leave family out")
        self.nobs, self.counts, self.endog = len(data.endog), data.counts, data.endog
        names, known = data.labels.columns, instruments.labels.columns
        self.endogenous = [j for j, name in enumerate(names) if name not in known]
        self.excluded = [j for j, name in enumerate(known) if name not in names]
        endogenous = [names[j] for j in self.endogenous]
        if not endogenous:
            raise ValueError(f"{data.formula!r} instruments no column that is not also exogenous")

        joint = replace(
            instruments,
            exog=np.hstack([instruments.exog, data.exog[:, self.endogenous]]),
            labels=replace(data.labels, columns=known + endogenous),
        )
        first = replace(instruments, offset=None, formula=None)
        outcome = self._regression(panel, joint)
        self._require_identified(outcome, endogenous)
        firsts = [
            replace(first, endog=data.exog[:, j], response_name=names[j]) for j in self.endogenous
        ]
        self.stages = [*(self._regression(panel, each) for each in firsts), outcome]

    @property
    def labels(self) -> Labels:
        return self.structural.labels

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.structural.dimension

    def has_spare_rows(self, eps: float) -> bool:
        return self.stages[-1].has_spare_rows(eps)

    def check(self, eps: float) -> None:
        self.stages[-1].check(eps)

    def take(self, rows: Array) -> Self:
        part = copy(self)
        part.nobs, part.counts, part.endog = len(rows), None, self.endog[rows]
        part.structural = self.structural.take(rows)
        part.stages = [stage.take(rows) for stage in self.stages]
        return part

    def loss(self, params: Array) -> Array:
        return self.structural.loss(params)

    def residuals(self, params: Array) -> tuple[Array, Array]:
        return self.structural.residuals(params)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        return self._second_stage(weights)[1]

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        second, params = self._second_stage(weights)
        state = second.refit(weights, params, None)
        return state._replace(work=(second, state.work))

    def equations(self, state: Linearisation) -> Equations:
        second, work = state.work
        return second.equations(state._replace(work=work))

    def classical_scale(self, dispersion: float) -> float:
        return dispersion

    def review(self, fit: Fit) -> Fit:
        return self.structural.review(fit)

    def _regression(self, panel: PanelData, data: RegressionData) -> Regression:
        return Regression(data)

    def _second_stage(self, weights: Array) -> tuple[Regression, Array]:
        """Return the regression on the predicted columns, and its coefficients.

        Its offset holds what the predictions miss, so that its residuals are the structural ones.
        """
        second, missed = copy(self.structural), np.zeros_like(self.structural.design.exog)
        for j, stage in zip(self.endogenous, self.stages, strict=False):
            first = stage.refit(weights, stage.solve(weights), None)
            missed[:, j] = stage.endog - first.predictor
        second.design = second.design.like(second.design.exog - missed)
        params = second.refit(weights, second.solve(weights), None).params
        second.offset = second.offset + missed @ params
        return second, params

    def _require_identified(self, outcome: Regression, endogenous: list[str]) -> None:
        regressors, aliased = self.labels.columns, self.structural.design.aliased
        if lost := [regressors[j] for j in self.endogenous if aliased[j]]:
            raise ValueError(
                f"cannot instrument {abridged(lost)}: the effects or the other regressors explain "
                "all of it"
            )
        names, aliased = outcome.labels.columns, outcome.design.aliased
        idle = [names[j] for j in self.excluded if aliased[j]]
        if (usable := len(self.excluded) - len(idle)) < len(endogenous):
            cause = f" The effects or the other columns explain all of {abridged(idle)}."
            raise ValueError(
                f"too few instruments for {abridged(endogenous)}: {len(endogenous)} needed besides "
                f"the regressors, and {usable} found.{cause * bool(idle)}"
            )


class AbsorbedInstrumented(Instrumented):
    """Two-stage least squares with the same effects absorbed in both stages."""

    @property
    def units(self) -> Array | None:  # type: ignore[override]
        return self.structural.units

    def _regression(self, panel: PanelData, data: RegressionData) -> Regression:
        return Absorbed(replace(panel, regression=data))
