"""Draw, in one pass, the very rows that a fit in memory would learn from."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, blocks
from robustmodels.backends.design import Design
from robustmodels.core.search import draw_copies, rows_of, search_size
from robustmodels.fitting.pipeline import PILOT_ROWS
from robustmodels.models import rare_levels
from robustmodels.models.multivariate.columns import some_rows
from robustmodels.models.regression import Regression
from robustmodels.partitioned.partitions import Partitions, Place, merged, stacked
from robustmodels.partitioned.reading import Reader


class Rows(NamedTuple):
    """Some rows, with the position of each in the data, and its own uniform random number."""

    frame: pd.DataFrame
    positions: Array
    uniforms: Array

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        frames, positions, uniforms = zip(*parts, strict=True)
        return cls(stacked(frames), np.concatenate(positions), np.concatenate(uniforms))

    def take(self, rows: Array) -> "Rows":
        return Rows(self.frame.take(rows), self.positions[rows], self.uniforms[rows])


class Finds(NamedTuple):
    """What some partitions hold.

    Attributes
    ----------
    drawn, some : Rows
        The random rows of the pilot, and those that describe a table's columns.
    unusual : Rows
        Those that may be of a rare level, or extreme. More data only lowers a row's leverage, so
        one that is not unusual here is not so in the whole.
    compressed : ndarray
        At most p rows that have the Gram matrix of a regression's rows; for a table, a stand-in.
    """

    drawn: Rows
    some: Rows
    unusual: Rows
    compressed: Array


class Pilot(NamedTuple):
    """The pilot problem, the settled reader, the unusual rows' positions, and a root for XᵀX."""

    problem: Any
    reader: Reader
    unusual: Array
    root: Array


def draw_pilot(partitions: Partitions, reader: Reader, examples: pd.DataFrame) -> Pilot:
    """Draw the rows that `subsample` would, with those of rare levels and extreme values."""
    whole, rng = partitions.whole, np.random.default_rng(0)
    size = max(PILOT_ROWS, search_size(reader.problem(examples)))
    available = round(whole.copies)
    copies = draw_copies(available, size, rng) if available > 2 * size else np.arange(available)
    find = partial(_find, reader, copies, np.sort(some_rows(available, None)), rng)
    (finds,) = partitions.run("pilot", merged(partial(_merge, reader), partitions.each(find)))

    drawn, unusual = finds.drawn, finds.unusual
    frame = stacked([drawn.frame, unusual.frame])
    reader, root = reader.settled(frame, finds.some.frame), _root(finds.compressed)
    both, random = reader.problem(frame), np.arange(len(drawn.frame))
    extra = np.empty(0, int)
    if isinstance(both, Regression):
        sample, others = both.take(random).design, reader.problem(unusual.frame)
        extra = rare_levels.extreme_rows(others.design, sample)
        if rare_levels.lacks_levels(sample, root.shape[1]):
            rare = _by_leverage(others, root, len(random) / whole.copies, unusual.uniforms)
            extra = np.union1d(extra, rare)
        extra = extra[~np.isin(unusual.positions[extra], drawn.positions)]
    return Pilot(both.take(np.append(random, len(random) + extra)), reader, unusual.positions, root)


def _find(
    reader: Reader,
    copies: Array,
    some: Array,
    rng: np.random.Generator,
    frame: pd.DataFrame,
    place: Place,
) -> Finds:
    problem, rows = reader.problem(frame), Rows(frame, place.positions, place.uniforms(rng))

    def holding(copies: Array) -> Rows:
        ends = np.searchsorted(
            copies + 0.5, place.first_copy + np.array([0, place.copies]), "right"
        )
        return rows.take(rows_of(problem, copies[slice(*ends)] - place.first_copy).astype(int))

    is_regression = isinstance(problem, Regression)
    compressed = _compressed(problem.design, problem.counts) if is_regression else np.eye(1)
    return Finds(holding(copies), holding(some), _unusual(problem, rows, compressed), compressed)


def _merge(reader: Reader, parts: Sequence[Finds]) -> Finds:
    drawn, some, unusual, compressed = zip(*parts, strict=True)
    every, rows = np.vstack(compressed), Rows.joined(unusual)
    together = _compressed(Design(every), None)
    rows = _unusual(reader.problem(rows.frame), rows, together)
    return Finds(Rows.joined(drawn), Rows.joined(some), rows, together)


def _unusual(problem: Any, rows: Rows, compressed: Array) -> Rows:
    matrix = problem.covariates if isinstance(problem, Regression) else problem.data
    chosen = [matrix.argmin(axis=0), matrix.argmax(axis=0)]
    if isinstance(problem, Regression):
        chosen.append(_by_leverage(problem, _root(compressed), 0.0, rows.uniforms))
        # One share among zeros and ones decides the kind of a binomial response.
        chosen.append(np.argmax(problem.endog != problem.endog.round(), keepdims=True))
    return rows.take(np.unique(np.concatenate(chosen)))


def _by_leverage(problem: Regression, root: Array, sampled: float, uniforms: Array) -> Array:
    leverage = problem.design.squared_norms(root)
    counts: Any = 1.0 if problem.counts is None else problem.counts
    return rare_levels.by_leverage(leverage, counts, sampled, uniforms)


def _compressed(design: Design, counts: Array | None) -> Array:
    """Return QᵀX, for an orthonormal basis Q of the columns, under the counts."""
    counts = np.broadcast_to(1.0, design.nobs) if counts is None else counts
    root = design.root(counts)
    if root.shape[1] == design.ncols:
        return np.linalg.inv(root)
    # Only the rows themselves keep an aliased column aliased to within rounding.
    parts = ((design.exog[rows], counts[rows]) for rows in blocks(design.nobs, design.ncols))
    return np.sum([(root.T @ part.T * mass) @ part for part, mass in parts], axis=0)


def _root(compressed: Array) -> Array:
    return Design(compressed).root(np.ones(len(compressed)))
