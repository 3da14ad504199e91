"""Cox's proportional hazards model: row i has the hazard λ(t)·exp(xᵢβ + offsetᵢ).

Each stratum has its own baseline λ, of any form. The coefficients maximise the weighted partial
likelihood, in which a row's weight multiplies both its event and its place in the risk sets.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, PerRow, pick, quantile
from robustmodels.backends.ascent import bounded
from robustmodels.backends.design import Design
from robustmodels.backends.risk_sets import (
    Baseline,
    PartialLikelihood,
    RiskSets,
    Spells,
    Terms,
)
from robustmodels.core.driver import Status
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit
from robustmodels.core.labelled import DEVIANCE_FLOOR
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.core.search import SEARCH_ROWS
from robustmodels.data import Labels
from robustmodels.data.survival import SurvivalData
from robustmodels.models.estimability import undetermined, with_inestimable
from robustmodels.models.follow_up import Exits, FollowUp
from robustmodels.models.maximum_likelihood import MaximumLikelihood

# A time is judged at a log risk of at most this many deviations above the median. Further out, an
# effect may level off, and then an ordinary time would look too long.
HIGHEST_RISK = 2.0


@dataclass(frozen=True)
class Hazards:
    """Coefficients, with the baselines that they and zeros give. As an array, the coefficients.

    `ceiling` is the highest predictor at which a time is judged.
    """

    coef: Array
    baseline: Baseline
    null: Baseline
    ceiling: float

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.coef, dtype, copy=copy)


class Cox(MaximumLikelihood):
    """Times to an event, with strata and delayed entry.

    Attributes
    ----------
    data : SurvivalData
        The whole data as it was read, which `take` leaves alone.
    origins : tuple of ndarray
        For each stratum, the columns and offset of the typical row whose hazard is the baseline.
    """

    has_weak_rows = True

    def __init__(self, data: SurvivalData) -> None:
        self.data, regression = data, data.regression
        self.design, (self.nobs, self.dimension) = Design(regression.exog), regression.exog.shape
        self.spells = Spells(regression.endog, data.event, data.entry, data.strata)
        self.offset: PerRow = 0.0 if regression.offset is None else regression.offset
        self.follow_up = FollowUp.of(self.spells)
        with np.errstate(over="ignore"):
            rows = _typical_rows(self.design, data.strata)
        self.origins = regression.exog[rows], np.broadcast_to(self.offset, self.nobs)[rows]
        # A sample of rows from small strata, such as matched pairs, would hold no comparisons.
        if data.strata is not None and np.bincount(data.strata).max() < SEARCH_ROWS / 10:
            self.units = data.strata

    @property
    def labels(self) -> Labels:
        return self.data.regression.labels

    @property
    def endog(self) -> Array:  # type: ignore[override]
        return self.spells.time

    @cached_property
    def centred(self) -> tuple[Design, PerRow]:
        """The design and the offset, less those of each stratum's origin."""
        strata = 0 if self.spells.strata is None else self.spells.strata
        exog, offset = (origin[strata] for origin in self.origins)
        return Design(np.subtract(self.covariates, exog, order="F")), self.offset - offset

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets(self.spells, self.data.ties == "efron")

    @cached_property
    def exits(self) -> Exits:
        return self.follow_up.exits(self.spells)

    def predictor(self, coef: Array) -> Array:
        """Return each row's log hazard ratio against its stratum's origin."""
        design, offset = self.centred
        return bounded(design.times(coef) + offset)

    def cumulative_hazard(self, coef: Array, baseline: Baseline) -> Array:
        """Return each row's hazard from the origin of time up to its own time."""
        last = self.spells.locate(baseline.keys, self.endog)
        return np.exp(self.predictor(coef)) * baseline.cumulative[last]

    def likelihood(self, weights: Array, params: Any) -> PartialLikelihood:
        return PartialLikelihood(Terms(self.risk_sets, weights), *self.centred, np.asarray(params))

    def loss(self, params: Hazards) -> Array:
        """Return twice each row's log-likelihood under zero coefficients, less that under these.

        The baseline's jumps cancel from the difference, so it serves for rows outside the fit too.
        """

        def loglike(coef: Array, baseline: Baseline) -> Array:
            eta, last = self.predictor(coef), self.spells.locate(baseline.keys, self.endog)
            chosen = self.spells.event * (eta - baseline.log_sums[last])
            return chosen - np.exp(eta) * baseline.exposure(self.spells)

        return 2 * (loglike(0 * params.coef, params.null) - loglike(params.coef, params.baseline))

    def read_start(self, params: Any) -> Hazards:
        return self._params(self.likelihood(np.ones(self.nobs), super().read_start(params)))

    def with_rows(self, design: Design, spells: Spells, offset: PerRow) -> Self:
        """Return the same model of other rows."""
        other = copy(self)
        other.design, other.spells, other.offset, other.nobs = design, spells, offset, design.nobs
        other.units = None if self.units is None else spells.strata
        for derived in ("centred", "risk_sets", "exits"):
            vars(other).pop(derived, None)
        return other

    def take(self, rows: Array) -> Self:
        return self.with_rows(
            self.design.take(rows), self.spells.take(rows), pick(self.offset, rows)
        )

    def with_covariates(self, covariates: Array) -> Self:
        return self.with_rows(Design(covariates), self.spells, self.offset)

    def noise_floor(self) -> float:
        # A colder search keeps only the rows that it can put in order, and runs off to infinity.
        return 2 * DEVIANCE_FLOOR

    def starts(self, rng: np.random.Generator) -> Iterator[Hazards]:
        # A handful of rows can be put in order exactly, so their fit would be infinite.
        yield self.solve(np.ones(self.nobs))

    def residuals(self, params: Any) -> tuple[Array, Array]:
        """Return the cube root of each row's hazard of ending, standardised (Wilson–Hilferty).

        It is nearly normal, and is never below -8/3, so no death is too early to be honest.
        """
        eta = self.predictor(params.coef)
        risk = np.exp(eta.clip(max=params.ceiling))
        return 3 * np.cbrt(self.exits.hazard(params.baseline, risk)) - 8 / 3, eta

    def equations(self, state: Linearisation) -> Equations:
        leverage = state.leverage * state.work.expected.clip(1)
        return super().equations(state)._replace(leverage=leverage, squares=np.ones(self.nobs))

    def _first_point(self, weights: Array, start: Any) -> PartialLikelihood:
        null = self.likelihood(weights, np.zeros(self.dimension))
        point = null if start is None else null.moved(np.asarray(start))
        # A row that has just come back may have a risk that swamps all the others.
        return point if point.loss <= null.loss else null

    def _params(self, point: PartialLikelihood) -> Hazards:
        eta = np.log(point.risk)
        centre = quantile(eta, 0.5)
        ceiling = centre + HIGHEST_RISK * quantile(np.abs(eta - centre), 0.5) / MAD_OF_NORMAL
        return Hazards(point.coef, point.baseline, point.moved(-point.coef).baseline, ceiling)

    def _scores(self, state: Linearisation) -> Array:
        scores = state.work.schoenfeld_residuals()
        scores -= state.work.expected[:, None] * state.work.deviations
        return scores

    def _leverage(self, point: PartialLikelihood, params: Any, residuals: Array) -> Array:
        # A row's information grows with its hazard, but its residual's sensitivity hardly does.
        return point.expected.clip(0, 1) * Design(point.deviations).squared_norms(point.root)

    def _name_inestimable(self, fit: Fit, diverging: Array, loose: Array) -> Fit:
        cause = (
            "The partial likelihood has no maximum in it: its rows have no events, or have them "
            "all before the other rows, or are never at risk beside them."
        )
        causes = undetermined(self.centred[0], fit.kept) | {cause: diverging | loose}
        fit = replace(fit, status=Status.DIVERGING) if diverging.any() else fit
        return with_inestimable(fit, self.labels.columns, causes)


def _typical_rows(design: Design, strata: Array | None) -> Array:
    """Choose a row near the medians in each stratum. A mean could be a missing code's."""
    centre = np.median(design.subsample, axis=0)
    units = np.abs(design.subsample - centre).mean(axis=0)
    distances = design.squared_norms(np.diag(1 / np.where(units > 0, units, 1)), centre)
    if strata is None:
        return np.array([distances.argmin()])
    return pd.Series(distances).groupby(strata).idxmin().to_numpy()
