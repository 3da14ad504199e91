"""The passes that take a pilot's fit to the fit of all the rows."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, counted, spaced
from robustmodels.backends.matrix import DataMatrix, Sums
from robustmodels.calibration.standardised import SLIP_ROWS
from robustmodels.core.driver import Control, Status
from robustmodels.core.fit import Fit
from robustmodels.exceptions import ConvergenceWarning
from robustmodels.fitting.estimation import budget_warnings, convergence_warnings, with_inference
from robustmodels.fitting.pipeline import Pipeline
from robustmodels.fitting.settings import CALIBRATED_TOLERANCE, Settings
from robustmodels.inference.estimates import covariance_root
from robustmodels.inference.influence import jacobian_root, row_influence
from robustmodels.models.regression import Regression
from robustmodels.partitioned.clusters import ClusterRequest, cluster_rows, cluster_sums, clustered
from robustmodels.partitioned.judges import Judged, judge_for, without_rows
from robustmodels.partitioned.local import Local, Tally
from robustmodels.partitioned.partitions import Partitions, Place, field, merged
from robustmodels.partitioned.pilot import Pilot, Rows
from robustmodels.partitioned.sample import Draw, calibrated, sums_of

MOST_PASSES = 6
# After a step of fewer standard errors than this, one more pass is enough.
NEAR = 5.0
# A fit that may still be this many standard errors from its end has not converged.
FAR = 0.2


class Totals(NamedTuple):
    """The sums of a judge's terms, and a table's moments."""

    sums: Array
    moments: Array

    @classmethod
    def of(cls, problem: Any, judged: Judged) -> "Totals":
        return cls(sums_of(judged.terms, problem.counts), judged.moments)

    @classmethod
    def merge(cls, parts: Any) -> "Totals":
        return cls(*(np.sum(each, axis=0) for each in zip(*parts, strict=True)))


class Report(NamedTuple):
    """What a pass learns from a partition. Only the first and the last give more than sums."""

    totals: Totals
    draw: Any = None
    tally: Any = None
    clusters: Any = None


class Outcome(NamedTuple):
    """A finished fit.

    Attributes
    ----------
    sample : problem
        The weighted rows that `fit` describes.
    clusters : tuple or None
        A root of the clustered covariance, and each way's `effective_clusters`.
    """

    sample: Any
    fit: Any
    settings: Settings
    local: Local
    tally: Tally
    clusters: tuple[Array, list[Array]] | None = None


class SampledRegression(Regression):
    """A weighted sample that holds the whole data's evenly spaced rows, at `spaced`."""

    spaced: Array

    def spaced_rows(self, count: int) -> Array:
        return self.spaced


class SampledMatrix(DataMatrix):
    """A weighted sample, with what its first moments, and under them its second, are `lacking`."""

    lacking: Array

    def sums(self, mass: Array, last: Sums | None = None) -> Sums:
        _, first, second = super().sums(mass)
        return Sums(mass, first + self.lacking[0], second + self.lacking[1:])

    def _compressed(self, mass: Array, centre: Array) -> Array:
        mean, square = self.moments(self.sums(mass))
        rows = np.vstack([covariance_root(square).T, mean - centre])
        return np.pad(rows, [(0, max(len(mean) - len(rows), 0)), (0, 0)])


class PilotPipeline(Pipeline):
    """The pipeline of data of so many `copies`, which stops at the pilot that was drawn for it."""

    def __init__(self, pilot: Any, copies: float, settings: Settings, control: Control) -> None:
        super().__init__(
            pilot, settings.rule, settings.assume, control, settings.start, settings.seed
        )
        self.problem: Any = SimpleNamespace(nobs=copies, counts=None)

    def extended(self, sample: Any, pilot: Fit) -> Fit:
        """Extend the pilot's fit to a sample that stands for all the rows."""
        self.problem = sample
        return super()._extend(pilot)

    def _extend(self, pilot: Fit) -> Fit:
        return pilot


class Passes:
    """Alternates a pass that sums over all the rows with a fit to the sample that matches it."""

    def __init__(self, partitions: Partitions, pilot: Pilot, settings: Settings) -> None:
        self.partitions, self.pilot, self.settings = partitions, pilot, settings
        self.control = Control(settings.maxiter, settings.tol or CALIBRATED_TOLERANCE)
        self.whole, form = partitions.whole, pilot.problem.calibratable()
        self.spaced = spaced(self.whole.rows, SLIP_ROWS)
        if settings.is_classical:
            self.pipeline, self.first = None, pilot.problem.classical()
        else:
            self.pipeline = PilotPipeline(form, self.whole.copies, settings, self.control)
            self.first = self.pipeline.fit(settings.rule.eps)

    def finish(self, request: ClusterRequest | None) -> Outcome:
        """Make the passes that are left."""
        partitions, reader = self.partitions, self.pilot.reader
        fit = self._inferred(self.pilot.problem, self.first)
        judge = self._judge(self.pilot.problem, fit)
        # The clusters' sums are taken under the information of the fit before the last.
        judge.reports = request is not None
        reports = partitions.each(
            partial(_first, reader, judge, np.union1d(self.spaced, self.pilot.unusual))
        )
        totals, draw = partitions.run(
            "sample", _totals(reports), merged(Draw.merge, field("draw", reports))
        )

        steps = []
        while True:
            sample, refit = self._refit(draw, judge, totals)
            steps.append(_step(sample, fit, refit, self.whole.copies))
            fit, judge = refit, self._judge(sample, refit)
            judge.remember(draw.rows.frame, fit, draw.expansion == 1)
            is_last = not steps[-1] > NEAR or partitions.passes >= MOST_PASSES - 1
            judge.reports = is_last or request is not None
            if is_last:
                break
            (totals,) = partitions.run(
                "sums", _totals(partitions.each(partial(_middle, reader, judge)))
            )

        local = Local(reader, judge, judge.fit, self.settings)
        totals, tally, clusters, settings = self._last_pass(local, sample, fit, request)
        sample, refit = self._refit(draw, judge, totals)
        steps.append(_step(sample, fit, refit, self.whole.copies))
        fit = self._reviewed(sample, refit, steps)
        judge.reports = False
        local = replace(local, fit=without_rows(fit))
        return Outcome(sample, fit, settings, local, tally, clusters)

    def _last_pass(
        self, local: Local, sample: Any, fit: Any, request: ClusterRequest | None
    ) -> tuple[Totals, Tally, Any, Settings]:
        """Sum once more, and find the down-weighted rows and any clustered covariance."""
        reports = self.partitions.each(partial(_last, local, request))
        wanted = [_totals(reports), merged(local.merge, field("tally", reports))]
        if request is None:
            totals, tally = self.partitions.run("outliers", *wanted)
            return totals, tally, None, self.settings
        rows, root = row_influence(sample, fit, not self.settings.is_classical), np.empty((0, 0))
        like = rows._replace(moves=rows.moves[:0].copy(), leverage=np.empty(0))
        if rows.jacobian is not None:
            like, root = like._replace(jacobian=like.moves), jacobian_root(rows, sample.counts)
        wanted += cluster_sums(request, field("clusters", reports), like, root)
        totals, tally, *sums = self.partitions.run("outliers and clusters", *wanted)
        covariance, worths = clustered(request, sums, like, self.whole.copies)
        request = replace(request, found=tuple(each.clusters for each in sums[:2]))
        clusters = like.basis @ covariance_root(covariance), worths
        return totals, tally, clusters, replace(self.settings, covariance=request)

    def _refit(self, draw: Draw, judge: Any, totals: Totals) -> tuple[Any, Any]:
        """Weight the sample to match the totals, and fit it as data in memory is fitted."""
        frame = draw.rows.frame
        sample = self.pilot.reader.problem(frame)
        judged, counts = judge(sample, frame), counted(np.ones(sample.nobs), sample.counts)
        counts = counts * calibrated(draw.expansion, judged.terms, counts, totals.sums)
        if isinstance(sample, Regression):
            family, sample = sample.family, SampledRegression(replace(sample.data, counts=counts))
            sample.family = family
            sample.spaced = np.flatnonzero(np.isin(draw.rows.positions, self.spaced))
        else:
            _, first, second = sample.matrix.sums(counts * judged.weights)
            sample.counts, sample.matrix = counts, SampledMatrix(sample.data, sample.matrix.anchor)
            sample.matrix.lacking = totals.moments - np.vstack([first, second])
        if self.pipeline is None:
            return sample, self._inferred(sample, sample.classical())
        fit = self.pipeline.extended(sample.calibratable(), self.first)
        return sample, self._inferred(sample, fit)

    def _inferred(self, problem: Any, fit: Fit) -> Any:
        if isinstance(problem, Regression):
            return with_inference(problem, fit)
        return fit if fit.calibrated else problem.review(fit)  # This gives it a shape.

    def _judge(self, problem: Any, fit: Any) -> Any:
        return judge_for(problem, fit, self.pilot.root, self.whole.rows, self.first)

    def _reviewed(self, sample: Any, fit: Any, steps: list[float]) -> Any:
        if fit.calibrated:
            fit = sample.review(fit)
        warnings = budget_warnings(sample, fit, self.settings.rule.eps)
        warnings += convergence_warnings(fit, self.control)
        left = steps[-1] * min(steps[-1] / max(steps[-2], 1e-300), 1)
        if left > FAR and fit.status is Status.CONVERGED:
            message = (
                f"The fit did not converge in {self.partitions.passes} passes over the data. It "
                f"may be some {left:.1f} standard errors from the fit in memory."
            )
            fit = replace(fit, status=Status.MAXITER)
            warnings.append(ConvergenceWarning(message))
        return replace(fit, warnings=(*fit.warnings, *warnings))


def _first(reader: Any, judge: Any, certain: Array, frame: pd.DataFrame, place: Place) -> Report:
    problem = reader.problem(frame)
    judged = judge(problem, frame)
    strata = judge.strata(problem, judged) if isinstance(problem, Regression) else judged.strata
    # A generator of its own, since the pilot's has chosen rows by the same positions.
    rows = Rows(frame, place.positions, place.uniforms(np.random.default_rng(1)))
    draw = Draw.of(rows, strata, np.isin(rows.positions, certain))
    return Report(Totals.of(problem, judged), draw)


def _middle(reader: Any, judge: Any, frame: pd.DataFrame, place: Place) -> Report:
    problem = reader.problem(frame)
    return Report(Totals.of(problem, judge(problem, frame)))


def _last(local: Any, request: ClusterRequest | None, frame: pd.DataFrame, place: Place) -> Report:
    problem, clusters = local.reader.problem(frame), None
    judged = local.judge(problem, frame)
    totals, judged = Totals.of(problem, judged), judged._replace(terms=[])
    if request is not None:
        rows = local.judge.influence(problem, judged, not local.settings.is_classical)
        clusters = cluster_rows(request, frame, rows, problem.counts)
    return Report(totals, None, local.tally(frame, judged), clusters)


def _totals(reports: list[Any]) -> Any:
    return merged(Totals.merge, field("totals", reports))


def _step(problem: Any, old: Any, new: Any, nobs: float) -> float:
    """Return the largest move of any parameter, in standard errors."""
    if not isinstance(problem, Regression):
        return np.sqrt(nobs) * problem.change(old.params, new.params)
    errors = np.linalg.norm(new.root, axis=1) * (not new.is_exact)
    return np.max(np.abs(new.params - old.params) / errors, where=errors > 0, initial=0)
