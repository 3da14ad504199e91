"""Calibrate a regression through its leave-one-out deviance residuals."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from robustmodels.arrays import Array, blockwise, pick, quantile
from robustmodels.calibration.mixture import (
    LEAST_BLOC,
    SEED_RESIDUAL,
    Mixture,
    shares,
)
from robustmodels.calibration.regression import start
from robustmodels.calibration.regression.standardised import Standardised, State
from robustmodels.core.driver import Control, Run, alternate, one_step
from robustmodels.core.fit import Bulk, Fit
from robustmodels.inference.regression_fit import RegressionFit
from robustmodels.inference.sandwich import sandwich

if TYPE_CHECKING:
    from robustmodels.models.regression import Regression

# Far rows are a cluster if most have this many times the leverage of the outer near rows.
BLOC_GAP = 3.0


def calibrate(problem: Regression, bulk: Bulk, control: Control, pilot: Any) -> Fit:
    """Run the driver on the standardised problem, and attach the sandwich."""
    mixture = Mixture(bulk.eps, bulk.far(problem), problem.counts, pilot and pilot.curve)
    tied = start.tied_rows(problem)
    wrapper, state = _first_pass(problem, mixture, bulk, pilot, tied)
    begin: State | Run = state
    if pilot:  # Its curve makes this a full pass, which the driver can continue from.
        begin = one_step(wrapper, state.weights, state, state.move, "calibration")
    state, _, status, history = alternate(wrapper, mixture, begin, control, "calibration")
    del begin  # It holds several numbers per row.
    return RegressionFit(
        params=np.append(state.params, state.family.dispersion * state.family.reports_dispersion),
        eta=state.eta,
        weights=state.weights,
        status=status,
        history=history,
        calibrated=True,
        far=mixture.far,
        family=state.family,
        df_resid=state.df,
        curve=mixture.curve,
        tied=tied,
        ruler=wrapper.ruler,
        is_exact=state.family.has_scale and state.family.scale <= wrapper.least,
        **shares(state.weights, problem.counts),
        **sandwich(problem, state, mixture),
    )


def doubtful_share(problem: Regression, bulk: Bulk) -> float:
    """Return the share of rows that stand out from the search's fit."""
    eta, far = problem.predictor(bulk.run.params), bulk.far(problem)
    family = start.initial_family(problem, eta, ~far)
    return float(
        np.mean(np.abs(family.residuals(problem.endog, eta, problem.size)) > SEED_RESIDUAL)
    )


def _first_pass(
    problem: Regression, mixture: Mixture, bulk: Bulk, pilot: Any, tied: Array | None
) -> tuple[Standardised, State]:
    """Weight the rows by the pilot's fit or else the search's, and take one step."""
    far, params = mixture.far, (pilot or bulk.run).params[: problem.design.ncols]
    eta = problem.predictor(params)
    family = pilot.family if pilot else start.initial_family(problem, eta, ~far, bulk.eps)
    least = problem.rounding_scale(params) if family.has_scale else 1.0
    ruler = 0.0 if tied is None else start.untied_scale(problem, eta, tied)
    wrapper = Standardised(problem, mixture, least, ruler)
    if family.has_scale:
        family = family.with_dispersion((max(family.scale, wrapper.ruler),))

    if pilot:
        weights = mixture.evaluate(blockwise(family.residuals, problem.endog, eta, problem.size))
    else:
        weights, params, eta = start.first_weights(problem, family, params, eta, far)
    state = wrapper.advance(weights, params, family, eta, None)
    if _stand_apart(state.spans, far):
        remote = problem.endog[far], state.eta[far], pick(problem.size, far)
        mixture.watch_for_bloc(state.spans[far] * family.declared().score_and_curvature(*remote)[1])
    return wrapper, state


def _stand_apart(spans: Array, far: Array) -> bool:
    """Whether the far rows are a cluster. A mere tail that misses together shows a bent model."""
    if np.count_nonzero(far) < LEAST_BLOC or far.all():
        return False
    rows = slice(None, None, len(far) // 10_000 + 1)
    nearby = spans[rows][~far[rows]]
    return len(nearby) > 0 and quantile(spans[far], 0.25) > BLOC_GAP * quantile(nearby, 0.95)
