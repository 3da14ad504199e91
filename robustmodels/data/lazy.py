"""Recognise Dask's collections without importing Dask, so that none is gathered by accident."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Deferred:
    """A model of a Dask collection, none of which has been read.

    Attributes
    ----------
    kind : str or type
        A formula, or the class of a problem such as `Covariance`.
    arguments, options : tuple and mapping
        The rest of the call that declared it.
    scope : mapping or None
        The user's variables, which a formula may name.
    """

    kind: Any
    data: Any
    arguments: tuple[Any, ...]
    options: Mapping[str, Any]
    scope: Mapping[str, Any] | None = None


def is_dask(data: Any) -> bool:
    """Tell whether `data` is one of Dask's collections."""
    return any(kind.__module__.startswith("dask.") for kind in type(data).__mro__)


def refuse_dask(data: Any, name: str) -> None:
    """Raise if `data` is a Dask collection, which the caller would have to gather."""
    if is_dask(data):
        raise TypeError(
            f"{name} is a Dask collection, which this would have to gather in memory. Only "
            "RobustModel.from_formula, Covariance and PCA run on Dask; if the data fits in "
            "memory, call its compute() first."
        )


def cannot_run(name: str, advice: str = "", error: type[Exception] = ValueError) -> Exception:
    """Make the error for a model, an option or a method that would need the data in memory."""
    advice = advice or "call compute() on the data if it fits in memory, or on a sample of it"
    return error(f"{name} cannot run on Dask; {advice}")
