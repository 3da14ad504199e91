"""The covariance of a classifier that is averaged over models of its labels."""

from dataclasses import replace

import numpy as np

from robustmodels.arrays import Array, total
from robustmodels.calibration.labels.averaging import Average, Candidate
from robustmodels.calibration.labels.scoring import FlipModel
from robustmodels.core.driver import Run, Status
from robustmodels.core.equations import Influence
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.core.labelled import Labelled
from robustmodels.models.binary import BinaryLabels
from robustmodels.weighting import Weighting


def infer(labels: Labelled, fit: Fit) -> InferredFit:
    """Average the models' inverse information, and add the spread between them."""
    problem, average = labels.problem, fit.state or _plain(labels, fit.params)
    model, point = average.candidates[0].model, average.candidates[0].point
    slopes = point.derivatives or model.at(point.params, point.rates).derivatives
    inverses = [np.empty((0, 0))] * len(average.candidates)
    if problem.has_covariance:
        inverses = [each.point.information.inverse() for each in average.candidates]
    reported = inverses[0].shape[1]
    gaps = np.array([each.point.params - fit.params for each in average.candidates])[:, :reported]
    between = (gaps.T * average.probabilities) @ gaps if fit.state else 0.0
    within = np.tensordot(average.probabilities, [inverse[:reported] for inverse in inverses], 1)

    def per_copy(values: Array) -> Array:
        return values if problem.counts is None else values / problem.counts

    scores, leverage = per_copy(slopes.scores), np.zeros(problem.nobs)
    if isinstance(labels, BinaryLabels):
        norms = problem.design.rough_norms(point.information.root)
        scores, leverage = scores[0], norms * per_copy(slopes.curvature[0, 0])
    return InferredFit(
        **vars(replace(fit, state=None).as_calibrated()),
        eta=problem.predictor(fit.params),
        covariance=within / labels.unit + between,
        between_models=between,
        cov_type="model-averaged" if fit.state else "nonrobust",
        influence=Influence(scores, inverses[0], per_copy(slopes.rate_scores).T),
        df_resid=total(problem.nobs, problem.counts) - problem.dimension,
        leverage=leverage,
    )


def _plain(labels: Labelled, params: Array) -> Average:
    """Describe the ordinary fit as the one model that has no flips."""
    model = FlipModel(labels, labels.mass, [], None)
    point = model.at(params, np.empty(0))
    point = point._replace(information=model.scoring_step(point)[-1])
    return Average(
        [Candidate(model, Run(point, Weighting(point.clean), Status.CONVERGED, []), 0.0)],
        np.ones(1),
    )
