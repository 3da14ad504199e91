"""The results of any problem: parameters, weights, outliers, convergence and a summary."""

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property
from inspect import getmembers_static
from os import PathLike
from typing import Any, Self

import cloudpickle
import numpy as np
import pandas as pd

from robustmodels.arrays import Array, counted, total
from robustmodels.core.driver import Status, Step
from robustmodels.core.problem import BaseProblem
from robustmodels.fitting.settings import Settings
from robustmodels.inference.cov_type import CovarianceRequest
from robustmodels.results.checks import eps_path
from robustmodels.results.plots import diagnostics
from robustmodels.results.text import paragraph
from robustmodels.results.text.summary import Summary, Table

LISTED_OUTLIERS = 10
# Starts are compared after a few steps. Those in one basin then still differ by up to this share
# of the rule's temperature, which is about a quarter of a least-squares objective.
SAME_OBJECTIVE = 0.1
# A user's problem may have any number of parameters, and a summary is meant to be read.
MOST_PRINTED = 50


class UnavailableError(ValueError, AttributeError):
    """A fit lacks this. As an AttributeError, it lets a tool that looks for the name go on."""


class Unavailable:
    """Takes an inherited name from a class that it does not work for, and says what to use."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, results: Any, owner: type | None = None) -> Any:
        if results is None:
            return self
        raise UnavailableError(self.message)


class RobustResults:
    """What `RobustModel.fit` found.

    Anything with one value per row is a Series under the data's labels if the data was labelled,
    and an array otherwise.

    Attributes
    ----------
    problem : problem
        What was fitted.
    fit_ : Fit
        The estimate, as plain arrays.
    settings : Settings
        The arguments that the fit was made with.
    """

    _title = "Robust Fit Results"
    # What the methods paragraph says was estimated.
    _subject = "the model's parameters"
    # Which rows the estimate describes, where the calibration alone does not say.
    _estimand: str | None = None
    # The plots that `plot_diagnostics` draws before those of every fit.
    _panels: Sequence[Callable[..., Any]] = ()
    _overwritten = (
        "the data has been overwritten since the fit, which keeps no copy of it. Fit again, or "
        "give the model a copy."
    )

    eps_path = eps_path.eps_path
    methods_paragraph = paragraph.methods_paragraph
    plot_diagnostics = diagnostics.plot_diagnostics
    plot_weights = diagnostics.plot_weights
    plot_convergence = diagnostics.plot_convergence

    def __init__(self, problem: Any, fit: Any, settings: Settings) -> None:
        self.problem, self.fit_, self.settings = _snapshot(problem), fit, settings

    @cached_property
    def params(self) -> Any:
        """The estimated parameters."""
        return deepcopy(self.fit_.params)

    @cached_property
    def weights(self) -> Any:
        """Each row's weight, from 0 to 1: if calibrated, the probability that the row is clean."""
        return self._by_row(np.minimum(self.fit_.weights, 1), "weight")

    @cached_property
    def outliers(self) -> pd.DataFrame:
        """The down-weighted rows, worst first, under the data's own labels.

        These have a weight under one half, or under a tenth if the fit is not calibrated.
        """
        return self._list_outliers(None)

    @property
    def eps(self) -> float:
        """The most contamination that the fit was built to withstand."""
        return float(self.settings.rule.eps)

    @property
    def contamination(self) -> float:
        """The estimated share of contaminated rows; NaN if the fit is not calibrated."""
        return self.fit_.contamination

    @property
    def nobs(self) -> float:
        """The number of rows used, counting frequency weights."""
        return total(self.problem.nobs, self.problem.counts)

    @property
    def status(self) -> Status:
        """Why the iteration stopped, as a string."""
        return self.fit_.status

    @property
    def converged(self) -> bool:
        """Whether the weights and the parameters settled."""
        return self.status is Status.CONVERGED

    @cached_property
    def history(self) -> pd.DataFrame:
        """One row per iteration. Only the search has an objective and a temperature."""
        history = pd.DataFrame(self.fit_.history, columns=list(Step._fields))
        return history.set_axis(pd.RangeIndex(1, len(history) + 1, name="iteration"))

    @property
    def n_starts(self) -> int:
        """How many starts the search tried."""
        return len(self.fit_.bulk.objectives) if self.fit_.bulk else 1

    @property
    def n_best_starts(self) -> int:
        """How many starts had about the best objective when the search chose its winner."""
        if self.fit_.bulk is None:
            return 1
        objectives, last = np.array(self.fit_.bulk.objectives), self.fit_.bulk.run.history[-1]
        unit = last.temperature if 0 < last.temperature < np.inf else abs(last.objective)
        return int(np.sum(objectives <= objectives.min() + SAME_OBJECTIVE * unit))

    @cached_property
    def raw(self) -> Self:
        """The search's own result on all the rows, without calibration."""
        if not self.fit_.calibrated or self.settings.is_classical:
            return self
        request = self.settings.covariance  # Only a bootstrap is valid for the search.
        request = request if request.kind == "bootstrap" else CovarianceRequest()
        return self._refit(calibrate=False, tol=None, covariance=request)

    @cached_property
    def classical(self) -> Self:
        """The ordinary fit, with every row at full weight and the same ``cov_type``."""
        return self._refit(rule=self.settings.rule.adjusted(eps=0.0, constraints=None))

    def summary(self, *, title: str | None = None, max_outliers: int = LISTED_OUTLIERS) -> Summary:
        """Summarise the fit.

        Parameters
        ----------
        title : str, optional
        max_outliers : int
            The most down-weighted rows to list.

        Returns
        -------
        Summary
            Print it, or call its ``as_text``, ``as_html``, ``as_latex`` or ``as_csv``.
        """
        return self._summarise(self._tables(), title, max_outliers)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its data, to a file that `robustmodels.load` opens.

        The file holds no code, and every later release can read it.

        Parameters
        ----------
        path : str or path
            A file that is already there is replaced only once the new one is complete.

        Raises
        ------
        ValueError
            If the model holds code of your own, or is of a kind that has no stored form.
        """
        from robustmodels.results.saved import save  # Its classes extend this one.

        save(self, path)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {self.nobs:.10g} rows, {self._count_outliers()} "
            f"down-weighted, {self.status}; see summary()>"
        )

    def __dir__(self) -> set[str]:
        members = getmembers_static(type(self))
        return {name for name, each in members if not isinstance(each, Unavailable)} | {*vars(self)}

    # Problems and rules may hold the user's lambdas and local classes, which pickle refuses.
    def __getstate__(self) -> bytes:
        return cloudpickle.dumps({k: v for k, v in vars(self).items() if v is not self})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    @property
    def _weighs_new_rows(self) -> bool:
        """Whether a calibration has learned what makes a row an error."""
        return self.fit_.calibrated and not self.settings.is_classical

    def _facts(self) -> dict[str, str]:
        """Return the summary's header. A subclass puts its own facts first."""
        labels, fit = self.problem.labels, self.fit_
        facts = {"No. Observations": f"{self.nobs:.10g}"}
        if labels.supplied > len(labels.rows):
            facts["Rows dropped"] = str(labels.supplied - len(labels.rows))
        converged = "yes" if self.converged else f"no, {self.status}"
        facts["eps"] = f"{self.eps:g}"
        if self.settings.is_classical:
            return facts | {"Method": "classical", "Converged": converged}
        rule = type(self.settings.rule).__name__.lower()
        facts["Method"] = f"{rule}, {'calibrated' if fit.calibrated else 'uncalibrated'}"
        if fit.calibrated:
            facts["Est. contamination"] = f"{self.contamination:.1%}"
        facts["Down-weighted rows"] = str(self._count_outliers())
        facts |= {"Converged": converged, "No. Iterations": str(len(fit.history))}
        if self.n_starts > 1:
            facts["Starts at best fit"] = f"{self.n_best_starts} of {self.n_starts}"
        return facts

    def _tables(self) -> list[Table]:
        """Return the tables that stand between the header and the down-weighted rows."""
        params = self.fit_.params
        if isinstance(params, np.ndarray | float) and np.size(params) <= MOST_PRINTED:
            rows = np.atleast_1d(params)
            frame = pd.DataFrame(rows.reshape(len(rows), -1))
            return [Table(frame.set_axis(["estimate"], axis=1) if rows.ndim == 1 else frame)]
        return [Table(footer="The estimate is in `params`.")]

    def _path_table(self, alpha: float) -> pd.DataFrame:
        """Return the estimates that `eps_path` follows: by default, the summary's first table."""
        frame = self._tables()[0].frame.select_dtypes("number")
        terms = [
            f"{column}: {row}" if frame.shape[1] > 1 else str(row)
            for column in frame.columns
            for row in frame.index
        ]
        return pd.DataFrame({"estimate": frame.to_numpy(float).ravel("F")}, terms)

    def _notes(self) -> list[str]:
        """Return the sentences to print under the tables."""
        notes = list(self.fit_.notes)
        if not self.fit_.calibrated and not self.settings.is_classical:
            notes.append(
                "This fit is not calibrated: it minimises the loss of the rows that fit best, and "
                "may differ from the classical fit even on clean data. The method always spends "
                "eps, so the rows listed are only the lowest-weighted, and need not be outliers."
            )
        return notes

    def _errors_sentence(self) -> str:
        """Say, for the methods paragraph, where the standard errors come from."""
        return ""

    def _describe(self, rows: Array) -> dict[str, Any]:
        """Return the columns of `outliers` for these positions; ``weight`` is added if absent."""
        return {"loss": self._severity(rows)}

    def _severity(self, rows: Array) -> Array:
        """Rank rows of equal weight: the larger, the worse."""
        return self._losses[rows]

    def _is_unchanged(self) -> bool:
        """Tell whether the user has left alone the data of which the fit keeps no copy."""
        return True

    def _require_unchanged(self) -> None:
        if not self._is_unchanged():
            raise ValueError(self._overwritten)

    @property
    def _row_weights(self) -> Array:
        """How much each row counts in an average."""
        return counted(self.fit_.weights * self.fit_.sampling, self.problem.counts)

    def _labelled(self, values: Array, index: Any, names: Any = None) -> Any:
        """Return the values `labelled`, if the data was."""
        return labelled(values, index if self.problem.labels.pandas else None, names)

    def _by_row(self, values: Array, names: Any = None) -> Any:
        return self._labelled(values, self.problem.labels.rows, names)

    def _refit(self, **changes: Any) -> Self:
        self._require_unchanged()
        settings = replace(self.settings, **changes)
        return type(self)(self.problem, settings.estimate(self.problem), settings)

    @cached_property
    def _losses(self) -> Array:
        with np.errstate(all="ignore"):
            return self.problem.loss(self.fit_.params)

    @property
    def _listed(self) -> Array:
        """Mark the rows of `outliers`."""
        return ~self.fit_.kept

    def _count_outliers(self) -> int:
        return int(np.count_nonzero(self._listed))

    def _list_outliers(self, most: int | None) -> pd.DataFrame:
        rows, weights = np.flatnonzero(self._listed), self.fit_.weights
        rows = rows[np.lexsort((-self._severity(rows), weights[rows]))[:most]]
        columns = self._describe(rows)
        columns.setdefault("weight", weights[rows])
        return pd.DataFrame(columns, index=self.problem.labels.rows[rows])

    def _summarise(self, tables: list[Table], title: str | None, most: int) -> Summary:
        if not isinstance(most, int | np.integer) or most < 0:
            raise ValueError(f"max_outliers must be a whole number from 0; got {most!r}")
        if not self.settings.is_classical:
            tables = tables + self._outlier_tables(most)
        warnings = [str(warning) for warning in self.fit_.warnings]
        return Summary(title or self._title, self._facts(), tables, self._all_notes(), warnings)

    def _all_notes(self) -> list[str]:
        with np.errstate(all="ignore"):
            return self._notes() + ([paragraph.estimand(self)] if self.fit_.calibration else [])

    def _outlier_tables(self, most: int) -> list[Table]:
        listed, count = self._list_outliers(most), self._count_outliers()
        if not count:
            return [Table(footer="No observation is down-weighted.")]
        title = "Down-weighted" if self.fit_.calibrated else "Lowest-weighted"
        rest = count - len(listed)
        footer = f"... and {rest} more; all {count} are in `outliers`." if rest else ""
        unused = [] if any(name != "" for name in listed.get("column", [])) else ["column"]
        listed = listed.drop(columns=["leverage", *unused], errors="ignore")  # For room.
        formats, observed = {"weight": ".3f"}, np.asarray(listed.get("observed"))
        if observed.dtype.kind == "f" and (observed == observed.round()).all():
            formats["observed"] = ".0f"
        return [Table(listed, f"{title} observations, worst first", formats, footer)]


def labelled(values: Array, index: Any, names: Any = None) -> Any:
    """Give a vector its name, or a matrix its columns' names, under an index if there is one."""
    if index is None:
        return values
    if values.ndim == 1:
        return pd.Series(values, index, name=names)
    return pd.DataFrame(values, index, names)


def _snapshot(problem: BaseProblem) -> Any:
    """Copy a problem's vectors, which may be the user's own; a matrix is too large to copy."""
    twin = copy(problem)
    for name, value in vars(problem).items():
        if isinstance(value, BaseProblem):
            vars(twin)[name] = _snapshot(value)
        elif isinstance(value, np.ndarray) and value.ndim == 1:
            vars(twin)[name] = value.copy()
    return twin
