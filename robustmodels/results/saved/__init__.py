"""Save a fit without its data, and load it. docs/saving.md specifies the format.

The format is a promise: a file of any version must open in every later release. So each record is
written field by field, never from a class's own attributes, and a change to one is a new version.
"""

from os import PathLike
from pathlib import Path
from typing import Any

from robustmodels.results import name_of
from robustmodels.results.base import RobustResults
from robustmodels.results.saved import archive, cox, grouped, multivariate, outcome, regression
from robustmodels.results.saved.base import Loaded

# Each kind of model, by its name in a file.
KINDS: dict[str, type[Loaded]] = {
    "regression": regression.LoadedRegression,
    "penalized": regression.LoadedPenalized,
    "constrained": regression.LoadedConstrained,
    "multinomial": regression.LoadedMultinomial,
    "instrumented": regression.LoadedInstrumented,
    "absorbed": grouped.LoadedAbsorbed,
    "absorbed instrumented": grouped.LoadedAbsorbedInstrumented,
    "mixed": grouped.LoadedMixed,
    "outcome": outcome.LoadedOutcome,
    "cox": cox.LoadedCox,
    "location": multivariate.LoadedLocation,
    "covariance": multivariate.LoadedCovariance,
    "pca": multivariate.LoadedPCA,
}


def save(results: RobustResults, path: str | PathLike[str]) -> None:
    """Write a fit to a file. See `RobustResults.save`."""
    target = Path(path)
    try:
        content = archive.pack(results._record if isinstance(results, Loaded) else _record(results))
        _read(content)  # What would not load is never written.
    except ValueError as error:
        raise ValueError(f"cannot save this fit: {error}") from error
    archive.replace_file(target, content)


def load(path: str | PathLike[str]) -> Any:
    """Open a fit that ``results.save`` wrote, in this release or any earlier one.

    No code in the file is run. Its formula may use only a fixed list of functions.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    RobustResults
        Of the kind that was saved, with its summary, outliers, coefficients, tests and methods for
        new rows. What needs the fitted rows, such as ``resid``, raises an error that says so.

    Raises
    ------
    ValueError
        If the file is truncated, altered, of another format, or from a later release.
    """
    content = Path(path).read_bytes()
    try:
        return _read(content)
    except ValueError as error:
        raise ValueError(f"cannot load {str(path)!r}: {error}") from error


def _record(results: RobustResults) -> archive.Record:
    for kind, loaded in KINDS.items():
        # A subclass has more to it than its parent's record holds.
        if type(results) is loaded._fitted:
            return {"kind": kind} | loaded._write(results)
    name = name_of(results.problem)
    raise ValueError(
        f"{name} has no stored form. To keep its numbers, write out summary() or params"
    )


def _read(content: bytes) -> Loaded:
    try:
        record = archive.unpack(content)
        if (kind := record["kind"]) not in KINDS:
            raise ValueError(f"it holds a model of the kind {kind!r}; upgrade robustmodels")
        loaded = KINDS[kind](record)
        loaded.summary()
    except ValueError:
        raise
    except Exception as error:  # A damaged file can fail in any way, in zipfile, zlib or a record.
        raise ValueError(f"it is damaged ({type(error).__name__}: {error})") from error
    return loaded
