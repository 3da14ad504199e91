"""The default fit: search a subsample, calibrate it, and refine on ever more rows."""

from copy import copy, deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from robustmodels.arrays import total
from robustmodels.core.driver import Control
from robustmodels.core.fit import Bulk, Fit
from robustmodels.core.problem import Calibratable
from robustmodels.core.search import (
    SEARCH_ROWS,
    Search,
    read_start,
    rule_for,
    search_size,
    subsample,
)
from robustmodels.weighting import Rule

# The budget of the second look. Nearer to one half, chance patterns would pass for the bulk.
PROBE_EPS = 0.4
# With fewer spare rows than this, some 60% of clean data fits too well by chance.
PROBE_SPARE_ROWS = 8
# Each stage has this many times the rows of its pilot, so all the pilots cost under one pass.
STAGE_GROWTH = 30
# A pilot is refined later, so it need only settle well within its own standard errors.
PILOT_TOLERANCE = 0.1
# Passes over large data are dear and its standard errors tiny, so tol widens up to this factor.
MOST_SLACK = 10


class Pipeline:
    """All that the calibrated fits of one problem share, whatever their budget.

    Attributes
    ----------
    stages : list of problems
        Nested subsamples, from the one that is searched up to the whole problem.
    """

    def __init__(
        self, problem: Calibratable, rule: Rule, control: Control, start: Any, seed: Any
    ) -> None:
        rng = np.random.default_rng(seed)
        self.control, self.stages = control, _stages(problem, rng)
        sample = self.stages[0]
        self.rule = rule_for(rule, sample).adjusted(floor=sample.noise_floor())
        self.search = Search(sample, read_start(problem, start), rng)

    def fit(self, eps: float) -> Fit:
        """Fit all the rows, under a wider budget if the data proves to need one."""
        fit = self.begin(eps)
        fit = self._probe(eps) or fit
        for stage in self.stages[1:]:
            fit = self.refine(fit, stage)
        return fit

    def begin(self, eps: float) -> Fit:
        """Search and calibrate the first stage."""
        return self._calibrate_first(self._find_bulk(eps))

    def refine(self, pilot: Fit, stage: Calibratable) -> Fit:
        """Calibrate a later stage, from the fit to the one before."""
        assert pilot.bulk is not None
        fit = stage.calibrate(pilot.bulk, self._control_for(stage), pilot)
        earlier = [s if s.stage == "search" else s._replace(stage="pilot") for s in pilot.history]
        return replace(fit, history=earlier + fit.history, bulk=pilot.bulk)

    def fork(self) -> Self:
        """Return a copy that draws its own starts, as a separate fit would."""
        other = copy(self)
        other.search = copy(self.search)
        other.search.rng = deepcopy(self.search.rng)
        return other

    def _probe(self, eps: float) -> Fit | None:
        """Look again with a wider budget, since a fit broken by outliers flags few of them."""
        sample = self.stages[0]
        spare = (1 - PROBE_EPS) * total(sample.nobs, sample.counts) - sample.dimension
        if eps >= PROBE_EPS or spare < PROBE_SPARE_ROWS or not sample.probes:
            return None
        bulk = self._find_bulk(PROBE_EPS)
        if sample.doubtful_share(bulk) <= eps:
            return None
        fit = self._calibrate_first(bulk)
        return fit if fit.rejected_share > eps else None

    def _find_bulk(self, eps: float) -> Bulk:
        return self.search.find_bulk(self.rule.adjusted(eps=eps), self.control)

    def _calibrate_first(self, bulk: Bulk) -> Fit:
        fit = self.stages[0].calibrate(bulk, self._control_for(self.stages[0]), None)
        return replace(fit, history=bulk.run.history + fit.history, bulk=bulk)

    def _control_for(self, stage: Calibratable) -> Control:
        if stage is not self.stages[-1]:
            return self.control._replace(tol=max(self.control.tol, PILOT_TOLERANCE))
        slack = np.clip(total(stage.nobs, stage.counts) / SEARCH_ROWS, 1, MOST_SLACK)
        return self.control._replace(tol=self.control.tol * slack)


def _stages(problem: Calibratable, rng: np.random.Generator) -> list[Calibratable]:
    stages, least = [problem], search_size(problem)
    while (size := stages[0].nobs // STAGE_GROWTH) > 4 * least and problem.divisible:
        stages.insert(0, subsample(stages[0], size, rng))
        if stages[0].nobs > 10 * size:  # Nearly every row is of a rare kind.
            break
    sample = subsample(stages[0], least, rng)
    return stages if sample is stages[0] else [sample, *stages]
