"""What every saved fit holds: its summary and outliers, and any table of coefficients.

A loaded class extends the class that was saved, so that both answer through the same methods. Its
`problem`, `fit_` and `settings` hold only what those methods read, and no rows.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import wraps
from importlib.metadata import version
from inspect import getmembers_static
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from robustmodels.data import Labels, RegressionData
from robustmodels.inference.estimates import Estimates
from robustmodels.results.base import RobustResults, Unavailable, UnavailableError
from robustmodels.results.coefficients import CoefficientResults
from robustmodels.results.saved.archive import Record
from robustmodels.results.saved.encoders import read_data
from robustmodels.results.saved.frames import read_frame, shaped, write_frame
from robustmodels.results.text.summary import Table

# The attributes whose values are stored, for each class that has them.
STATISTICS = """
    nobs eps contamination status converged n_starts n_best_starts cov_type use_t df_resid df_model
    scale dispersion rsquared rsquared_adj fvalue f_pvalue active_constraints rsquared_within
""".split()  # noqa: SIM905
TABLES = ["outlying_groups", "first_stage_f", "cov_re", "variance_components"]
# What is computed from the file as it was from the fit. Any other public name is refused.
COMPUTED = """
    save summary outliers methods_paragraph model params bse tvalues pvalues conf_int cov_params
    tidy t_test f_test wald_test wald_test_terms odds_ratios rate_ratios hazard_ratios classes
    weights_for location covariance correlation rank cutoff score_cutoff components
    explained_variance explained_variance_ratio distances_of score_distances_of weights_of transform
    inverse_transform fixef fe_params bse_fe df random_effects
""".split()  # noqa: SIM905
# These are computed for new rows, and refused for the fitted ones.
FOR_NEW_ROWS = ("predict", "get_prediction")


def stored(name: str) -> Any:
    """Return the attribute that gives a figure or a table of the file."""
    return property(lambda results: copy(results._attributes[name]))


def refused(name: str) -> Any:
    """Return the attribute that stands for one which needs the fitted rows."""
    return Unavailable(f"{name} needs the data, which a saved fit does not hold; fit again")


def _for_new_rows(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def checked(results: Any, exog: Any = None, *arguments: Any, **options: Any) -> Any:
        if exog is None:
            raise UnavailableError(
                f"{method.__name__} of the fitted rows needs the data, which a saved fit does not "
                "hold; pass the rows"
            )
        return method(results, exog, *arguments, **options)

    return checked


class Loaded(RobustResults):
    """A fit that was read from a file. A subclass pairs `_write` with the `__init__` that reads."""

    # The class whose results this one writes and stands for.
    _fitted: ClassVar[type]

    def __init_subclass__(cls) -> None:
        """Make each inherited public name one that is stored, computed or refused."""
        cls._fitted = next(parent for parent in cls.__mro__ if not issubclass(parent, Loaded))
        for name, inherited in getmembers_static(cls._fitted):
            if isinstance(inherited, Unavailable):
                setattr(cls, name, inherited)
            elif name in FOR_NEW_ROWS:
                setattr(cls, name, _for_new_rows(inherited))
            elif name[0] != "_" and name not in COMPUTED:
                setattr(cls, name, stored(name) if name in STATISTICS + TABLES else refused(name))

    @classmethod
    def _write(cls, results: Any) -> Record:
        """Return the record of the fitted `results`."""
        labels, names = results.problem.labels, dir(cls)
        with np.errstate(all="ignore"):
            statistics = {name: getattr(results, name) for name in STATISTICS if name in names}
        tables = {name: getattr(results, name) for name in TABLES if name in names}
        return {
            "release": version("robustmodels"),
            "columns": list(labels.columns),
            "labelled": labels.pandas,
            "calibrated": results.fit_.calibrated,
            "classical": results.settings.is_classical,
            "statistics": statistics,
            "tables": {name: write_frame(table) for name, table in tables.items()},
            "outliers": write_frame(results._list_outliers(None)),
            "summary": {
                "title": results._title,
                "facts": [list(fact) for fact in results._facts().items()],
                "tables": [_write_table(table) for table in results._tables()],
                "notes": results._all_notes(),
                "warnings": [str(warning) for warning in results.fit_.warnings],
                "methods": results.methods_paragraph(),
            },
        }

    def __init__(self, record: Record) -> None:
        self._record, summary = record, record["summary"]
        self._outliers, self._title = read_frame(record["outliers"]), summary["title"]
        tables = {name: read_frame(table) for name, table in record["tables"].items()}
        self._attributes = record["statistics"] | tables
        labels = Labels(pd.RangeIndex(0), record["columns"], record["labelled"], None, 0)
        self.problem: Any = SimpleNamespace(labels=labels)
        self.fit_ = SimpleNamespace(calibrated=record["calibrated"], warnings=summary["warnings"])
        self.settings: Any = SimpleNamespace(is_classical=record["classical"])

    def methods_paragraph(self) -> str:
        """Describe the fit, its settings and its findings for a paper, with the work to cite."""
        return self._record["summary"]["methods"]

    def _facts(self) -> dict[str, str]:
        return dict(self._record["summary"]["facts"])

    def _tables(self) -> list[Table]:
        return [_read_table(table) for table in self._record["summary"]["tables"]]

    def _all_notes(self) -> list[str]:
        return list(self._record["summary"]["notes"])

    def _count_outliers(self) -> int:
        return len(self._outliers)

    def _list_outliers(self, most: int | None) -> pd.DataFrame:
        return self._outliers.iloc[:most].copy()


class LoadedCoefficients(Loaded, CoefficientResults):
    """A loaded fit with coefficients, their covariance and their tests."""

    model = CoefficientResults.model  # Without the rows that a regression adds.

    @classmethod
    def _write(cls, results: Any) -> Record:
        estimates, has_errors = results._joint(), results.cov_type != "none"
        coefficients = {
            "response": results._response_name,
            "names": list(estimates.names),
            "values": estimates.values,
            "covariance_root": estimates.root,
            "df": estimates.df,
            "df_t": results._df_t,
            "invalid": estimates.invalid,
            "inestimable": estimates.inestimable,
            "marks": [list(mark) for mark in results._marks.items()],
            "terms": [[name, list(at)] for name, at in results._terms.items()],
            "why_no_errors": None if has_errors else results._why_no_errors,
        }
        return super()._write(results) | {"coefficients": coefficients}

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        own = record["coefficients"]
        count = len(own["names"])
        self._estimates = Estimates(
            names=own["names"],
            values=shaped(own, "values", count),
            root=shaped(own, "covariance_root", count, None),
            df=shaped(own, "df", count) if np.ndim(own["df"]) else own["df"],
            invalid=shaped(own, "invalid", count),
            inestimable=shaped(own, "inestimable", count, None),
        )
        self.fit_.params, self._names = self._estimates.values, own["names"]
        self._terms, self._marks = dict(own["terms"]), dict(own["marks"])
        self._response_name, self._df_t = own["response"], own["df_t"]
        self._why_no_errors = own["why_no_errors"]

    def _read_design(self, record: Record, columns: list[str]) -> RegressionData:
        """Learn to turn new rows into these columns."""
        design, labels = record["design"], replace(self.problem.labels, columns=columns)
        self.settings.columns = {name: at for name, at in design["offsets"].items() if at}
        self._data = read_data(design, labels, self._response_name)
        return self._data

    def _joint(self) -> Estimates:
        return self._estimates


def _write_table(table: Table) -> Record:
    formats = [list(pair) for pair in table.formats.items()]
    words = {"title": table.title, "formats": formats, "footer": table.footer}
    return words | {"table": write_frame(table.frame)}


def _read_table(record: Record) -> Table:
    frame = read_frame(record["table"])
    return Table(frame, record["title"], dict(record["formats"]), record["footer"])
