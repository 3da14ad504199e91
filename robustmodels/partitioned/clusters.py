"""Clustered errors. Each cluster's rows are shuffled to one worker, so clusters may be many."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from robustmodels.arrays import Array, counted
from robustmodels.data.rows import first_label
from robustmodels.inference.cov_type import CovarianceRequest
from robustmodels.inference.influence import (
    RowInfluence,
    cluster_correction,
    cluster_shares,
    left_out,
)
from robustmodels.partitioned.partitions import mapped, merged, row_keys

# A cluster with this many rows for each parameter is compressed before it is sent.
LARGE_CLUSTER = 8


@dataclass(frozen=True)
class ClusterRequest(CovarianceRequest):
    """A request whose ``groups`` name columns, with how many clusters each was found to have."""

    found: tuple[int, ...] = ()

    @property
    def nclusters(self) -> list[int]:
        return list(self.found)

    @property
    def ways(self) -> list[list[Any]]:
        """The columns of each way of clustering. With two, their crossing comes last."""
        return [[name] for name in self.groups] + [list(self.groups)] * (len(self.groups) == 2)


class ClusterSums(NamedTuple):
    """Sums over clusters: of one, of their moves' squares, and of their shares and its squares."""

    clusters: Any
    squares: Any
    shares: Any
    squared_shares: Any


def moves_and_jacobian(rows: RowInfluence, counts: Array | None) -> Array:
    """Set side by side what the copies of each row add to their cluster."""
    copies = counted(np.ones(len(rows.moves)), counts)[:, None]
    jacobian = [] if rows.jacobian is None else [rows.jacobian * np.sqrt(copies)]
    return np.hstack([rows.moves * copies, *jacobian])


def cluster_rows(
    request: ClusterRequest, frame: pd.DataFrame, values: Array, width: int
) -> list[pd.DataFrame]:
    """Tabulate a partition's `moves_and_jacobian` by cluster, for each way of clustering."""
    for name in request.groups:
        if (gaps := frame[name].isna().to_numpy()).any():
            row = first_label(frame.index, gaps)
            raise ValueError(f"groups is missing at row {row}; fill it or drop the row")
    return [_by_cluster(row_keys(frame[way]), values, width) for way in request.ways]


def cluster_sums(
    request: ClusterRequest, tables: list[Any], rows: RowInfluence, root: Array
) -> list[Delayed]:
    """Sum over the clusters of each way. `rows` is an influence of no rows, for its basis."""
    meta = _by_cluster(np.empty(0, np.uint64), moves_and_jacobian(rows, None), rows.moves.shape[1])
    sums = []
    for way in range(len(request.ways)):
        frame = dd.from_delayed([table[way] for table in tables], meta)
        # The shuffle by tasks keeps the rows in a fixed order. To optimise its graph would rename
        # the tasks that the pass shares with it, and so read the data again.
        parts = frame.shuffle("cluster", shuffle_method="tasks").to_delayed(optimize_graph=False)
        add = partial(_sums, rows, root, request.use_correction)
        sums.append(merged(_added, mapped(add, parts)))
    return sums


def clustered(
    request: ClusterRequest, sums: list[ClusterSums], rows: RowInfluence, nobs: float
) -> tuple[Array, list[Array]]:
    """Return the covariance in the rows' basis, and for each way its `effective_clusters`."""
    if min(each.clusters for each in sums) < 2:
        raise ValueError("groups holds a single cluster; at least two are needed")
    parts = [each.squares * cluster_correction(request, rows, each.clusters, nobs) for each in sums]
    worths = [each.shares**2 / each.squared_shares for each in sums[:2]]
    # Rows that share both clusters have been counted twice.
    return np.tensordot([1, 1, -1][: len(parts)], parts, 1), worths


def _by_cluster(keys: Array, values: Array, width: int) -> pd.DataFrame:
    """Replace a large cluster's rows by a few that have the same sum and the same Gram matrix."""
    order = np.argsort(keys, kind="stable")
    keys, values = keys[order], values[order]
    _, starts, sizes = np.unique(keys, return_index=True, return_counts=True)
    kept, is_large = np.ones(len(keys), bool), sizes > LARGE_CLUSTER * width
    for start, size in zip(starts[is_large], sizes[is_large], strict=True):
        block = values[start : start + size]
        total, triangle = block[:, :width].sum(axis=0), np.linalg.qr(block[:, width:], mode="r")
        block[:width], kept[start + width : start + size] = 0, False
        block[0, :width], block[: len(triangle), width:] = total, triangle
    return pd.DataFrame(values[kept]).rename(columns=str).assign(cluster=keys[kept])


def _sums(like: RowInfluence, root: Array, correct: bool, table: pd.DataFrame) -> ClusterSums:
    if not len(table):
        return ClusterSums(0, 0.0, 0.0, 0.0)
    codes, values = pd.factorize(table["cluster"])[0], table.drop(columns="cluster").to_numpy()
    moves, jacobian = np.split(values, [like.moves.shape[1]], axis=1)
    rows, shares = like._replace(moves=moves, jacobian=jacobian), np.ones((1, len(like.basis)))
    if like.jacobian is not None:
        shares = cluster_shares(rows, codes, None, root)
    jackknife = correct and like.jacobian is not None
    moves = left_out(rows if jackknife else rows._replace(jacobian=None), codes, None, root)
    return ClusterSums(len(moves), moves.T @ moves, shares.sum(axis=0), (shares**2).sum(axis=0))


def _added(parts: Any) -> ClusterSums:
    return ClusterSums(*map(sum, zip(*parts, strict=True)))
