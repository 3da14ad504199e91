"""A LocalCluster, on the loopback address, gives what threads do even if it loses a worker."""

import numpy as np
import pytest
from partitioned_samples import dd, linear

import robustmodels as rm

distributed = pytest.importorskip("distributed")


def test_a_restarted_worker_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.undo()  # The workers are other processes, which keep the usual sample.
    frame, rng = linear(130_000)
    frame["firm"] = rng.integers(0, 50, len(frame))
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path / "data")
    reads = tmp_path / "reads"

    def fit(table):
        model = rm.RobustModel.from_formula("y ~ a + b", table)
        return model.fit(cov_type="cluster", cov_kwds={"groups": "firm"})

    def fails_once(partition):
        import os

        with reads.open("a") as log:
            log.write(".")
        try:
            if reads.stat().st_size > 10:  # Late in the third pass.
                (tmp_path / "failed").touch(exist_ok=False)
                os._exit(1)
        except FileExistsError:
            pass
        return partition

    table = dd.read_parquet(tmp_path / "data")
    expected = fit(table)
    cluster = distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    )
    with cluster, distributed.Client(cluster):
        results = fit(table.map_partitions(fails_once, meta=frame[:0]))
        assert len(results.outliers) == len(expected.outliers)
    assert (tmp_path / "failed").exists()
    np.testing.assert_allclose(results.params, expected.params, rtol=1e-9)
    np.testing.assert_allclose(results.bse, expected.bse, rtol=1e-9)
