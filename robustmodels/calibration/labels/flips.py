"""Calibrate a classifier by averaging over accounts of how its labels were flipped.

One label cannot be judged alone, since even an unlikely one is sometimes true. What can be judged
is whether a set of rows holds more unlikely labels than the model allows.
"""

from typing import Any

import numpy as np

from robustmodels.arrays import Array, mean_of
from robustmodels.calibration.labels.accounts import (
    FAR_FLIPS,
    NO_FLIPS,
    SUREST,
    among_the_surest,
    costed_channels,
    everywhere,
    rises,
)
from robustmodels.calibration.labels.classifier import Labelled
from robustmodels.calibration.labels.confusions import confusions
from robustmodels.calibration.labels.contest import NEGLIGIBLE, ROUGH_TOLERANCE, Account, Contest
from robustmodels.core.driver import Control
from robustmodels.core.fit import Bulk, Fit

# Starts whose predictors are this alike rank the rows the same way.
SAME_DIRECTION = 0.98


def calibrate(labels: Labelled, bulk: Bulk, control: Control, pilot: Any) -> Fit:
    """Fit every account that could matter, and average them."""
    far = bulk.far(labels.problem)
    contest = Contest(labels, far, control, pilot.accounts if pilot else {})
    start = pilot.params if pilot else labels.problem.rough().solve(1.0 * ~far, None)
    base = contest.enter_plain(start)
    start = base.point.params if base else start
    near = ~contest.far

    mu = _chances(labels, start) if base else None
    for name, charge, channels in everywhere(labels, near):
        # If some rate would not rise from zero, the account is just a simpler one.
        if contest.is_open(name) and (mu is None or all(rises(labels, c, mu) for c in channels)):
            contest.enter(name, channels, charge, start)
    targeted = [NO_FLIPS, FAR_FLIPS, *(name for name in contest.pilot if name.startswith(SUREST))]
    if any(map(contest.is_open, targeted)):
        _enter_surest(contest, start, _chances(labels, start) if mu is None else mu, base)
    # The search sharpens its slopes by dropping the rows that contradict them.
    if not pilot and _ranks_differently(labels, start, searched := bulk.run.params / 2):
        _enter_surest(contest, searched, _chances(labels, searched), base)
        _enter_even(contest, searched)
    if labels.nclasses > 2:
        _enter_confusions(contest, pilot)
    # All the rows may disown every account that the pilot left open.
    if all(contest.objection(name, bulk.eps) for name in contest.accounts):
        _enter_even(contest, start)
    return labels.report(contest.average(far, bulk.eps))


def first_verdict(labels: Labelled, far: Array, maxiter: int) -> tuple[Array, Array]:
    """Return rough parameters and weights, from the few simplest accounts of the labels."""
    contest = Contest(labels, far, Control(maxiter, ROUGH_TOLERANCE), {})
    contest.enter_plain(labels.problem.rough().solve(1.0 * ~far))
    _enter_even(contest, contest.best.params)
    return contest.best.params, contest.best.clean


def _enter_even(contest: Contest, start: Array) -> None:
    name, charge, channels = next(everywhere(contest.labels, ~contest.far))
    contest.enter(name, channels, charge, start)


def _enter_surest(contest: Contest, origin: Array, mu: Array, base: Account | None) -> None:
    """Fit the accounts of flips among `origin`'s surest rows that could catch the leader."""
    lead = contest.lead - base.evidence if base else 0.0
    labels, near = contest.labels, ~contest.far
    explained = 1 - mean_of(contest.best.clean, labels.mass * near) if contest.accounts else 0.0
    for name, charge, suspicions in among_the_surest(labels, near, mu, explained):
        channels, rates, gains = map(list, zip(*suspicions, strict=True))
        # The gain is measured with the coefficients held still; freeing them adds to it.
        if 2 * sum(gains) > lead + charge - NEGLIGIBLE + 1 and contest.is_open(name):
            contest.enter(name, channels, charge, origin, rates)


def _enter_confusions(contest: Contest, pilot: Any) -> None:
    """Fit the accounts that name pairs of classes, as the best fit so far ranks them."""
    labels, near = contest.labels, ~contest.far
    start = pilot or contest.best
    mu = _chances(labels, start.params)
    for name, charge, flows, rates in confusions(mu, labels.classes, labels.mass * near):
        if contest.is_open(name):
            contest.enter(name, costed_channels(labels, flows, near), charge, start.params, rates)


def _chances(labels: Labelled, params: Array) -> Array:
    return labels.probabilities(labels.predictor(params))[0]


def _ranks_differently(labels: Labelled, one: Array, other: Array) -> bool:
    first, second = (labels.shrunk(labels.predictor(params)) for params in (one, other))
    first, second = (eta - eta.mean(axis=1, keepdims=True) for eta in (first, second))
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return not np.vdot(first, second) >= SAME_DIRECTION * lengths
