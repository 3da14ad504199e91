"""Fit a problem under the product of the weights of its stages, which are fitted apart."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, mean_of, weighted_sum
from robustmodels.calibration.covariates import blamed_columns
from robustmodels.calibration.standardised import Learned
from robustmodels.calibration.ties import Ties
from robustmodels.core.driver import Status
from robustmodels.core.fit import Fit
from robustmodels.inference import sandwich


class Stages(NamedTuple):
    """What the stages learned. `learned`, `ties` and `normal` are those of the last.

    Attributes
    ----------
    first : list of Fit
        The earlier stages, under the final weights.
    blamed : dict
        For each down-weighted row, the column that stands apart; failing that, the response of the
        first stage that rejects it.
    """

    first: list[Fit]
    blamed: dict[int, str]
    learned: Learned
    ties: Ties
    normal: bool
    suspects: tuple[()] = ()


def combined(problem: Any, fits: list[Fit]) -> Fit:
    """Join the calibrated fits of a problem's stages into one of the problem."""
    weights, last = np.prod([fit.weights for fit in fits], axis=0), fits[-1]
    first = [
        replace(stage.review(sandwich.infer(stage, _reweighted(stage, fit, weights))), warnings=())
        for stage, fit in zip(problem.stages[:-1], fits, strict=False)
    ]
    blamed: dict[int, str] = {}
    for stage, fit in zip(problem.stages, fits, strict=True):
        rows, found = np.flatnonzero(~fit.kept), fit.calibration
        columns = blamed_columns(found.suspects, found.wrong, stage.covariates[rows])
        names = np.array([*stage.labels.columns, stage.data.response_name], object)
        blamed = dict(zip(rows.tolist(), names[columns], strict=True)) | blamed
    assert last.bulk is not None
    distances = last.bulk.robust_distance(problem.stages[-1])  # They take in the instruments too.
    return replace(
        _reweighted(problem, last, weights),
        bulk=replace(last.bulk, robust_distance=lambda problem: distances),
        calibration=Stages(first, blamed, found.learned, found.ties, found.normal),
        high_leverage=np.logical_or.reduce(np.array([fit.high_leverage for fit in fits])),
        status=next((f.status for f in fits if f.status is not Status.CONVERGED), last.status),
    )


def _reweighted(problem: Any, fit: Fit, weights: Array) -> Fit:
    """Refit under other weights, with the noise scaled to the new residuals."""
    state = fit.state
    refit = problem.refit(weights, fit.params, None)
    new, old = (max(weighted_sum(weights, f.residuals**2), f.least) for f in (refit, state.fit))
    noise = state.noise._replace(variance=state.noise.variance * new / old)
    return replace(
        fit,
        params=refit.params,
        weights=weights,
        state=state._replace(fit=refit, noise=noise),
        contamination=1 - mean_of(weights, problem.counts),
        rejected_share=mean_of(weights == 0, problem.counts),
    )
