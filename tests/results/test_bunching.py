"""The note on rejected rows that bunch."""

import re

import numpy as np
import pytest
from checked_sample import FAMILIES, fit, frame, note
from scipy.stats import fisher_exact

from robustmodels.results.checks.bunching import _likeliest


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_bunch_in_a_level_is_named_and_counted(dtype):
    data = frame(share=0).astype({"site": dtype})
    data.loc[data.index[data.site == "c"][:15], "y"] += 9
    assert f"site is c: 15 of {(data.site == 'c').sum()} rows" in note(fit(data), "bunch")


def test_missing_bend_shows_as_a_bunch_in_a_range():
    data = frame(400, 0)
    data["y"] += 100 * (data.z - 0.85).clip(0)
    text = note(fit(data), "bunch")
    assert "where z is from 0.8" in text or "where z is from 0.9" in text


def test_one_site_that_flips_its_labels_is_found():
    data = frame(3000, 0)
    data["label"] ^= (data.site == "d") & (data.z < 0.3)
    assert "site is d" in note(fit(data, "label", terms="x + site", labels="noisy"), "bunch")


@pytest.mark.parametrize("response", FAMILIES)
def test_random_outliers_rarely_bunch(response):
    assert sum(bool(note(fit(frame(seed=s), response), "bunch")) for s in range(40)) <= 1


def test_bunch_has_fishers_p_value_times_the_sets_tried():
    values = np.array(list("a" * 8 + "bc" + "a" * 10 + "b" * 40 + "c" * 40), dtype=object)
    bunch = _likeliest("g", values, 10, np.ones(2), True)
    assert bunch.low == "a"
    assert bunch.p_value == pytest.approx(3 * fisher_exact([[8, 2], [10, 80]], "greater").pvalue)


@pytest.mark.parametrize("term", ["C(sid)", "C(sid, Sum)", "x:C(sid)", "C(Q('sid'))"])
def test_a_number_that_is_declared_a_factor_is_read_as_levels(term):
    data = frame(600, 0).assign(sid=1_000_001 + np.arange(600) % 12)
    data.loc[data.index[data.sid.isin([1_000_003, 1_000_004])][:21], "y"] += 30
    assert "where sid is 1000003: 11 of 50 rows" in note(fit(data, terms=f"x + {term}"), "bunch")


def test_a_range_far_from_zero_is_written_with_the_digits_that_it_needs():
    data = frame(400, 0).assign(z=lambda d: 1.6e9 + 1000 * d.z)
    data["y"] += 30 * (data.z > 1.6e9 + 900)
    low, high = re.search(r"z is from (\S+) to (\S+):", note(fit(data), "bunch")).groups()
    assert 1.6e9 + 800 < float(low) < float(high) == pytest.approx(data.z.max(), abs=1)
