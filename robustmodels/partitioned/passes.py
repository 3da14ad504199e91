"""The passes that take a pilot's fit to the fit of all the rows."""

from collections.abc import Callable, Sequence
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
from robustmodels.partitioned import clusters
from robustmodels.partitioned.clusters import ClusterRequest
from robustmodels.partitioned.judges import SMALL_LEVERAGE, Judged, judge_for, without_rows
from robustmodels.partitioned.local import Local, Tally
from robustmodels.partitioned.partitions import Partitions, Place, merged
from robustmodels.partitioned.pilot import Pilot, Rows
from robustmodels.partitioned.reading import Reader
from robustmodels.partitioned.sample import Draw, calibrated, sums_of

MOST_PASSES = 6
# After a step of fewer standard errors than this, one more pass is enough.
NEAR = 5.0
# A fit that may still be this many standard errors from its end has not converged.
FAR = 0.2
# One whose next step is foreseen to be this short is done. The forecast can err threefold.
CLOSE = FAR / 4
# A partition is judged this many rows at a time: each block costs a millisecond or two in pandas.
BLOCK_ROWS = 2**16


class Report(NamedTuple):
    """What a pass learns: the sums of the terms, a table's moments, and a `Draw` or a `Tally`."""

    sums: Array
    moments: Array
    rows: Any

    @classmethod
    def merge(cls, parts: Sequence["Report"]) -> "Report":
        sums, moments, rows = zip(*parts, strict=True)
        return cls(np.sum(sums, axis=0), np.sum(moments, axis=0), rows[0].merge(rows))


class Pass(NamedTuple):
    """One pass's work on a partition. If it `reports`, it sums for the standard errors too."""

    reader: Reader
    judge: Any
    reports: bool

    def judged(self, frame: pd.DataFrame) -> tuple[Any, Judged]:
        """Return the problem of these rows, and all of their terms."""
        problem = self.reader.problem(frame)
        judged = self.judge(problem, frame)
        further = self.judge.reported(judged) if self.reports else []
        return problem, judged._replace(terms=judged.terms + further)

    def draw(self, certain: Array, frame: pd.DataFrame, place: Place) -> Report:
        """Sum, and draw the sample, which holds the rows at the `certain` positions."""
        sums, moments, strata = self._summed(frame, lambda _, judged: [self.judge.strata(judged)])
        # A generator of its own, since the pilot's has chosen rows by the same positions.
        rows = Rows(frame, place.positions, place.uniforms(np.random.default_rng(1)))
        own = certain[(place.start <= certain) & (certain < place.start + place.rows)]
        return Report(sums, moments, Draw.of(rows, strata, own - place.start))

    def tally(self, frame: pd.DataFrame, place: Place) -> Report:
        """Sum, and find the down-weighted rows."""
        sums, moments, *ranks = self._summed(frame, lambda _, each: [each.weights, each.severity])
        return Report(sums, moments, Tally.of(self.judge.fit, frame, *ranks))

    def cluster(
        self, request: ClusterRequest, jackknife: bool, frame: pd.DataFrame, place: Place
    ) -> tuple[Report, list[pd.DataFrame]]:
        """Do the same, and tabulate the rows' influence by cluster."""

        def kept(problem: Regression, judged: Judged) -> list[Array]:
            rows = self.judge.influence(judged, jackknife)
            values = clusters.moves_and_jacobian(rows, problem.counts)
            return [values, judged.weights, judged.severity]

        sums, moments, values, *ranks = self._summed(frame, kept)
        tables = clusters.cluster_rows(request, frame, values, self.judge.basis.shape[1])
        return Report(sums, moments, Tally.of(self.judge.fit, frame, *ranks)), tables

    def _summed(self, frame: pd.DataFrame, kept: Callable[[Any, Judged], Any]) -> list[Array]:
        """Return the sums, the moments, and the arrays that are `kept` of each block, joined."""

        def of(start: int) -> tuple[Array, ...]:
            problem, judged = self.judged(frame.iloc[start : start + BLOCK_ROWS])
            return sums_of(judged.terms, problem.counts), judged.moments, *kept(problem, judged)

        sums, moments, *arrays = zip(*map(of, range(0, len(frame), BLOCK_ROWS)), strict=True)
        return [np.sum(sums, axis=0), np.sum(moments, axis=0), *map(np.concatenate, arrays)]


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
            self.pipeline, first = None, pilot.problem.classical()
        else:
            self.pipeline = PilotPipeline(form, self.whole.copies, settings, self.control)
            first = self.pipeline.fit(settings.rule.eps)
        self.first = self._inferred(pilot.problem, first)

    def finish(self, request: ClusterRequest | None) -> Outcome:
        """Make the passes that are left."""
        partitions, pilot, whole, fit = self.partitions, self.pilot, self.whole, self.first
        judge = judge_for(pilot.problem, fit, whole.rows, fit, pilot.root)
        # The clusters' sums are taken under the information of the fit before the last.
        work = Pass(pilot.reader, judge, reports=request is not None)
        report = self._run("sample", partial(work.draw, np.union1d(self.spaced, pilot.unusual)))
        draw, steps, is_last = report.rows, [], False
        settings, errors = self.settings, None
        # The clusters' sums must be taken near the end, and a table's steps shrink unevenly.
        may_stop = request is None and isinstance(pilot.problem, Regression)

        while True:
            sample, refit = self._refit(draw, work, report)
            steps.append(_step(sample, fit, refit, whole.copies))
            fit = refit
            if is_last or may_stop and _distance_left(steps) < CLOSE:
                break
            is_last = not steps[-1] > NEAR or partitions.passes >= MOST_PASSES - 1
            work = Pass(pilot.reader, self._judge(draw, sample, fit), reports=True)
            if is_last and request is not None:
                report, errors, settings = self._clustered(work, sample, fit, request)
            else:
                report = self._run("sums and outliers", work.tally)

        fit = self._reviewed(sample, fit, _distance_left(steps))
        local = Local(pilot.reader, work.judge, without_rows(fit), self.settings)
        return Outcome(sample, fit, settings, local, report.rows, errors)

    def _run(self, stage: str, task: Callable[[pd.DataFrame, Place], Report]) -> Report:
        return self.partitions.run(stage, merged(Report.merge, self.partitions.each(task)))[0]

    def _clustered(
        self, work: Pass, sample: Any, fit: Any, request: ClusterRequest
    ) -> tuple[Report, Any, Settings]:
        """Make a pass that finds the clustered covariance as well."""
        jackknife = not self.settings.is_classical
        rows, root = row_influence(sample, fit, jackknife), np.empty((0, 0))
        like = rows._replace(moves=rows.moves[:0].copy(), leverage=np.empty(0))
        if jackknife:
            like, root = like._replace(jacobian=like.moves), jacobian_root(rows, sample.counts)
        pairs: list[Any] = self.partitions.each(partial(work.cluster, request, jackknife))
        report, *sums = self.partitions.run(
            "outliers and clusters",
            merged(Report.merge, [pair[0] for pair in pairs]),
            *clusters.cluster_sums(request, [pair[1] for pair in pairs], like, root),
        )
        covariance, worths = clusters.clustered(request, sums, like, self.whole.copies)
        request = replace(request, found=tuple(each.clusters for each in sums[:2]))
        errors = like.basis @ covariance_root(covariance), worths
        return report, errors, replace(self.settings, covariance=request)

    def _refit(self, draw: Draw, work: Pass, totals: Report) -> tuple[Any, Any]:
        """Weight the sample to match the totals, and fit it as data in memory is fitted."""
        sample, judged = work.judged(draw.rows.frame)
        counts = counted(np.ones(sample.nobs), sample.counts)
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

    def _judge(self, draw: Draw, sample: Any, fit: Any) -> Any:
        judge = judge_for(sample, fit, self.whole.rows, self.first)
        if isinstance(sample, Regression):
            rows = (draw.expansion == 1) & ~(fit.leverage <= SMALL_LEVERAGE)
            judge.remember(draw.rows.frame[rows], fit.weights[rows], SMALL_LEVERAGE)
        return judge

    def _reviewed(self, sample: Any, fit: Any, left: float) -> Any:
        if fit.calibrated:
            fit = sample.review(fit)
        warnings = budget_warnings(sample, fit, self.settings.rule.eps)
        warnings += convergence_warnings(fit, self.control)
        if left > FAR and fit.status is Status.CONVERGED:
            message = (
                f"The fit did not converge in {self.partitions.passes} passes over the data. It "
                f"may be some {left:.1f} standard errors from the fit in memory."
            )
            fit = replace(fit, status=Status.MAXITER)
            warnings.append(ConvergenceWarning(message))
        return replace(fit, warnings=(*fit.warnings, *warnings))


def _distance_left(steps: list[float]) -> float:
    """Foresee the next step from how fast the last two shrank."""
    return steps[-1] * min(steps[-1] / max(steps[-2], 1e-300), 1) if steps[1:] else np.inf


def _step(problem: Any, old: Any, new: Any, nobs: float) -> float:
    """Return the largest move of any parameter, in standard errors."""
    if not isinstance(problem, Regression):
        return np.sqrt(nobs) * problem.change(old.params, new.params)
    errors = np.linalg.norm(new.root, axis=1) * (not new.is_exact)
    return np.max(np.abs(new.params - old.params) / errors, where=errors > 0, initial=0)
