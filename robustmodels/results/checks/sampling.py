"""Keep a check quick on large data."""

import numpy as np

from robustmodels.arrays import Array


def sample_of(marked: Array, most: int, rng: np.random.Generator) -> Array:
    """Return the positions of the marked rows, or of `most` of them drawn at random."""
    rows = np.flatnonzero(marked)
    return rows if len(rows) <= most else rng.choice(rows, most, replace=False)
