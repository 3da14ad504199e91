"""Read and check ``cov_type`` and ``cov_kwds``."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.sandwich_covariance import weights_bartlett, weights_uniform

from robustmodels.arrays import Array, total
from robustmodels.core.problem import BaseProblem
from robustmodels.data import Labels, align
from robustmodels.data.columns import named_or_given
from robustmodels.data.rows import first_label

# The ``cov_kwds`` that each ``cov_type`` takes.
KEYWORDS: dict[str, tuple[str, ...]] = {
    "sandwich": ("strata",),
    "nonrobust": (),
    "cluster": ("groups", "strata", "use_correction"),
    "HAC": ("maxlags", "kernel", "use_correction"),
    "Driscoll-Kraay": ("time", "maxlags", "kernel", "use_correction"),
    "bootstrap": ("reps", "groups"),
    **dict.fromkeys(["HC0", "HC1", "HC2", "HC3"], ()),
}
KERNELS = {"bartlett": weights_bartlett, "uniform": weights_uniform}
# This many resamples give a standard error to within 5%; fewer than the least give noise.
DEFAULT_REPS, LEAST_REPS = 200, 20
# Below this many, clustered errors are known to run small even with Student's t.
FEW_CLUSTERS = 20
# The default window is this times √n: wide, since a narrow one makes tests reject too often.
LAGS_PER_ROOT = 1.3


@dataclass(frozen=True)
class CovarianceRequest:
    """``cov_type`` and ``cov_kwds``, checked.

    Attributes
    ----------
    kind : str or None
        None for the fit's own covariance.
    groups : tuple of ndarray
        For each way of clustering, the cluster of each row in use, numbered from zero.
    strata : ndarray or None
        Likewise each row's stratum, if the errors are to be design-based.
    drawn : ndarray or None
        How many clusters, or rows, were drawn in each stratum, whether or not they are in use.
    periods : ndarray or None
        For Driscoll and Kraay's errors, each row's period, numbered from zero in order.
    """

    kind: str | None = None
    groups: tuple[Array, ...] = ()
    strata: Array | None = None
    drawn: Array | None = None
    use_correction: bool = True
    maxlags: int = 0
    kernel: Callable[[int], Array] = weights_bartlett
    reps: int = DEFAULT_REPS
    periods: Array | None = None

    @property
    def nclusters(self) -> list[int]:
        """The number of clusters in each way of clustering."""
        return [int(codes.max()) + 1 for codes in self.groups]

    @property
    def window(self) -> Array:
        """The kernel's weight at each lag, from -maxlags to maxlags."""
        weights = self.kernel(self.maxlags)
        return np.concatenate([weights[:0:-1], weights])

    def df(self, df_resid: float, nobs: float, is_classical: bool) -> float:
        """Count the independent pieces of information in the standard errors."""
        if self.periods is not None:
            return float(self.periods.max())
        df = min(self.nclusters) - 1 if self.groups else df_resid
        if self.strata is not None:
            df = min(max(min([nobs, *self.nclusters]) - self.strata.max() - 1, 1), df_resid)
        if self.kind == "bootstrap":  # A finite number of resamples adds its own noise.
            return 1 / (1 / df + 1 / (self.reps - 1))
        if self.kind == "HAC" and not is_classical:  # The ordinary fit follows statsmodels.
            return float(np.clip(nobs / self.window.sum(), 1, df))
        return df

    def describe(self) -> str:
        """Say what the standard errors allow for."""
        clusters = " and ".join(map(str, self.nclusters))
        if self.kind == "bootstrap":
            units = f"{clusters} clusters" if self.groups else "rows"
            return f"Standard errors come from {self.reps} refits to resamples of the {units}."
        if self.strata is not None:
            units, count = f"{clusters} clusters" if self.groups else "rows", self.strata.max() + 1
            within = f" within {count} strata" if count > 1 else ""
            return f"Standard errors are design-based, for {units} drawn with replacement{within}."
        counts = self.nclusters if self.periods is None else [self.periods.max() + 1]
        caveat = " With so few they are only rough." * any(n < FEW_CLUSTERS for n in counts)
        if self.kind == "cluster":
            return f"Standard errors allow for correlation within {clusters} clusters.{caveat}"
        if self.periods is not None:
            return (
                f"Standard errors allow for correlation within each of {counts[0]} periods, and "
                f"between them up to lag {self.maxlags} (Driscoll-Kraay).{caveat}"
            )
        if self.kind == "HAC":
            return f"Standard errors allow for autocorrelation up to lag {self.maxlags}."
        return f"Standard errors allow for unequal variances ({self.kind})."


def read_request(
    cov_type: Any, cov_kwds: Any, problem: BaseProblem, table: Any
) -> CovarianceRequest:
    """Check the user's arguments. `table` holds the columns that ``groups`` may name."""
    kinds = {kind.lower(): kind for kind in KEYWORDS}
    kind = "sandwich" if cov_type is None else kinds.get(str(cov_type).lower())
    if kind is None:
        raise ValueError(f"cov_type must be one of {list(KEYWORDS)}; got {cov_type!r}")
    if cov_type is not None and kind != "nonrobust" and not problem.has_spare_rows(0):
        raise ValueError(f"too few rows for cov_type={cov_type!r}, which needs more rows than p")
    if not isinstance(cov_kwds, Mapping | None):
        raise TypeError(f"cov_kwds must be a dict; got {type(cov_kwds).__name__}")
    options = dict(cov_kwds or {})
    if unknown := [key for key in options if key not in KEYWORDS[kind]]:
        raise ValueError(
            f"cov_type={cov_type!r} has no use for {unknown[0]!r} in cov_kwds; "
            f"it takes {list(KEYWORDS[kind]) or 'none'}"
        )

    if not isinstance(correction := options.get("use_correction", True), Integral | np.bool_):
        raise TypeError(f"use_correction must be True or False; got {correction!r}")
    groups = options.pop("groups", None)
    if groups is not None:
        ways = 1 if kind == "bootstrap" else 2
        options["groups"] = _read_groups(groups, problem.labels, table, ways)
    elif kind == "bootstrap" and problem.units is not None:
        options["groups"] = (problem.units,)
    elif kind == "cluster":
        raise ValueError('cov_type="cluster" needs cov_kwds={"groups": ...}')
    if kind == "nonrobust" and problem.sampling is not None:
        raise ValueError('cov_type="nonrobust" is not valid with sampling_weights; leave it out')
    is_design = kind in ("sandwich", "cluster") and len(options.get("groups", ())) < 2
    if options.get("strata") is not None or problem.sampling is not None and is_design:
        options |= _read_design(options, groups, problem, table)
        cov_type = kind
    if kind == "bootstrap":
        _require_whole(options.get("reps", DEFAULT_REPS), "reps", LEAST_REPS, np.inf)
    if kind == "HAC":
        nobs = round(total(problem.nobs, problem.counts))
        if options.get("maxlags") is None:
            options["maxlags"] = min(int(LAGS_PER_ROOT * np.sqrt(nobs)), nobs // 2)
        _require_whole(options["maxlags"], "maxlags", 0, nobs - 1)
        options.setdefault("use_correction", False)
    if kind == "Driscoll-Kraay":
        if (time := options.pop("time", None)) is None:
            raise ValueError('cov_type="Driscoll-Kraay" needs cov_kwds={"time": ...}')
        (options["periods"],) = _read_groups(time, problem.labels, table, 1, "time")
        last = int(options["periods"].max())
        if options.get("maxlags") is None:
            options["maxlags"] = int((last + 1) ** 0.25)  # As in fixest.
        _require_whole(options["maxlags"], "maxlags", 0, last)
    if "kernel" in KEYWORDS[kind]:
        kernel = options.get("kernel", "bartlett")
        if not callable(kernel) and kernel not in list(KERNELS):
            raise ValueError(f"kernel must be one of {list(KERNELS)} or a function; got {kernel!r}")
        options["kernel"] = kernel if callable(kernel) else KERNELS[kernel]
    return CovarianceRequest(None if cov_type is None else kind, **options)


def _read_design(
    options: dict[str, Any], clusters: Any, problem: BaseProblem, table: Any
) -> dict[str, Any]:
    """Return the strata, and the clusters numbered apart in each, as surveys reuse their labels."""
    given, groups = options.get("strata"), options.get("groups", ())
    if len(groups) > 1 or "use_correction" in options or problem.counts is not None:
        raise ValueError(
            "design-based errors take one way of clustering, and no use_correction or freq_weights"
        )
    strata = np.zeros(problem.nobs, int)
    if given is not None:
        (strata,) = _read_groups(given, problem.labels, table, 1, "strata")
    groups = tuple(pd.factorize(codes * (strata.max() + 1) + strata)[0] for codes in groups)
    firsts = np.unique(groups[0], return_index=True)[1] if groups else slice(None)
    drawn = np.bincount(strata[firsts])
    if problem.labels.positions is not None:
        drawn = np.maximum(drawn, _count_drawn(given, clusters, strata, problem.labels, table))
    if (lone := drawn[strata] < 2).any():
        raise ValueError(
            f"the stratum of row {first_label(problem.labels.rows, lone)} holds a single "
            f"{'cluster' if groups else 'row'}, which shows no variance; merge it with another"
        )
    return {"strata": strata, "drawn": drawn, "groups": groups}


def _count_drawn(given: Any, clusters: Any, strata: Array, labels: Labels, table: Any) -> Any:
    """Count each stratum's units among all the rows supplied; zero if those are not described.

    Missing values and `subset` select a subpopulation, whose share of the sample is itself random.
    """
    rows = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(labels.supplied)
    every = replace(labels, rows=rows, positions=None, pandas=isinstance(table, pd.DataFrame))
    design = {"stratum": np.zeros(len(rows)), "unit": np.arange(len(rows))}
    for name, values in [("stratum", given), ("unit", clusters)]:
        if values is not None:
            values = values[0] if isinstance(values, list | tuple) and len(values) == 1 else values
            values = named_or_given(values, table, name)
            if not len(values) == len(rows) == labels.supplied:
                return 0
            design[name] = align(values, every, name).ravel()
    counts = pd.DataFrame(design).groupby("stratum")["unit"].transform("nunique")
    return counts.iloc[labels.positions].groupby(strata).min().to_numpy(int)


def _read_groups(
    groups: Any, labels: Labels, table: Any, most: int, name: str = "groups"
) -> tuple[Array, ...]:
    # A short list holds the ways of clustering, and a long one the cluster of each row.
    several = isinstance(groups, list | tuple) and 0 < len(groups) < min(len(labels.rows), 5)
    ways = []
    for values in groups if several else [groups]:
        values = named_or_given(values, table, name)
        if isinstance(values, list):
            values = np.array(values, dtype=object)  # NumPy would write a NaN among text as "nan".
        if name == "time" and isinstance(values, pd.Series) and values.dtype == "category":
            values = values.cat.codes.where(values.notna())  # Months are not in alphabetical order.
        ways += list(align(values, labels, name).reshape(len(labels.rows), -1).T)
    if len(ways) > most:
        raise ValueError(f"{name} has {len(ways)} columns; this cov_type takes at most {most}")
    unit = "period" if name == "time" else "cluster"
    codes = tuple(pd.factorize(way, sort=unit == "period")[0] for way in ways)
    for way in codes:
        if way.min() < 0:
            row = first_label(labels.rows, way < 0)
            raise ValueError(f"{name} is missing at row {row}; fill it or drop the row")
        if way.max() < 1 and name != "strata":
            raise ValueError(f"{name} holds a single {unit}; at least two are needed")
    return codes


def _require_whole(value: Any, name: str, least: int, most: float) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"at least {least}" if most == np.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number, {limits}; got {value!r}")
