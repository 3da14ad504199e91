"""Calibrate a classifier by averaging over models of how its labels went wrong.

One label cannot be judged alone, since even an unlikely one is sometimes true. What can be judged
is whether a set of rows holds more unlikely labels than the model allows.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow
from robustmodels.calibration import covariates
from robustmodels.calibration.alternation import Assumptions
from robustmodels.calibration.labels.averaging import (
    NEGLIGIBLE,
    ROUGH_TOLERANCE,
    Candidate,
    Candidates,
    Estimate,
)
from robustmodels.calibration.labels.candidates import (
    EVEN_FLIPS,
    NO_FLIPS,
    among_the_surest,
    costed,
    everywhere,
    rises,
)
from robustmodels.calibration.labels.confusions import confusions
from robustmodels.calibration.labels.likelihood import Flips
from robustmodels.calibration.labels.rival import (
    LONE_PENALTY,
    is_evident,
    is_lone,
    rival_gain,
)
from robustmodels.core.driver import Control
from robustmodels.core.fit import Bulk, Fit, beyond_cutoff
from robustmodels.core.labelled import Labelled, mean_square

# Starts whose predictors are this alike rank the rows the same way.
SAME_DIRECTION = 0.98
# Unasked, flips confined to the surest rows must fill this share of them, as a solid band does.
SOLID = 0.25
# A model that the pilot puts this far behind will not recover on more rows.
RULED_OUT = 11.0

# A model's name, its penalty, its flips, and the parameters and rates to start it from.
Proposal = tuple[str, float, list[Flips], Array, Any]


class LabelModel(NamedTuple):
    """All that the calibration learned: the `Estimate` of each model, and the suspect values."""

    estimates: dict[str, Estimate]
    suspects: list[covariates.Suspects]
    wrong: list[covariates.Suspects]


def calibrate(problem: Any, bulk: Bulk, assume: Assumptions, control: Control) -> Fit:
    """Learn from a problem that has no frequency weights."""
    labels = problem.classifier()
    suspects, wrong, prior = _check_covariates(labels, bulk.eps)
    mass, high_leverage = labels.mass * prior, bulk.high_leverage(problem) | (prior < 0.5)
    # A row that the start predicts wildly would have no slope by which to bring the fit back.
    start = problem.rough().solve(prior * np.ones(problem.nobs), None)
    models = Candidates(labels, mass, high_leverage, control)
    models.enter(NO_FLIPS, models.fitted(0.0, [], start))
    plain = models[NO_FLIPS].lightened()
    rival = cache(lambda: max(rival_gain(labels, mass, plain.point.params), 0))

    if assume.labels != "trusted":
        # Wrong labels may have bent the plain fit. The search sharpens its slopes, by dropping
        # the rows that contradict them.
        origins = [plain.point.params]
        if _is_distinct(labels, ~high_leverage, bulk.run.params / 2, origins[0]):
            origins.append(bulk.run.params / 2)
        for name, penalty, flips, origin, rates in _proposals(
            models, origins, assume.labels == "noisy"
        ):
            candidate = models.with_whole_prior(models.fitted(penalty, flips, origin, rates))
            if assume.labels == "auto":
                candidate = _unasked(candidate, plain, rival)
            models.enter(name, candidate)
    return _fit(models, bulk.eps, prior, high_leverage, suspects, wrong)


def extend(problem: Any, pilot: Fit, control: Control) -> Fit:
    """Refit to all the rows the models that the fit to a sample leaves open."""
    assert pilot.bulk is not None
    labels, (estimates, suspects, wrong) = problem.classifier(), pilot.calibration
    prior = covariates.cell_weights(problem, wrong, pilot.params, labels.unit)
    high_leverage = pilot.bulk.high_leverage(problem) | (prior < 0.5)
    wanted = {name: each for name, each in estimates.items() if each.evidence > -RULED_OUT}

    models = Candidates(labels, labels.mass * prior, high_leverage, control)
    named = {NO_FLIPS: [], **{name: flips for name, _, flips in everywhere(labels, models.mass)}}
    if wanted.keys() - named.keys():
        mu = _probabilities(labels, pilot.params)
        for name, _, bands in among_the_surest(labels, models.mass, mu, 0.0):
            named[name] = [band.flips for band in bands]
        for name, _, matrices, _ in confusions(mu, labels.classes, models.mass):
            named[name] = costed(labels, models.mass, matrices)
    for name in sorted(wanted.keys() & named.keys(), key=lambda name: -wanted[name].evidence):
        _, penalty, params, rates = wanted[name]
        rates = rates if len(rates) == len(named[name]) else None
        models.enter(name, models.fitted(penalty, named[name], params, rates))
    if not models:
        models.enter(NO_FLIPS, models.fitted(0.0, [], pilot.params))
    return _fit(models, pilot.bulk.eps, prior, high_leverage, suspects, wrong, pilot.warnings)


def first_weights(problem: Any, eps: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return rough parameters and weights, from the two simplest models of the labels."""
    labels, prior = problem.classifier(), _check_covariates(problem.classifier(), eps)[2]
    high_leverage = beyond_cutoff(problem.robust_distance(rng)(problem), eps, problem.counts) | (
        prior < 0.5
    )
    start = problem.rough().solve(prior * ~high_leverage * 1.0, None)
    models = Candidates(labels, labels.mass * prior, high_leverage, Control(100, ROUGH_TOLERANCE))
    for name, _, flips in [(NO_FLIPS, 0.0, []), next(everywhere(labels, models.mass))]:
        models.enter(name, models.fitted(0.0, flips, start))
    return models.best.point.params, models.best.point.clean * prior


def _check_covariates(labels: Labelled, eps: float) -> tuple[list[Any], list[Any], PerRow]:
    """Return the suspect values, the wrong ones, and the probability that a row has none."""
    problem = labels.problem
    suspects = covariates.find_suspects(problem, eps, covariates.LEAST_GAIN_FOR_LABELS)
    if not suspects:
        return [], [], 1.0
    weights = 1.0 * np.greater_equal(covariates.cell_weights(problem, suspects), 0.5)
    params = problem.solve(weights, None)
    wrong = covariates.confirm(problem, suspects, weights, params, labels.unit)
    prior = covariates.cell_weights(problem, wrong)
    if wrong:
        params = problem.solve(prior, params)
        prior = covariates.cell_weights(problem, wrong, params, labels.unit)
    return suspects, wrong, prior


def _proposals(models: Candidates, origins: list[Array], noisy: bool) -> Iterator[Proposal]:
    """List the models worth fitting, in the light of those that have been fitted by then."""
    labels, mass, plain = models.labels, models.mass, models[NO_FLIPS].evidence
    for origin in origins:
        mu = _probabilities(labels, origin)
        for name, penalty, flips in everywhere(labels, mass):
            wanted = name == EVEN_FLIPS or noisy and origin is origins[0]
            # If some rate would not rise from zero, the model is just a simpler one.
            if wanted and all(rises(labels, mass, each, mu) for each in flips):
                yield name, penalty, flips, origin, None
        lead = models.best.evidence - plain
        for name, penalty, bands in among_the_surest(labels, mass, mu, 0 if noisy else SOLID):
            flips, rates, gains = map(list, zip(*bands, strict=True))
            # The gain is measured with the coefficients held still; freeing them adds to it.
            if 2 * sum(gains) > lead + penalty - NEGLIGIBLE + 1:
                yield name, penalty, flips, origin, rates
    if not noisy and EVEN_FLIPS not in models:
        return
    names = [models.leader, EVEN_FLIPS] if noisy else [EVEN_FLIPS]
    best = max((models[name].point for name in names if name in models), key=lambda at: at.value)
    mu, rate = _probabilities(labels, best.params), None if noisy else best.rates[0]
    for name, penalty, matrices, rates in confusions(mu, labels.classes, mass, rate):
        yield name, penalty, costed(labels, mass, matrices), best.params, rates


def _unasked(candidate: Candidate, plain: Candidate, rival: Callable[[], float]) -> Candidate:
    """Raise a model's penalty by what it takes to believe flips that the user has not spoken of."""
    model, point, penalty = candidate.model, candidate.point, candidate.penalty
    if point.value - penalty < plain.evidence - NEGLIGIBLE:
        penalty = np.inf
    elif is_lone(model, point):
        penalty += LONE_PENALTY
    else:
        # The rival has no prior to pay for, so the two are compared without.
        priors = model.likelihood.priors(point.params, point.rates)
        penalty += max(rival() - priors, 0) if is_evident(model, point) else np.inf
    return candidate._replace(penalty=penalty)


def _probabilities(labels: Labelled, params: Array) -> Array:
    return labels.probabilities(labels.predictor(params))[0]


def _is_distinct(labels: Labelled, rows: Array, params: Array, other: Array) -> bool:
    """Whether some parameters rank these rows unlike the others do, or far more sharply."""
    own, others = (labels.shrunk(labels.predictor(each))[:, rows] for each in (params, other))
    own, others = (eta - eta.mean(axis=1, keepdims=True) for eta in (own, others))
    square = mean_square(labels.nclasses)
    length, other_length = (np.sqrt(np.vdot(eta, square @ eta)) for eta in (own, others))
    return np.vdot(own, square @ others) < SAME_DIRECTION * length * max(other_length, length / 2)


def _fit(
    models: Candidates,
    eps: float,
    prior: PerRow,
    high_leverage: Array,
    suspects: list[covariates.Suspects],
    wrong: list[covariates.Suspects],
    warnings: tuple[Warning, ...] = (),
) -> Fit:
    warnings = models.enforce_budget(eps) or warnings
    average = models.average()
    point, weights = average.candidates[0].point, average.weights * prior
    mass = models.labels.mass
    share = 1 - weights @ mass / mass.sum()
    return Fit(
        params=average.params,
        weights=weights,
        status=point.status,
        history=list(point.history),
        calibrated=True,
        contamination=share,
        rejected_share=share,
        high_leverage=high_leverage,
        warnings=warnings,
        calibration=LabelModel(models.estimates(), suspects, wrong),
        state=average,
    )
