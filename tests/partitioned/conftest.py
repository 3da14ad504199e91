import pytest


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """Hold a fifth of the usual sample, so that quick tests still leave most rows out of it.

    The blocks shrink too, so that a partition has several.
    """
    pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("robustmodels.partitioned.sample.SAMPLE_ROWS", 20_000)
    monkeypatch.setattr("robustmodels.partitioned.passes.BLOCK_ROWS", 17_000)
