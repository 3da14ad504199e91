"""The covariance of a classifier that is averaged over models of its labels."""

from dataclasses import replace

import numpy as np

from robustmodels.arrays import Array, counted, total
from robustmodels.backends.design import Design
from robustmodels.calibration.labels.averaging import Average, Candidate
from robustmodels.calibration.labels.scoring import FlipModel, Information
from robustmodels.core.equations import SOLE_SUPPORT, Influence
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.core.labelled import Labelled
from robustmodels.inference.estimates import added, covariance_root
from robustmodels.models.binary import BinaryLabels


def infer(labels: Labelled, fit: Fit) -> InferredFit:
    """Average the models' inverse information, and add the spread between them."""
    problem, average = labels.problem, fit.state or without_flips(labels, labels.mass, fit.params)
    leader = average.candidates[0]
    point = leader.model.informed(leader.point)
    slopes = point.derivatives
    root = between = inverse = basis = np.empty((0, 0))
    if problem.has_covariance:
        shares, others = np.sqrt(average.probabilities), average.candidates[1:]
        between = np.array([c.point.params - fit.params for c in average.candidates]).T * shares
        roots = [_root(point.information)]
        roots += [_root(c.model.informed(c.point).information) for c in others]
        within = (share * each for share, each in zip(shares, roots, strict=True))
        root = added(np.hstack(list(within)) / np.sqrt(labels.unit), between)
        basis, shared = point.information.root, point.information.cross @ point.information.root
        rates = point.information.solve_rates(shared)
        inverse = np.vstack([basis + basis @ shared.T @ rates, -rates])

    def per_copy(values: Array) -> Array:
        return values if problem.counts is None else values / problem.counts

    scores = per_copy(slopes.scores)
    influence = Influence(scores, inverse, basis, per_copy(slopes.rate_scores).T)
    cov_type = "model-averaged" if fit.state else "nonrobust"
    if isinstance(labels, BinaryLabels):
        leverage = problem.design.squared_norms(point.information.root)
        leverage *= per_copy(point.information.model.curvature)
        influence = influence._replace(scores=scores[0])
        # Variance weights are not copies, so the information says nothing of the errors.
        if fit.state and problem.has_covariance and problem.data.var_weights is not None:
            moves = influence.rows(problem.design.exog)
            spread = Design(moves).gram(
                counted(1 / (1 - leverage).clip(SOLE_SUPPORT), problem.counts)
            )
            root, cov_type = added(basis @ covariance_root(spread), between), "sandwich"
    else:
        leverage = np.zeros(problem.nobs)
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
    point = model.informed(model.at(params, np.empty(0)))
    return Average([Candidate(model, point, 0.0)], np.ones(1))
