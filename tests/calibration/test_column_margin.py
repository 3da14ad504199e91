"""The tails of one variable, when nothing is known of its shape."""

import numpy as np
import pytest

from robustmodels.calibration.margins import column_margin

ROWS = 20_000
rng = np.random.default_rng(0)
HEAVY, NORMAL = rng.standard_t(6, ROWS), rng.normal(size=ROWS)


def spoiled(honest, share, errors):
    return np.where(np.arange(ROWS) < share * ROWS, errors, honest)


def weights_of(values):
    return column_margin(values, None, 0.2)(values)


@pytest.mark.parametrize("place", [14, 17, 20])
def test_a_group_does_not_cost_the_honest_tails(place):
    values = spoiled(HEAVY, 0.05, place + NORMAL)
    weights, honest = weights_of(values), values[1000:]
    assert weights[:1000].max() < 0.1
    assert weights[values < 0].min() == 1
    assert abs(np.cov(values, aweights=weights) - honest.var()) < np.std(honest**2) / ROWS**0.5


@pytest.mark.parametrize(
    ("honest", "share", "noise", "low", "high"),
    [
        (HEAVY, 0.05, NORMAL, 5, 12),
        (HEAVY, 0.01, NORMAL, 9, 30),
        (NORMAL.clip(-3, 3), 0.02, 0, 5, 10),
    ],
    ids=["leaves the tail", "comes to dominate", "opens a gap"],
)
def test_a_group_that_moves_away_is_rejected_by_degrees(honest, share, noise, low, high):
    def kept(place):
        return weights_of(spoiled(honest, share, place + noise))[: int(share * ROWS)].mean()

    assert kept(low) > 0.9 and kept(high) < 0.1
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if kept(middle) > 0.5 else (low, middle)
    assert kept(low) - kept(high) < 0.05


def test_very_far_values_go_although_they_leave_no_gap_and_do_not_dominate():
    values = np.append(NORMAL, np.geomspace(4, 40, 12))
    weights = weights_of(values)
    assert weights[values > 20].max() == 0
    assert weights[values < 10].min() == 1


def test_a_heap_at_the_median_does_not_shrink_the_scale():
    assert weights_of(spoiled(HEAVY, 0.7, 0)).mean() > 0.999
