"""Results whose values for each row are lazy Dask collections."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial, wraps
from operator import attrgetter
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

from robustmodels.arrays import Array, PerRow
from robustmodels.data.lazy import cannot_run, is_dask
from robustmodels.inference.estimates import added
from robustmodels.partitioned.local import MOST_LISTED
from robustmodels.partitioned.partitions import Place
from robustmodels.partitioned.passes import Outcome
from robustmodels.results.base import RobustResults
from robustmodels.results.checks import notes
from robustmodels.results.coefficients import CoefficientResults
from robustmodels.results.covariance import CovarianceResults
from robustmodels.results.pca import PCAResults
from robustmodels.results.regression import RegressionResults
from robustmodels.results.text.paragraph import regression_subject

# What has a value for each fitted row, and the methods that give one for each new row.
BY_ROW = """weights outliers fittedvalues resid resid_response resid_pearson resid_deviance
    distances orthogonal_distances score_distances scores""".split()  # noqa: SIM905
BY_NEW_ROW = "predict distances_of score_distances_of weights_of transform".split()  # noqa: SIM905
# What the weighted sample has as all the rows would. Anything else would describe the sample.
OF_THE_FIT = """params bse tvalues pvalues conf_int cov_params cov_type use_t tidy summary eps
    contamination nobs df_resid df_model status converged history n_starts n_best_starts classical
    methods_paragraph plot_convergence plot_coefficients model t_test t_test_pairwise f_test
    wald_test wald_test_terms fvalue f_pvalue scale dispersion rsquared rsquared_adj odds_ratios
    rate_ratios get_prediction weights_for location covariance correlation rank cutoff score_cutoff
    components explained_variance explained_variance_ratio inverse_transform""".split()  # noqa: SIM905


class Source(NamedTuple):
    """The model and the columns that were fitted, some of the rows, and the fit's arguments."""

    model: Any
    table: Any
    examples: pd.DataFrame
    whole: Place
    passes: int
    covariance: tuple[Any, Any]


class NotOnDaskError(NotImplementedError, AttributeError):
    """Results lack this on Dask. As an AttributeError, it lets a tool that lists them go on."""


def as_table(data: Any) -> Any:
    """Give a Dask array, Series or frame as a frame."""
    if isinstance(data, da.Array):
        if data.ndim not in (1, 2):
            raise ValueError(f"data must have one or two dimensions, not shape {data.shape}")
        data = data[:, None] if data.ndim == 1 else data
        return dd.from_dask_array(data, [f"x{j + 1}" for j in range(data.shape[1])])
    if not isinstance(data, dd.DataFrame | dd.Series):
        raise TypeError(f"data must be a Dask array or frame, not a Dask {type(data).__name__}")
    return data.to_frame() if isinstance(data, dd.Series) else data


class PartitionedResults(RobustResults):
    """The results of the weighted sample, with the rows of the data in place of its own.

    Attributes
    ----------
    passes : int
        How many times the fit read each partition.
    """

    def __init_subclass__(cls) -> None:
        """Make each inherited public name lazy, or refuse it, unless it is of the fit alone."""
        for name in (name for name in dir(cls) if name[0] != "_" and name not in OF_THE_FIT):
            inherited = getattr(cls, name)
            if name in BY_NEW_ROW:
                setattr(cls, name, _for_dask_too(inherited))
            else:
                getter = _lazy(name) if name in BY_ROW else _refused(name)
                setattr(cls, name, property(getter, doc=inherited.__doc__))

    def __init__(self, outcome: Outcome, source: Source) -> None:
        self._outcome, self._source, self.passes = (
            outcome._replace(sample=None),
            source,
            source.passes,
        )
        problem, whole = outcome.sample, source.whole
        supplied = problem.nobs + whole.supplied - whole.rows
        labels = replace(problem.labels, pandas=source.model.is_labelled, supplied=supplied)
        super().__init__(self._relabelled(problem, labels), outcome.fit, outcome.settings)

    @property
    def nobs(self) -> float:
        """The number of rows used, counting frequency weights."""
        return self._source.whole.copies

    @property
    def _is_whole(self) -> bool:
        return self.problem.nobs == self._source.whole.rows

    @cached_property
    def _examples(self) -> Any:
        """Ordinary results of a few rows, which are small enough to send to the workers."""
        return self._outcome.local.results(self._source.examples.head(2))

    def _relabelled(self, problem: Any, labels: Any) -> Any:
        problem._labels = labels
        return problem

    def _by_partition(self, getter: Callable[[Any], Any], keeps_labels: bool = False) -> Any:
        empty = getter(self._examples).iloc[:0]
        values = partial(self._outcome.local.values, getter=getter, empty=empty)
        values = self._source.table.map_partitions(values, meta=empty, enforce_metadata=False)
        return values if self._source.model.is_labelled or keeps_labels else values.values

    def _refit(self, **changes: Any) -> Any:
        model, (cov_type, cov_kwds) = self._source.model, self._source.covariance
        return model.fit(replace(self._outcome.local.settings, **changes), cov_type, cov_kwds)

    def _count_outliers(self) -> int:
        return self._outcome.tally.outliers

    def _list_outliers(self, most: int | None) -> pd.DataFrame:
        if most is not None and most > MOST_LISTED:
            raise cannot_run(f"max_outliers above {MOST_LISTED}", "use the lazy frame `outliers`")
        worst = self._outcome.tally.worst
        return (
            self._outcome.local.results(worst).outliers.head(most) if len(worst) else pd.DataFrame()
        )

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"Passes over the data": str(self.passes)}


def _lazy(name: str) -> Callable[[Any], Any]:
    return lambda results: results._by_partition(attrgetter(name), name == "outliers")


def _refused(name: str) -> Callable[[Any], Any]:
    def refuse(results: Any) -> None:
        raise cannot_run(name, error=NotOnDaskError)

    return refuse


def _for_dask_too(method: Callable[..., Any]) -> Callable[..., Any]:
    """Let a method for new rows take a Dask collection, and return one."""

    @wraps(method)
    def lazily(results: Any, data: Any = None, *arguments: Any, **options: Any) -> Any:
        data = options.pop("exog", data)
        if data is None:
            return results._by_partition(lambda own: method(own, None, *arguments, **options))
        if not is_dask(data):
            return method(results, data, *arguments, **options)
        table, small = as_table(data), results._examples
        for name in ("offset", "exposure"):
            if isinstance(options.get(name), dd.Series):
                table, options[name] = table.assign(**{f"<{name}>": options[name]}), f"<{name}>"
            elif np.ndim(options.get(name, 0)):
                raise TypeError(f"on Dask, {name} must be a number, a column's name or a Series")
        is_named = results._source.model.is_labelled and not isinstance(data, da.Array)
        names = None if is_named else results.problem.labels.columns

        def of(frame: pd.DataFrame, results: Any = small) -> Any:
            frame = frame if is_named else frame.set_axis(names, axis=1)
            return method(results, frame, *arguments, **options)

        empty = of(dd.utils.make_meta(table), results)
        values = table.map_partitions(of, meta=empty, enforce_metadata=False)
        return values.values if isinstance(data, da.Array) else values

    return lazily


class PartitionedRegressionResults(PartitionedResults, RegressionResults):
    """`RegressionResults` of a Dask frame."""

    @property
    def model(self) -> Any:
        """The names that statsmodels' ``summary_col`` looks for."""
        return CoefficientResults.model.fget(self)  # type: ignore[attr-defined]

    @property
    def _subject(self) -> str:  # type: ignore[override]
        return regression_subject(self._outcome.local.reader.template, self._family)

    def _relabelled(self, problem: Any, labels: Any) -> Any:
        problem.data = replace(problem.data, labels=labels)
        return problem

    def _locate(self, exog: Any, *arguments: Any) -> Any:  # type: ignore[override]
        if exog is None:
            raise cannot_run("get_prediction of the fitted rows", "pass some rows in memory")
        return super()._locate(exog, *arguments)

    def _covariance(self, df: float) -> tuple[Array, PerRow]:
        if self._outcome.clusters is None:
            return super()._covariance(df)
        root, worths = self._outcome.clusters
        lowers = self.use_t and not self.settings.is_classical
        return added(root, self.fit_.between_models), self._lowered_df(worths, df) if lowers else df

    def _notes(self) -> list[str]:
        if self._is_whole or self.settings.is_classical:
            return super()._notes()
        found, problem = CoefficientResults._notes(self), self.problem
        if not self._family.is_binary:
            found += notes.rejected_mass(problem, self.fit_, problem.endog - self._mean)
        unchecked = (
            "On Dask the fit is not compared with `classical`, nor are the down-weighted rows "
            "tested for bunching. Group `outliers` by the covariates to see where they lie."
        )
        return found + self._influential_rows() + [unchecked] * bool(self._count_outliers())


class PartitionedCovarianceResults(PartitionedResults, CovarianceResults):
    """`CovarianceResults` of a Dask array or frame."""


class PartitionedPCAResults(PartitionedResults, PCAResults):
    """`PCAResults` of a Dask array or frame."""


RESULTS: dict[type, Any] = {
    RegressionResults: PartitionedRegressionResults,
    CovarianceResults: PartitionedCovarianceResults,
    PCAResults: PartitionedPCAResults,
}
