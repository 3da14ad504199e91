"""The pilot is the one that a fit in memory learns from, row for row."""

import numpy as np
from partitioned_samples import ROWS, both, linear

from robustmodels.core.search import draw_copies
from robustmodels.fitting.pipeline import PILOT_ROWS


def test_many_remote_values_that_the_random_rows_miss():
    frame, rng = linear()
    drawn = draw_copies(ROWS, PILOT_ROWS, np.random.default_rng(0))
    remote = rng.choice(np.setdiff1d(np.arange(ROWS), drawn), 200, replace=False)
    frame.loc[remote, "a"] = rng.uniform(30, 40, len(remote))
    frame.loc[remote, "y"] += 0.4 * frame.a[remote]
    histories = (each.history.query("stage == 'pilot'") for each in both("y ~ a + b", frame))
    np.testing.assert_allclose(*(each.effective_n for each in histories), rtol=1e-8)
