"""What a Cox fit says beyond its coefficients: survival curves, and a test of its assumption."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from robustmodels.arrays import Array
from robustmodels.backends.risk_sets import PartialLikelihood, RiskSets
from robustmodels.inference.estimates import Estimates
from robustmodels.models.cox import Cox

TRANSFORMS = ("km", "identity", "log")


def cumulative_hazards(
    found: PartialLikelihood, estimates: Estimates, rows: Cox
) -> tuple[Array, Array]:
    """Return each row's cumulative hazard at its time, and the standard error of its logarithm.

    The variance is Tsiatis's: the baseline's own, and the coefficients' by the delta method.
    """
    at = rows.spells.locate(found.sets.keys, rows.spells.time)
    baseline, (variance, slopes) = found.baseline.cumulative[at], found.baseline_errors()
    divisor = np.where(baseline > 0, baseline, np.inf)
    gradients = (rows.centred[0].exog + slopes[at] / divisor[:, None]) * (baseline > 0)[:, None]
    errors = np.hypot(np.sqrt(variance[at]) / divisor, estimates.errors(gradients))
    return rows.cumulative_hazard(found.coef, found.baseline), errors


def time_scale(found: PartialLikelihood, transform: str) -> Array:
    """Transform each event time; "km" is one less the pooled Kaplan–Meier curve just before it."""
    if transform not in TRANSFORMS:
        raise ValueError(f"transform must be one of {list(TRANSFORMS)}; got {transform!r}")
    times = found.sets.times
    if transform == "km":
        pooled = RiskSets(found.sets.spells._replace(strata=None), is_efron=False)
        events, at_risk = pooled.events @ found.weights, pooled.at_risk(found.weights)
        survival = np.cumprod(1 - events / np.where(events > 0, at_risk, 1))
        return 1 - np.append(1, survival)[np.searchsorted(pooled.keys, times)]
    if transform == "log" and (times == 0).any():
        raise ValueError('transform="log" needs every event time to be above zero')
    return np.log(np.abs(times)) if transform == "log" else times


def proportionality_tests(
    found: PartialLikelihood, terms: dict[str, list[int]], transform: str
) -> pd.DataFrame:
    """Score-test each term's product with transformed time (Grambsch and Therneau, 1994)."""
    sets, root, scale = found.sets, found.root, time_scale(found, transform)
    events = sets.events @ found.weights
    scale = scale - np.average(scale, weights=events)
    if not np.ptp(scale[events > 0]) > 0:
        raise ValueError("all the events are at one time, so no change over time can be tested")
    score = ((sets.events.T @ scale) * found.weights) @ found.schoenfeld_residuals() @ root
    # In the root's basis the coefficients' own information is the identity.
    crossed = found.information(scale)
    information = found.information(scale**2) - crossed @ crossed

    def test(columns: list[int]) -> tuple[float, int, float]:
        if not columns:
            return np.nan, 0, np.nan
        directions = np.linalg.pinv(root / sizes[:, None])[:, columns]
        part = score @ directions
        statistic = part @ np.linalg.lstsq(directions.T @ information @ directions, part)[0]
        return statistic, len(columns), chdtrc(len(columns), statistic)

    sizes = np.linalg.norm(root, axis=1).clip(1e-300)
    terms = terms | {"GLOBAL": [j for columns in terms.values() for j in columns]}
    table = [test(columns) for columns in terms.values()]
    return pd.DataFrame(table, pd.Index(terms, name="term"), ["statistic", "df", "p_value"])
