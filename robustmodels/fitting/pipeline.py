"""The default fit: search a sample, calibrate on a larger one, and extend that to all the rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import total
from robustmodels.calibration import crossfit, distances, mixed, residuals
from robustmodels.calibration.alternation import Assumptions
from robustmodels.calibration.labels import mislabelling
from robustmodels.core.driver import Control
from robustmodels.core.fit import Bulk, Fit
from robustmodels.core.problem import BaseProblem, Estimating
from robustmodels.core.search import (
    SEARCH_ROWS,
    Search,
    read_start,
    rule_for,
    search_size,
    subsample,
)
from robustmodels.weighting import Rule

# The probe's budget. Nearer to one half, chance patterns would pass for the bulk.
PROBE_EPS = 0.4
# So many rows can be chance: to spare in the probe's fit, or rejected beyond the user's budget.
PROBE_SPARE_ROWS = 8
# The calibration learns from this many rows, or from all if they are under twice as many.
PILOT_ROWS = 20_000
# A pilot is refined later, so it need only settle well within its own standard errors.
PILOT_TOLERANCE = 0.1
# Passes over large data are dear and its standard errors tiny, so tol widens up to this factor.
MOST_SLACK = 10


class Pipeline:
    """All that the calibrated fits of one problem share, whatever their budget.

    Attributes
    ----------
    sample, pilot : problems
        The rows that are searched, and those that the calibration learns from. Either may be the
        whole problem, and neither has frequency weights.
    """

    def __init__(
        self,
        problem: BaseProblem,
        rule: Rule,
        assume: Assumptions,
        control: Control,
        start: Any,
        seed: Any,
    ) -> None:
        self.problem, self.assume, self.control = problem, assume, control
        self.calibration = calibration_for(problem)
        rng, size = np.random.default_rng(seed), search_size(problem)
        # What is learned must not hang on the user's seed.
        self.pilot = subsample(problem, max(PILOT_ROWS, size), np.random.default_rng(0))
        self.sample = subsample(self.pilot, size, rng)
        self.rule = rule_for(rule, self.sample).adjusted(floor=self.sample.noise_floor())
        self.search = Search(self.sample, read_start(problem, start), rng)
        self._raced: dict[float, list[Any]] = {}

    def fit(self, eps: float) -> Fit:
        """Fit all the rows, under a wider budget if the data proves to need one."""
        if self._can_probe(eps) and (wide := self._probe(eps)):
            return self.finish(wide)
        return self._extend(self._learn(self.pilot, self._bulk(eps)))

    def begin(self, eps: float) -> Fit:
        """Search and calibrate the sample alone."""
        return self._learn(self.sample, self._bulk(eps))

    def finish(self, begun: Fit) -> Fit:
        """Go on from the fit to the sample to that of all the rows."""
        assert begun.bulk is not None
        is_pilot = self.sample is self.pilot
        return self._extend(begun if is_pilot else self._learn(self.pilot, begun.bulk))

    def _can_probe(self, eps: float) -> bool:
        spare = (1 - PROBE_EPS) * self.sample.nobs - self.sample.dimension
        # Labels are not judged by the search's fit, and a wide model fits any 60% of the rows.
        # So may the rows of a few groups, by chance.
        return eps < PROBE_EPS and spare >= PROBE_SPARE_ROWS and self.calibration is residuals

    def _probe(self, eps: float) -> Fit | None:
        """Look with a wider budget, since a fit broken by outliers flags few of them."""
        bulk = self._bulk(PROBE_EPS)
        if self.calibration.doubtful_share(self.sample, bulk) <= eps:
            return None
        fit = self._learn(self.sample, bulk)
        if (fit.rejected_share - eps) * self.sample.nobs <= PROBE_SPARE_ROWS:
            return None
        # A minority that fits closely is the peak of the honest rows, and not their bulk.
        if fit.contamination >= 0.5:
            return None
        # So is a normal core that leaves out, mostly on one side, rows that a tail could hold.
        is_lopsided = abs(np.sign(fit.state.fit.residuals[~fit.kept]).mean()) > 0.5
        if fit.calibration.normal and is_lopsided and self.assume.tails != "family":
            assume, control = self.assume._replace(tests_core=False), self._control_for(self.sample)
            if not self.calibration.calibrate(self.sample, bulk, assume, control).exceeds(eps):
                return None
        # So wide a budget can leave a level nothing but its zeros.
        lost, anyway = (self.sample.review(f).inestimable for f in (fit, self.sample.classical()))
        return fit if lost.sum() <= anyway.sum() else None

    def _bulk(self, eps: float) -> Bulk:
        # One race serves the probe and every budget under it.
        budget = PROBE_EPS if self._can_probe(eps) else eps
        if budget not in self._raced:
            self._raced[budget] = self.search.race(self.rule.adjusted(eps=budget), self.control)
        return self.search.find_bulk(self.rule.adjusted(eps=eps), self.control, self._raced[budget])

    def _learn(self, rows: BaseProblem, bulk: Bulk) -> Fit:
        fit = self.calibration.calibrate(rows, bulk, self.assume, self._control_for(rows))
        return replace(fit, history=bulk.run.history + fit.history, bulk=bulk)

    def _extend(self, pilot: Fit) -> Fit:
        if self.pilot is self.problem:
            return pilot
        pilot = replace(pilot, state=None)
        fit = self.calibration.extend(self.problem, pilot, self._control_for(self.problem))
        earlier = [s if s.stage == "search" else s._replace(stage="pilot") for s in pilot.history]
        return replace(fit, history=earlier + fit.history, bulk=pilot.bulk)

    def _control_for(self, rows: BaseProblem) -> Control:
        whole = total(self.problem.nobs, self.problem.counts)
        if total(rows.nobs, rows.counts) < whole - 1:
            return self.control._replace(tol=max(self.control.tol, PILOT_TOLERANCE))
        slack = np.clip(whole / SEARCH_ROWS, 1, MOST_SLACK)
        return self.control._replace(tol=self.control.tol * slack)


def calibration_for(problem: BaseProblem) -> Any:
    """Return the module that calibrates this kind of problem."""
    if problem.classifier():
        return mislabelling
    if problem.has_random_effects:
        return mixed
    if isinstance(problem, Estimating):
        return crossfit if problem.is_wide else residuals
    return distances
