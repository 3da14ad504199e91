"""Frames with errors, their partitions, and a count of how often each is read."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import robustmodels as rm

dd = pytest.importorskip("dask.dataframe")

ROWS = 60_000


def linear(rows=ROWS, seed=0):
    """Five per cent of the responses lie five deviations out, where many weights are partial."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    frame["eta"], frame["bad"] = 1 + 0.4 * frame.a - 0.3 * frame.b, rng.random(rows) < 0.05
    frame["y"] = frame.eta + rng.normal(size=rows) + 5 * frame.bad
    return frame, rng


class Counted:
    """A Dask frame cut at these rows, which counts the reads of each partition."""

    def __init__(self, frame, cuts=None):
        cuts = [len(frame) // 3, len(frame) // 2] if cuts is None else cuts
        ends, reads = [0, *cuts, len(frame)], Counter()

        def read(number):
            reads[number] += 1
            return frame.iloc[ends[number] : ends[number + 1]]

        self.reads = reads
        self.frame = dd.from_map(read, range(len(ends) - 1), meta=frame.iloc[:0])


def both(formula, frame, cuts=None, fit=None, **options):
    """Fit in memory and on Dask, and check that they agree."""
    source = Counted(frame, cuts)
    memory, lazy = (
        rm.RobustModel.from_formula(formula, data, **options).fit(**fit or {})
        for data in (frame, source.frame)
    )
    assert max(source.reads.values()) == lazy.passes <= 6
    assert list(lazy.params.index) == list(memory.params.index)
    assert lazy.nobs == pytest.approx(memory.nobs)
    assert np.nanmax(np.abs((lazy.params - memory.params) / memory.bse)) < 0.1
    np.testing.assert_allclose(lazy.bse, memory.bse, rtol=0.02)
    return memory, lazy
