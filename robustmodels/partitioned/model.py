"""Declare a model of a Dask collection, refuse what cannot run on one, and fit it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np

from robustmodels.data.columns import abridged
from robustmodels.data.lazy import Deferred, cannot_run, refuse_dask
from robustmodels.data.mixed_formula import has_random_terms
from robustmodels.data.survival import is_survival_formula
from robustmodels.data.syntax import read_parts, read_sides
from robustmodels.fitting.settings import Settings
from robustmodels.inference.cov_type import read_request
from robustmodels.models.multivariate.covariance import Covariance
from robustmodels.models.multivariate.pca import PCA
from robustmodels.partitioned import sample
from robustmodels.partitioned.clusters import ClusterRequest
from robustmodels.partitioned.judges import judge_for, without_rows
from robustmodels.partitioned.local import Local, Tally
from robustmodels.partitioned.partitions import Partitions, merged, stacked
from robustmodels.partitioned.passes import Outcome, Passes
from robustmodels.partitioned.pilot import draw_pilot
from robustmodels.partitioned.reading import FormulaReader, MatrixReader, Reader
from robustmodels.partitioned.results import RESULTS, Source, as_table
from robustmodels.results import fit_results, results_class
from robustmodels.threads import row_threads

PER_ROW = ("offset", "exposure", "weights", "var_weights", "freq_weights")
COV_TYPES = ("sandwich", "nonrobust", "cluster", "hc0", "hc1", "hc2", "hc3")


class PartitionedModel:
    """A formula, a covariance or principal components, on data that stays where it lies.

    Attributes
    ----------
    table : dask.dataframe.DataFrame
        The data, with any per-row options as further columns.
    columns : list
        Those of its columns that the model reads.
    is_labelled : bool
        Whether the user gave a frame, so that results should have labels.
    """

    def __init__(self, model: Deferred, backend: str) -> None:
        if backend != "auto":
            raise cannot_run(f"backend={backend!r}")
        self.is_labelled = not isinstance(model.data, da.Array)
        self.reader: Reader
        if isinstance(model.kind, type):
            self.table, self.reader = _read_table(model)
            self.columns = list(self.table.columns)
        else:
            self.table, self.reader = _read_formula(model)
            needs = [name for side in self.reader.sides for name in side.needs]
            self.columns = [*needs, *self.reader.extras.values()]

    def fit(self, settings: Settings, cov_type: Any, cov_kwds: Any) -> Any:
        """Fit in at most six passes. The arguments are those of `RobustModel.fit`."""
        table, groups = self._read_groups(settings, cov_type, cov_kwds)
        table = table[list(dict.fromkeys([*self.columns, *groups]))]
        options = {**cov_kwds, "groups": groups} if groups else cov_kwds
        bar = settings.bar(desc="Fitting", unit=" passes")
        with bar, np.errstate(all="ignore"), row_threads():
            partitions, reader = Partitions(table, self.reader.usable, bar), self.reader
            (census,) = partitions.run(
                "census", merged(reader.merge, partitions.as_given(reader.census))
            )
            partitions.locate(census.sizes)
            if not (whole := partitions.whole).rows:
                cause = "each has a missing value or no weight" if whole.supplied else "it is empty"
                raise ValueError(f"no rows are left in the data: {cause}")
            reader = reader.learnt(census.examples, census.sketches)
            quiet = replace(settings, progress=False)
            if whole.rows <= sample.SAMPLE_ROWS:
                outcome = _fit_whole(partitions, reader, quiet, cov_type, options)
            else:
                examples = reader.problem(census.examples)
                quiet, request = _read_request(quiet, examples, cov_type, options)
                pilot = draw_pilot(partitions, reader, census.examples)
                outcome = Passes(partitions, pilot, quiet).finish(request)
        outcome = outcome._replace(settings=replace(outcome.settings, progress=settings.progress))
        source = Source(
            self, table, census.examples, whole, partitions.passes, (cov_type, cov_kwds)
        )
        return RESULTS[results_class(outcome.sample, None)](outcome, source)

    def _read_groups(self, settings: Settings, cov_type: Any, cov_kwds: Any) -> tuple[Any, list]:
        """Refuse what cannot run; return the table, and the columns of it that hold clusters."""
        if not settings.calibrate:
            raise cannot_run("calibrate=False")
        if settings.rule.constraints is not None:
            raise cannot_run("a rule with constraints on the weights")
        if cov_type is not None and isinstance(self.reader, MatrixReader):
            name = self.reader.kind.__name__
            raise ValueError(f"{name} has no standard errors, so cov_type does not apply")
        if cov_type is not None and str(cov_type).lower() not in COV_TYPES:
            raise cannot_run(
                f"cov_type={cov_type!r}", 'use "sandwich", "cluster" or "HC0" to "HC3"'
            )
        table, given = self.table, cov_kwds if isinstance(cov_kwds, Mapping) else {}
        for name in given.keys() - {"groups", "use_correction"}:
            raise cannot_run(f"{name!r} in cov_kwds")
        groups = given.get("groups")
        if isinstance(groups, dd.DataFrame):
            groups = [groups[name] for name in groups.columns]
        ways = [] if groups is None else groups if isinstance(groups, list | tuple) else [groups]
        names = []
        for number, values in enumerate(ways):
            table, name = _as_column(table, values, "groups", f"<groups {number}>")
            names.append(name)
        if len(names) > 2:
            raise ValueError(f"groups has {len(names)} columns; this cov_type takes at most 2")
        return table, names


def _read_table(model: Deferred) -> tuple[Any, MatrixReader]:
    if model.kind not in (Covariance, PCA):
        raise cannot_run(model.kind.__name__, "Covariance gives a location too")
    if model.options.get("counts") is not None:
        raise cannot_run("counts")
    return as_table(model.data), MatrixReader(model.kind, model.arguments, dict(model.options))


def _read_formula(model: Deferred) -> tuple[Any, FormulaReader]:
    formula, table = model.kind, model.data
    if not isinstance(table, dd.DataFrame):
        raise TypeError(f"a formula needs a Dask DataFrame, not a Dask {type(table).__name__}")
    if is_survival_formula(formula):
        raise cannot_run("a Cox model, Surv(...),")
    if read_parts(formula):
        raise cannot_run("a formula with | or instruments")
    if has_random_terms(formula):
        raise cannot_run("a formula with | for random effects")
    options = {name: value for name, value in model.options.items() if value is not None}
    for name in options.keys() - {"family", "missing", *PER_ROW}:
        raise cannot_run(name, "select the rows of the frame" if name == "subset" else "")
    sides = read_sides(formula, list(table.columns), model.scope or {})
    for name, value in (sides[0].variables | sides[1].variables).items():
        refuse_dask(value, f"the variable {name!r}")
    extras = {}
    for name in [name for name in PER_ROW if name in options]:
        table, extras[name] = _as_column(table, options.pop(name), name, f"<{name}>")
    return table, FormulaReader(formula, sides, extras, options)


def _as_column(table: Any, values: Any, name: str, alias: str) -> tuple[Any, str]:
    """Return a table that holds a per-row argument, and the name of its column."""
    if isinstance(values, dd.Series):
        return table.assign(**{alias: values}), alias
    if not isinstance(values, str):
        raise TypeError(f"on Dask, {name} must be the name of a column or a Dask Series")
    if values not in table.columns:
        raise ValueError(f"the data lacks the column {values!r}; it has {abridged(table.columns)}")
    return table, values


def _read_request(
    settings: Settings, examples: Any, cov_type: Any, cov_kwds: Any
) -> tuple[Settings, ClusterRequest | None]:
    """Check ``cov_type`` as for data in memory. Clusters are returned apart, to be counted."""
    groups = cov_kwds.get("groups") if isinstance(cov_kwds, Mapping) else None
    stand_in = {**cov_kwds, "groups": np.arange(examples.nobs)} if groups else cov_kwds
    request = read_request(cov_type, stand_in, examples, None)
    if not groups:
        return replace(settings, covariance=request), None
    return settings, ClusterRequest(
        request.kind, tuple(groups), use_correction=request.use_correction
    )


def _fit_whole(
    partitions: Partitions, reader: Reader, settings: Settings, cov_type: Any, cov_kwds: Any
) -> Outcome:
    """Fit data so small that the sample is all of it."""
    (frame,) = partitions.run("sample", merged(stacked, partitions.each(lambda rows, place: rows)))
    reader = reader.learnt(frame, None).settled(frame, None)
    problem = reader.problem(frame)
    results = fit_results(problem, settings, cov_type, cov_kwds, frame)
    fit = results.fit_
    judge = judge_for(problem, fit, problem.nobs, fit)
    judge.remember(frame, fit.weights)
    local = Local(reader, judge, without_rows(fit), replace(settings, rule=results.settings.rule))
    tally = Tally.of(fit, frame, fit.weights, judge(problem, frame).severity)
    return Outcome(problem, fit, results.settings, local, tally)
