"""Side constraints on the weights, for a rule's ``constraints=``."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

Side = Callable[[Any], list[Any]]


def trust(rows: ArrayLike) -> Side:
    """Keep some rows at no less than the mean weight, however badly they fit.

    Parameters
    ----------
    rows : array_like
        Positions among the rows in use, or one boolean for each of them.

    Returns
    -------
    callable
        For a rule's ``constraints=``.

    Examples
    --------
    >>> from robustmodels import Trimmed
    >>> Trimmed(0.25, constraints=trust([3])).weights([1.0, 2.0, 3.0, 50.0]).round(2)
    array([1.33, 1.33, 0.33, 1.  ])
    """
    chosen = np.array(rows, ndmin=1)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "biu"):
        raise TypeError("trust takes positions or a boolean mask; for labels, index.isin(labels)")

    def constraints(w: Any) -> list[Any]:
        if chosen.dtype == bool:
            _require_length(len(chosen), w.size, "trust's mask")
        elif np.any((chosen < -w.size) | (chosen >= w.size)):
            raise ValueError(f"trust names a position outside the {w.size} rows in use")
        positions = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return [w[positions] >= 1] if len(positions) else []

    return constraints


def keep_shares(groups: ArrayLike) -> Side:
    """Hold each group's mean weight at one, so that no group is dropped for fitting badly.

    Parameters
    ----------
    groups : array_like
        One label for each row in use, in their order.

    Returns
    -------
    callable
        For a rule's ``constraints=``.

    Examples
    --------
    >>> from robustmodels import Trimmed
    >>> Trimmed(0.5, constraints=keep_shares(list("aabb"))).weights([1.0, 2, 8, 9]).round(2)
    array([2., 0., 2., 0.])
    """
    if np.ndim(groups) != 1:
        raise ValueError("keep_shares takes one label per row, such as a column of the data")
    codes = pd.factorize(pd.Series(groups))[0]
    if (codes < 0).any():
        raise ValueError(f"keep_shares has no group for the row at position {codes.argmin()}")

    def constraints(w: Any) -> list[Any]:
        _require_length(len(codes), w.size, "keep_shares")
        members = csr_array((w.counts, (codes, np.arange(len(codes)))))
        # The weights' mean is one already, which settles the last group.
        return [members[:-1] @ w == members[:-1].sum(axis=1)] if codes.max() else []

    return constraints


def _require_length(given: int, nobs: int, name: str) -> None:
    if given != nobs:
        raise ValueError(
            f"{name} has {given} entries for {nobs} rows in use; leave out any dropped rows"
        )
