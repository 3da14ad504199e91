"""Separation under constraints."""

import pytest
import statsmodels.formula.api as smf
from mixed_sample import frame

import robustmodels as rm


@pytest.mark.parametrize(
    "declare",
    [
        lambda d: smf.logit("b ~ x", d.assign(b=(d.x > 0) * 1)),
        lambda d: smf.poisson("k ~ x + g", d.assign(k=d.k * (d.g != "b")), exposure=d.t),
    ],
)
def test_a_constrained_fit_that_runs_away_has_not_converged(declare):
    with pytest.warns(rm.EstimabilityWarning, match="separation"):
        free = rm.RobustModel(rm.Constrained(declare(frame()), lambda b: [b["x"] >= 0])).fit()
    held = rm.RobustModel(rm.Constrained(declare(frame()), lambda b: [b <= 3, b >= -9])).fit()
    assert (free.converged, held.converged) == (False, True)
