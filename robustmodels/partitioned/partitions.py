"""Run a function on each partition of a Dask frame, and merge what it returns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from pandas.api.types import union_categoricals
from tqdm import tqdm

from robustmodels.arrays import Array
from robustmodels.data.columns import plain

# A merge holds this many results in memory at once.
FAN_IN = 8
# A task keeps this many pieces of heap for its temporaries, each too small to be mapped alone.
RESERVED_PIECES, PIECE_BYTES = 400, 100_000


class Place(NamedTuple):
    """Where a partition's usable rows stand among all of them.

    Attributes
    ----------
    supplied, rows : int
        How many rows the partition has, and how many of them are usable.
    copies : float
        The sum of their frequency weights.
    start, first_copy : int and float
        The rows, and the copies, in all the earlier partitions.
    """

    supplied: int
    rows: int
    copies: float
    start: int = 0
    first_copy: float = 0.0

    @property
    def positions(self) -> Array:
        return np.arange(self.start, self.start + self.rows)

    def uniforms(self, rng: np.random.Generator) -> Array:
        """Return these rows' part of ``rng.random(n)``, and leave `rng` as it was."""
        bits = np.random.PCG64()
        bits.state = rng.bit_generator.state  # type: ignore[assignment]
        return np.random.Generator(bits.advance(self.start)).random(self.rows)


class Partitions:
    """The passes of one fit. Tasks hold no state, so a worker that is lost costs only time.

    Attributes
    ----------
    usable : callable
        Takes a partition to its usable rows.
    places : list of Place
        One for each partition, once `locate` has been told their sizes.
    """

    def __init__(
        self, frame: Any, usable: Callable[[pd.DataFrame], pd.DataFrame], bar: tqdm
    ) -> None:
        self.parts, self.usable, self.bar = frame.to_delayed(), usable, bar
        self.places: list[Place] = []
        self.passes = 0

    @property
    def whole(self) -> Place:
        """The sizes of all the partitions together."""
        return Place(*map(sum, zip(*(place[:3] for place in self.places), strict=True)))

    def locate(self, sizes: Sequence[Place]) -> None:
        """Count the rows on through all the partitions."""
        start, first_copy = 0, 0.0
        for size in sizes:
            self.places.append(size._replace(start=start, first_copy=first_copy))
            start, first_copy = start + size.rows, first_copy + size.copies

    def as_given(self, function: Callable[[pd.DataFrame], Any]) -> list[Delayed]:
        """Apply a function to each partition."""
        return mapped(function, self.parts)

    def each(self, function: Callable[[pd.DataFrame, Place], Any]) -> list[Delayed]:
        """Apply a function to the usable rows of each partition that has any."""
        task = _opaque(partial(_on_usable_rows, function, self.usable))
        return [
            dask.delayed(_quietly)(task, part, _opaque(place))
            for part, place in zip(self.parts, self.places, strict=True)
            if place.rows
        ]

    def run(self, stage: str, *results: Delayed) -> tuple[Any, ...]:
        """Make one pass, on whichever scheduler is Dask's current one."""
        self.bar.set_postfix_str(stage, refresh=False)
        self.bar.update(0)  # Unlike a refresh, this waits out the bar's delay.
        computed = dask.compute(*results)
        self.passes += 1
        self.bar.update()
        return computed


def mapped(function: Callable[[Any], Any], values: Sequence[Delayed]) -> list[Delayed]:
    """Apply a function to each of some lazy values."""
    task = _opaque(function)
    return [dask.delayed(_quietly)(task, value) for value in values]


def merged(merge: Callable[[Sequence[Any]], Any], values: Sequence[Delayed]) -> Delayed:
    """Merge lazy values in a fixed tree, so that not even rounding hangs on the schedule."""
    task = _opaque(merge)
    while len(values) > 1:
        groups = (list(values[at : at + FAN_IN]) for at in range(0, len(values), FAN_IN))
        values = [dask.delayed(_quietly)(task, group) for group in groups]
    return values[0]


def stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate rows. Partitions may differ in their categories, whose order is kept."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    dtypes = {
        name: union_categoricals([frame[name][:0] for frame in frames]).dtype
        for name in frames[0]
        if all(frame[name].dtype == "category" for frame in frames)
    }
    return pd.concat([frame.astype(dtypes) for frame in frames])


def row_keys(frame: pd.DataFrame) -> Array:
    """Hash each row's values, alike whether its partition holds them as integers or as floats."""

    def keys(column: pd.Series) -> Array:
        if column.dtype.kind != "f":
            return pd.util.hash_pandas_object(column, index=False).to_numpy()
        values = column.to_numpy()
        whole = values.astype(np.int64)
        return np.where(values == whole, pd.util.hash_array(whole), pd.util.hash_array(values))

    with np.errstate(invalid="ignore"):
        columns = pd.DataFrame({name: keys(plain(column)) for name, column in frame.items()})
    return pd.util.hash_pandas_object(columns, index=False).to_numpy()


def _opaque(value: Any) -> Delayed:
    """Put a value in the graph once, without Dask's searching or hashing it."""
    return dask.delayed(value, name=f"robustmodels-{uuid4().hex}", traverse=False)


def _quietly(function: Callable[..., Any], *arguments: Any) -> Any:
    # Dask's workers tell malloc to hand freed memory back at once, and to fault it in again would
    # cost as much as the arithmetic. What lies under a piece still in use cannot be handed back.
    pieces = [np.empty(PIECE_BYTES, np.uint8) for _ in range(RESERVED_PIECES)]
    del pieces[:-1]
    # Outliers overflow by nature, and each thread has its own error state.
    with np.errstate(all="ignore"):
        return function(*arguments)


def _on_usable_rows(function: Any, usable: Any, frame: pd.DataFrame, place: Place) -> Any:
    rows = frame if place.rows == place.supplied else usable(frame)
    if (len(frame), len(rows)) != (place.supplied, place.rows):
        raise ValueError(
            "a partition changed its rows between two passes of the fit. Seed any random step "
            "that makes the frame, or write it to Parquet first."
        )
    return function(rows, place)
