"""Sums over risk sets, and from them Cox's partial likelihood with its derivatives.

Each sum is one sparse product and one running total, so its cost is linear in the rows.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from robustmodels.arrays import Array, PerRow, map_columns, pick
from robustmodels.backends.ascent import Quadratic, bounded
from robustmodels.backends.design import Design

# A direction that keeps less than this share of its sum of squares within the risk sets is flat.
FLAT = 1e-10
# Up to this many strata, a loop over them is faster than pandas.
FEW_STRATA = 200


class Spells(NamedTuple):
    """When each row is at risk: after `entry`, and up to and including `time`.

    Attributes
    ----------
    time : ndarray
        At least zero.
    event : ndarray of bool
        Whether the spell ends in the event, and is not censored.
    entry, strata : ndarray or None
        `strata` numbers them from zero.
    """

    time: Array
    event: Array
    entry: Array | None = None
    strata: Array | None = None

    def take(self, rows: Array) -> "Spells":
        """Select rows."""
        return Spells(*(pick(values, rows) for values in self))

    def keys(self, times: Array) -> Array:
        """Return keys that sort by stratum and then by `times`, as complex numbers do."""
        return times if self.strata is None else self.strata + 1j * times

    def locate(self, keys: Array, times: Array) -> Array:
        """Find the last key of each row's stratum that is not after its time; if none, zero."""
        # In order of time the search stays in cache, which more than pays for the sort.
        order, found = times.argsort(), np.empty(len(times), np.intp)
        found[order] = np.searchsorted(keys, self.keys(times)[order], "right") - 1
        return found if self.strata is None else found * (keys.real[found] == self.strata)


class Baseline(NamedTuple):
    """A baseline hazard, which can be read for any spells.

    Attributes
    ----------
    keys : ndarray
        Those of `RiskSets`.
    cumulative : ndarray
        The cumulative hazard at each.
    spared : ndarray
        The part of each jump that the tied events escape, by leaving as it goes on.
    log_sums : ndarray
        The logarithm of the total risk that an event there is set against.
    """

    keys: Array
    cumulative: Array
    spared: Array
    log_sums: Array

    def exposure(self, spells: Spells) -> Array:
        """Return the hazard that builds up over each spell."""
        last = spells.locate(self.keys, spells.time)
        is_tied = spells.event & (self.keys[last] == spells.keys(spells.time))
        total = self.cumulative[last] - is_tied * self.spared[last]
        if spells.entry is not None:
            total -= self.cumulative[spells.locate(self.keys, spells.entry)]
        return total.clip(0)


class RiskSets:
    """The rows at risk at each distinct event time of each stratum.

    Attributes
    ----------
    keys : ndarray
        Those times in order, with a time of -1 to open each stratum.
    changes, events : sparse arrays of shape (keys, rows)
        Going back in time, +1 where a row joins the risk set and -1 where it leaves; and 1 where
        it has its event.
    """

    def __init__(self, spells: Spells, is_efron: bool) -> None:
        self.spells, self.is_efron = spells, is_efron
        openings = -1.0 if spells.strata is None else pd.unique(spells.strata) - 1j
        self.keys = np.unique(np.append(openings, spells.keys(spells.time)[spells.event]))
        self._edges = np.append(np.flatnonzero(self.times == -1), len(self.keys))
        last, size = spells.locate(self.keys, spells.time), len(self.keys)
        self.changes = _scatter(last, 1.0, size)
        if spells.entry is not None:
            self.changes -= _scatter(spells.locate(self.keys, spells.entry), 1.0, size)
        rows = np.flatnonzero(spells.event)
        self.events = csc_array((np.ones(len(rows)), (last[rows], rows)), self.changes.shape)

    @property
    def times(self) -> Array:
        """The time of each key."""
        return self.keys if self.spells.strata is None else self.keys.imag

    def at_risk(self, values: Array) -> Array:
        """Sum the rows' values over each risk set."""
        return self.running(self.changes @ values, -1)

    def running(self, values: Array, direction: int = 1) -> Array:
        """Keep a running total over each stratum's keys, forwards or backwards."""
        # One total for all the strata would lose a small risk set in its rounding.
        if len(self._edges) > FEW_STRATA:
            table, strata = pd.DataFrame(values[::direction]), self.keys.real[::direction]
            return table.groupby(strata).cumsum().to_numpy()[::direction].reshape(values.shape)
        totals = np.empty(values.shape)
        for start, stop in pairwise(self._edges):
            values[start:stop][::direction].cumsum(axis=0, out=totals[start:stop][::direction])
        return totals


class Terms:
    """The terms of a partial likelihood under some weights.

    There is one for each event time under Breslow's rule. Under Efron's, tied events leave the risk
    set in steps of one whole weight, so that a row of weight zero makes no step.

    Attributes
    ----------
    keys, mass, gone, shares : ndarray
        For each term: its key's position, its weight, the share of the tied events that have left,
        and the share that leave at it.
    """

    def __init__(self, sets: RiskSets, weights: Array) -> None:
        self.sets, self.weights, events = sets, weights, sets.events @ weights
        whole = max(weights.max() if sets.is_efron else events.max(), np.finfo(float).tiny)
        steps = np.ceil(events / whole * (1 - 1e-12)).astype(int)
        self.keys = keys = np.repeat(np.arange(len(steps)), steps)
        left = whole * (np.arange(len(keys)) - (steps.cumsum() - steps)[keys])
        self.mass, self.gone = np.minimum(events[keys] - left, whole), left / events[keys]
        self.shares = self.mass / events[keys]

    def by_key(self, factors: Array) -> Any:
        """Return the matrix that sums the terms of each key, times these factors."""
        return _scatter(self.keys, factors, len(self.sets.keys))


class PartialLikelihood:
    """The weighted partial likelihood at some coefficients, as a `Point`.

    Attributes
    ----------
    sums : ndarray
        For each of the `terms`, the total risk that remains.
    """

    def __init__(self, terms: Terms, design: Design, offset: PerRow, coef: Array) -> None:
        self.terms, self.design, self.offset, self.coef = terms, design, offset, coef
        self.sets, self.weights = sets, weights = terms.sets, terms.weights
        eta = bounded(design.times(coef) + offset)
        self.risk = np.exp(eta)
        tied = sets.events @ (weights * self.risk)
        # With delayed entry a sum is a difference, which rounding could take below its own events.
        self._at_risk = np.maximum(sets.at_risk(weights * self.risk), tied)
        self.sums = self._at_risk[terms.keys] - terms.gone * tied[terms.keys]
        self.loss = 2 * float(terms.mass @ np.log(self.sums) - (weights * sets.spells.event) @ eta)

    def moved(self, step: Array) -> "PartialLikelihood":
        return PartialLikelihood(self.terms, self.design, self.offset, self.coef + step)

    @cached_property
    def local(self) -> Quadratic:
        basis = self.design.root(self.weights * self.expected)
        between = Design(self.means).gram(self.terms.mass, basis)
        values, vectors = np.linalg.eigh(np.eye(len(between)) - between)
        curved, squares = values > FLAT, (basis @ vectors) ** 2
        root = basis @ vectors[:, curved] / np.sqrt(values[curved])
        loose = squares @ ~curved >= np.sqrt(FLAT) * squares.sum(axis=1)
        gradient = self.design.sums(self.weights * (self.sets.spells.event - self.expected))
        return Quadratic(self.loss, root, gradient @ root, True, loose)

    @property
    def root(self) -> Array:
        """A root of the inverse information."""
        return self.local.root

    @cached_property
    def baseline(self) -> Baseline:
        """Breslow's or Efron's estimate of the hazard where the predictor is zero."""
        terms, size, jumps = self.terms, len(self.sets.keys), self.terms.mass / self.sums
        jumps, spared, logs = (
            np.bincount(terms.keys, each, size)
            for each in (jumps, jumps * terms.gone, terms.shares * np.log(self.sums))
        )
        log_sums = np.log(self._at_risk.clip(np.finfo(float).tiny))
        log_sums[terms.keys] = logs[terms.keys]
        return Baseline(self.sets.keys, self.sets.running(jumps), spared, log_sums)

    @cached_property
    def expected(self) -> Array:
        """Each row's cumulative hazard: the events that it was expected to have."""
        return self.risk * self._integral(np.ones(len(self.sums)))

    @cached_property
    def means(self) -> Array:
        """The mean of the columns over each term's risk set, weighted by risk."""
        terms, risks = self.terms, (self.weights * self.risk)[:, None]
        means = np.empty((len(self.sums), self.design.ncols), order="F")

        def fill(columns: slice) -> None:
            values = np.multiply(self.design.exog[:, columns], risks, order="C")
            totals = self.sets.at_risk(values).take(terms.keys, axis=0)
            if terms.gone.any():
                totals -= terms.by_key(terms.gone).T @ (self.sets.events @ values)
            np.divide(totals, self.sums[:, None], out=means[:, columns])

        map_columns(fill, *self.design.exog.shape)
        return means

    def information(self, factors: Array) -> Array:
        """Sum the risk sets' covariances times one factor for each key, in the basis of `root`."""
        factors = factors[self.terms.keys]
        squares = self.design.gram(self.weights * self.risk * self._integral(factors), self.root)
        return squares - Design(self.means).gram(self.terms.mass * factors, self.root)

    @cached_property
    def deviations(self) -> Array:
        """Each row's columns less their mean over the risk sets that it was in."""
        exog, means = self.design.exog, self.means
        factors = (self.risk / np.where(self.expected > 0, self.expected, np.inf))[:, None]
        deviations = np.empty(exog.shape, order="F")

        def fill(columns: slice) -> None:
            centres = factors * self._integral(means[:, columns])
            np.subtract(exog[:, columns], centres, out=deviations[:, columns])

        map_columns(fill, *exog.shape)
        return deviations

    def schoenfeld_residuals(self) -> Array:
        """Return each event's columns less their mean over its risk set; zero if censored."""
        means = self.terms.by_key(self.terms.shares) @ self.means
        event, residuals = self.sets.spells.event, self.sets.events.T @ means
        return np.subtract(self.design.exog, residuals, residuals, where=event[:, None])

    def baseline_errors(self) -> tuple[Array, Array]:
        """Return the baseline's variance given the coefficients, and its slopes in them."""
        jumps, running = self._hazards[0], self.sets.running
        return running(jumps @ (1 / self.sums)), -running(jumps @ self.means)

    @cached_property
    def _hazards(self) -> tuple[Any, Any]:
        """Each term's jump in the baseline, and the part that the tied events escape."""
        jumps = self.terms.mass / self.sums
        return self.terms.by_key(jumps), self.terms.by_key(jumps * self.terms.gone)

    def _integral(self, values: Array) -> Array:
        """Integrate the terms' values against the baseline hazard, over each row's spell."""
        (jumps, spared), sets = self._hazards, self.sets
        totals = sets.changes.T @ sets.running(jumps @ values)
        if self.terms.gone.any():
            totals -= sets.events.T @ (spared @ values)
        return totals


def _scatter(targets: Array, factors: PerRow, size: int) -> Any:
    """Make the matrix that multiplies each entry by its factor, and adds it to its target."""
    count = len(targets)
    return csc_array((factors * np.ones(count), targets, np.arange(count + 1)), (size, count))
