"""The covariance of a classifier that is averaged over models of its labels."""

from dataclasses import replace

import numpy as np

from robustmodels.arrays import Array, counted, total
from robustmodels.backends.design import Design
from robustmodels.calibration.labels.averaging import Average, Candidate
from robustmodels.calibration.labels.scoring import FlipModel, Information
from robustmodels.core.driver import Run, Status
from robustmodels.core.equations import SOLE_SUPPORT, Influence
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.core.labelled import Labelled
from robustmodels.inference.estimates import added, covariance_root
from robustmodels.models.binary import BinaryLabels
from robustmodels.weighting import Weighting


def infer(labels: Labelled, fit: Fit) -> InferredFit:
    """Average the models' inverse information, and add the spread between them."""
    problem, average = labels.problem, fit.state or without_flips(labels, labels.mass, fit.params)
    model, point = average.candidates[0].model, average.candidates[0].point
    slopes = point.derivatives or model.at(point.params, point.rates).derivatives
    root = between = inverse = basis = np.empty((0, 0))
    if problem.has_covariance:
        shares, points = np.sqrt(average.probabilities), [c.point for c in average.candidates]
        between = np.array([each.params - fit.params for each in points]).T * shares
        within = (s * _root(each.information) for s, each in zip(shares, points, strict=True))
        root = added(np.hstack(list(within)) / np.sqrt(labels.unit), between)
        basis, shared = point.information.root, point.information.cross @ point.information.root
        rates = point.information.solve_rates(shared)
        inverse = np.vstack([basis + basis @ shared.T @ rates, -rates])

    def per_copy(values: Array) -> Array:
        return values if problem.counts is None else values / problem.counts

    scores, leverage = per_copy(slopes.scores), np.zeros(problem.nobs)
    influence = Influence(scores, inverse, basis, per_copy(slopes.rate_scores).T)
    cov_type = "model-averaged" if fit.state else "nonrobust"
    if isinstance(labels, BinaryLabels):
        norms = problem.design.squared_norms(point.information.root)
        leverage = norms * per_copy(slopes.curvature[0, 0])
        influence = influence._replace(scores=scores[0])
        # Variance weights are not copies, so the information says nothing of the errors.
        if fit.state and problem.has_covariance and problem.data.var_weights is not None:
            moves = influence.rows(problem.design.exog)
            spread = Design(moves).gram(
                counted(1 / (1 - leverage).clip(SOLE_SUPPORT), problem.counts)
            )
            root, cov_type = added(basis @ covariance_root(spread), between), "sandwich"
    return InferredFit(
        **vars(replace(fit, state=None).as_calibrated()),
        eta=problem.predictor(fit.params),
        root=root,
        between_models=between,
        cov_type=cov_type,
        influence=influence,
        df_resid=total(problem.nobs, problem.counts) - problem.dimension,
        leverage=leverage,
    )


def _root(information: Information) -> Array:
    """Return a root of the coefficients' inverse information, with the rates estimated too."""
    root, rates = information.root, information.solve_rates(np.eye(len(information.free)))
    return np.hstack([root, root @ (information.cross @ root).T @ covariance_root(rates)])


def without_flips(labels: Labelled, mass: Array, params: Array) -> Average:
    """Describe the ordinary fit as the one model that has no flips."""
    model = FlipModel(labels, mass, [], None)
    point = model.at(params, np.empty(0))
    point = point._replace(information=model.scoring_step(point)[-1])
    return Average(
        [Candidate(model, Run(point, Weighting(point.clean), Status.CONVERGED, []), 0.0)],
        np.ones(1),
    )
