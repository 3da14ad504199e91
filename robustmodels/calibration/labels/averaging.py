"""Fit the candidate models of the labels as far as each deserves, and average them."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from robustmodels.arrays import Array, blockwise
from robustmodels.calibration.labels.candidates import EVEN_FLIPS, NO_FLIPS, SUREST
from robustmodels.calibration.labels.likelihood import FlipLikelihood, Flips
from robustmodels.calibration.labels.scoring import FlipModel, Point
from robustmodels.core.driver import Control
from robustmodels.core.labelled import Labelled
from robustmodels.exceptions import BudgetWarning

# With flips to explain every mistake, slopes could grow for ever. The prior that stops them costs
# mean(eta²) times this.
PRIOR = 0.1
START_RATE = 0.03
# A model this far behind the best holds under 1% of the average.
NEGLIGIBLE = 5.0
# Only the models that matter are iterated beyond this tolerance.
ROUGH_TOLERANCE = 0.1
# An estimated share of flips is this uncertain, so it may pass eps by as much.
BUDGET_MARGIN = 0.03


class Estimate(NamedTuple):
    """What a fit keeps of a candidate: its evidence less the best's, and its parameters."""

    evidence: float
    penalty: float
    params: Array
    rates: Array


class Candidate(NamedTuple):
    """A fitted model. Its evidence is its penalised log-likelihood less a further penalty."""

    model: FlipModel
    point: Point
    penalty: float

    @property
    def evidence(self) -> float:
        return self.point.value - self.penalty

    @property
    def flipped(self) -> float:
        """The expected share of the labels that are wrong."""
        return 1 - self.model.likelihood.mass @ self.point.clean / self.model.likelihood.nobs

    def lightened(self) -> "Candidate":
        """Let go of what only a further step would need."""
        return self._replace(point=self.point.lightened())


class Average(NamedTuple):
    """The candidates that matter, most probable first, with their probabilities."""

    candidates: list[Candidate]
    probabilities: Array

    @property
    def params(self) -> Array:
        return self.probabilities @ [each.point.params for each in self.candidates]

    @property
    def weights(self) -> Array:
        cleans = [each.point.clean for each in self.candidates]
        return blockwise(lambda *parts: (self.probabilities @ parts).clip(0, 1), *cleans)


class Candidates(dict[str, Candidate]):
    """The models fitted so far, by name. The weak prior leaves out the rows of high leverage."""

    def __init__(
        self, labels: Labelled, mass: Array, high_leverage: Array, control: Control
    ) -> None:
        self.labels, self.mass, self.control = labels, mass, control
        self._shrinkage = mass * ~high_leverage
        self._shrinkage *= 2 * PRIOR / self._shrinkage.sum()

    @property
    def leader(self) -> str:
        """The name of the most probable model."""
        return max(self, key=lambda name: self[name].evidence)

    @property
    def best(self) -> Candidate:
        """The most probable model."""
        return self[self.leader]

    def fitted(
        self, penalty: float, flips: list[Flips], start: Array, rates: Any = None
    ) -> Candidate:
        """Fit a model roughly."""
        model = FlipModel(self.labels, self.mass, flips, self._shrinkage if flips else None)
        rates = np.array([START_RATE] * len(flips) if rates is None else rates)
        rough = self.control._replace(tol=max(self.control.tol, ROUGH_TOLERANCE))
        return Candidate(model, model.fit(model.at(start, rates), rough), penalty)

    def with_whole_prior(self, candidate: Candidate) -> Candidate:
        """Charge a model's evidence for the prior on the rows of high leverage too.

        Those may be all that holds a spline's end, which flips would let run off at no cost.
        """
        own, at = candidate.model.likelihood, (candidate.point.params, candidate.point.rates)
        shrinkage = self.mass * (2 * PRIOR / self.mass.sum())
        extra = FlipLikelihood(self.labels, self.mass, own.flips, shrinkage).priors(*at)
        return candidate._replace(penalty=candidate.penalty + max(extra - own.priors(*at), 0))

    def enter(self, name: str, candidate: Candidate) -> None:
        """Add a model; of two with one name, the better stays. Only the leader keeps its rows."""
        if name not in self or candidate.evidence > self[name].evidence:
            self[name] = candidate
        for beaten in self.keys() - {self.leader}:
            self[beaten] = self[beaten].lightened()

    def estimates(self) -> dict[str, Estimate]:
        """Return what a fit keeps of each model."""
        lead = self.best.evidence
        return {
            name: Estimate(each.evidence - lead, each.penalty, each.point.params, each.point.rates)
            for name, each in self.items()
        }

    def average(self) -> Average:
        """Finish the models that matter, and weight them by exp(evidence)."""
        lead = self.best.evidence
        finalists = [
            each._replace(point=self._finish(each, lead))
            for each in self.values()
            if each.evidence >= lead - NEGLIGIBLE
        ]
        finalists.sort(key=lambda each: -each.evidence)
        return Average(finalists, softmax([each.evidence for each in finalists]))

    def enforce_budget(self, eps: float) -> tuple[Warning, ...]:
        """Drop the lopsided models that flip more than `eps` of the labels, or most of a class.

        A missing term looks just like them. Even flips are harder to mimic, and stay.
        """
        objections = {name: self._objection(name, eps) for name in self}
        if all(objections.values()):  # The pilot had none, and ruled the other models out.
            return ()
        leader, lead = self.leader, self.best.evidence
        for name in filter(objections.get, objections):
            del self[name]
        is_plain = lead >= self.best.evidence + NEGLIGIBLE
        return (BudgetWarning(objections[leader]),) if is_plain else ()

    def _objection(self, name: str, eps: float) -> str:
        """Say why a model is not to be believed, however well it fits; nothing if it is."""
        if name in (NO_FLIPS, EVEN_FLIPS):
            return ""
        share, rate = self[name].flipped, self[name].point.rates.max()
        if share > eps + BUDGET_MARGIN:
            return (
                f"The labels would fit better if {share:.1%} of them had been flipped, mostly one "
                f"way. That is more than eps = {eps:g}, so the fit does not assume it. Raise eps "
                "if so many may be wrong; otherwise the model may lack a term."
            )
        # Past a half a class's labels would be mostly wrong, and its slopes could be anything.
        if rate > 0.5 and not name.startswith(SUREST):
            return (
                f"The labels would fit better if {rate:.0%} of one class had been mislabelled. "
                "The fit assumes that most of each class is labelled rightly, so the model may "
                "lack a term, or its link may not suit the data."
            )
        return ""

    def _finish(self, candidate: Candidate, lead: float) -> Point:
        """Iterate a model until its error, times its share of the average, is within tol."""
        tol = self.control.tol * np.exp(lead - candidate.evidence)
        if tol >= min(ROUGH_TOLERANCE, candidate.point.remaining):
            return candidate.point
        return candidate.model.fit(candidate.point, self.control._replace(tol=tol))
