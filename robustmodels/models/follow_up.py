"""Judge the length of a spell, which a partial likelihood sees only as a rank.

A baseline of free form explains any long time, however wrong. So past most of a stratum's times, a
row's cumulative hazard is taken to go on rising as a power of time, as a Weibull's does.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.backends.risk_sets import Baseline, PartialLikelihood, RiskSets, Spells, Terms

# The power is read between these quantiles of the times, and applies beyond the second.
SHARES = np.array([0.4, 0.8])
# Follow-up that ends at about one time would give a vast power, and condemn a little more of it.
MOST_POWER = 2.0
# Bounds on the growth of the hazard that makes a time long. A higher one would pick, from the times
# in a wrong unit, only those at the end of follow-up, which lack events too.
LONG = (6, 4, 3, 2)
# Times in a wrong unit end in events as often as any. Long ones are those of long-term survivors
# if they do so at under this share of that rate, and too seldom for chance at this level.
PLATEAU, LEVEL = 0.5, 0.01


class FollowUp(NamedTuple):
    """How the spells end, by an event or by censoring.

    Attributes
    ----------
    censoring : Baseline
        The hazard of being censored. It ignores entry, since cutting a subject's time into several
        rows must not make an uncut one look long.
    horizon, power : ndarray
        For each stratum: the time from which the hazard is extrapolated, and by what power.
    plateau : float
        The growth that long-term survivors would have, of which every row is excused.
    """

    censoring: Baseline
    horizon: Array
    power: Array
    plateau: float = 1.0

    @classmethod
    def of(cls, spells: Spells) -> "FollowUp":
        """Describe these spells."""
        nobs = len(spells.time)
        sets = RiskSets(spells._replace(event=~spells.event, entry=None), is_efron=True)
        none = Design(np.empty((nobs, 0)))
        censoring = PartialLikelihood(Terms(sets, np.ones(nobs)), none, 0.0, np.empty(0)).baseline
        strata = np.zeros(nobs, int) if spells.strata is None else spells.strata
        quantiles = pd.Series(spells.time).groupby(strata).quantile(SHARES, "higher")
        middle, horizon = quantiles.to_numpy().reshape(-1, 2).T
        with np.errstate(all="ignore"):
            power = np.diff(np.log(-np.log1p(-SHARES))) / np.log(horizon / middle)
            found = cls(censoring, horizon, np.fmin(power, MOST_POWER) * (horizon > 0))
            return found._replace(plateau=_plateau(found.growth(spells), spells.event))

    def growth(self, spells: Spells) -> Array:
        """Return the factor by which each row's cumulative hazard grows past the horizon."""
        strata = 0 if spells.strata is None else spells.strata
        return np.fmax((spells.time / self.horizon[strata]) ** self.power[strata] / self.plateau, 1)

    def exits(self, spells: Spells) -> "Exits":
        """Prepare to judge these spells."""
        horizon = self.horizon[0 if spells.strata is None else spells.strata]
        inner = spells._replace(time=np.minimum(spells.time, horizon))
        censored = inner._replace(event=~spells.event, entry=None)
        return Exits(inner, self.censoring.exposure(censored), self.growth(spells))


class Exits(NamedTuple):
    """Spells cut at the horizon, with their hazard of being censored and their growth past it."""

    spells: Spells
    censoring: Array
    growth: Array

    def hazard(self, baseline: Baseline, risk: Array) -> Array:
        """Return each row's cumulative hazard of ending either way, which is unit exponential."""
        return (risk * baseline.exposure(self.spells) + self.censoring) * self.growth


def _plateau(growth: Array, event: Array) -> float:
    """Return the median growth of the long times if they lack events, and otherwise 1."""
    for bound in LONG:
        events, count = event[growth > bound].sum(), np.count_nonzero(growth > bound)
        if events < PLATEAU * event.mean() * count and bdtr(events, count, event.mean()) < LEVEL:
            return float(np.median(growth[growth > bound]))
    return 1.0
