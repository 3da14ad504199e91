"""What the calibrations by residuals and by distances share: two readings of the tails.

The first reading takes the tails to be normal, which finds a bulk that does not depend on the
search's luck. It stands if it leaves a normal core; otherwise the tails are learned.
"""

from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, PerRow, mean_of
from robustmodels.calibration.tails import SHAPE_PENALTY, SIZES, Tails, fit_candidates
from robustmodels.core.driver import Control, Run
from robustmodels.core.fit import Fit
from robustmodels.weighting import Weighting

# A calibration starts from the low-leverage rows within this many deviations of the search's fit.
START_SIZE = 3.0
# A row beyond this many might be rejected, which is all that the budget probe needs to know.
DOUBTFUL_SIZE = 2.5
# The first reading is only a start, and a test.
FIRST_PASSES, FIRST_TOLERANCE = 4, 0.1
# After this many passes, what has been learned is held and steps are damped: in a small sample,
# admitting a row can be what condemns it.
FREE_PASSES = 10
# The normal reading is believed only if it sets this share of the rows aside, since a few near
# rows are as likely an honest tail.
LEAST_SHARE = 0.03
# The evidence that it needs, in log-likelihood, by the number of rows. Twenty rows cannot show a
# tail, and from two hundred the core betrays honest skew. Between them, skew is the likelier.
ROWS, LEAST_EVIDENCE = (20, 45, 120, 200), (1, 3, 3, -4)
# Its lead over the other shapes counts for this much at most, so that a skewed core prevails.
# Trimming both sides alike biases nothing, and earns the second figure.
MOST_LEAD, BALANCE_BONUS = 1.5, 3.5
# A tail adjoins its core. So within the budget, the nearest row set aside earns up to this much,
# between these sizes.
GAP_BONUS, GAP_SIZES = 3.0, (2.5, 4.0)


class Assumptions(NamedTuple):
    """The ``tails`` and ``labels`` of `RobustModel`, and whether a normal core counts as evidence.

    It does not under unequal sampling, which thins some honest values out, nor in a stage of
    two-stage least squares, where the honest rows that any stage trims are lost to all.
    """

    tails: str = "learned"
    labels: str = "auto"
    tests_core: bool = True


class Progress(NamedTuple):
    """What a calibrated rule carries from one pass to the next."""

    learned: Any
    passes: int = 1
    gain: PerRow = 1.0
    step: PerRow = 0.0


def first_control(control: Control) -> Control:
    """Return when to stop the first reading."""
    return control._replace(maxiter=min(FIRST_PASSES, control.maxiter), tol=FIRST_TOLERANCE)


def resumed(run: Run) -> Run:
    """Let another rule continue a run, with nothing that the last one had learned."""
    return run._replace(weighting=Weighting(run.weighting.weights))


def held(last: Weighting | None) -> Any:
    """Return what was learned, once it is no longer to be learned anew; until then, None."""
    return last.state.learned if last and last.state and last.state.passes >= FREE_PASSES else None


def damped(target: Array, learned: Any, last: Weighting | None) -> Weighting:
    """Move to the target weights; late on, halve a row's step each time that it turns back."""
    if last is None or held(last) is None:
        passes = last.state.passes if last and last.state else 0
        return Weighting(target, state=Progress(learned, passes + 1))
    step = target - last.weights
    gain = np.where(step * last.state.step < 0, last.state.gain / 2, last.state.gain)
    # A small step is taken whole, or a gross row would keep a trace of its pull for ever.
    weights = np.where((target == 0) & (last.weights < 1e-4), 0, last.weights + gain * step)
    return Weighting(weights, state=Progress(learned, last.state.passes + 1, gain, step))


def has_normal_core(counts: Array, tails: Tails, eps: float, used: float = 0.0) -> bool:
    """Whether a histogram is a normal core and contamination, as the normal `tails` read it.

    The evidence is that reading's lead over every other shape, less a measure of how far the core
    is from normal, since honest skew shows there too. This recovers outliers at four deviations.
    A fit that has `used` many parameters can shape its own core, so it needs p²/n more.
    """
    aside = counts * (1 - tails.weights)
    rows, lost = counts.sum(), aside.sum(axis=1)
    # Much more than the budget is a chance pattern.
    if not LEAST_SHARE * rows < lost.sum() < (eps + 0.06) * rows:
        return False
    evidence = BALANCE_BONUS * 2 * lost.min() / lost.sum() - jarque_bera(counts * tails.weights) / 2
    if lost.sum() <= eps * rows:
        nearest = SIZES[np.argmax(aside.sum(axis=0).cumsum() > 0.5)]
        evidence += np.interp(nearest, GAP_SIZES, (0, GAP_BONUS))
    needed = np.interp(rows, ROWS, LEAST_EVIDENCE) + used**2 / rows
    if evidence + MOST_LEAD < needed:
        return False
    models = fit_candidates(counts, eps * rows, censored=0)
    others = models.penalised()[..., 1:].max(axis=(1, 2)) + SHAPE_PENALTY
    leads = np.minimum(models.evidence[..., 0].max(axis=1) - others, MOST_LEAD)
    return evidence + np.average(leads, weights=lost) > needed


def jarque_bera(counts: Array) -> float:
    """Measure how far a histogram's skewness and kurtosis are from normal; χ²(2) if it is."""
    mass, values = counts.ravel() + 1e-300, np.append(-SIZES, SIZES)
    values = values - np.average(values, weights=mass)
    m2, m3, m4 = (np.average(values**power, weights=mass) + 1e-12 for power in (2, 3, 4))
    return mass.sum() * (m3**2 / m2**3 / 6 + (m4 / m2**2 - 3) ** 2 / 24)


def finished(run: Run, params: Array, counts: Array | None, **fields: Any) -> dict[str, Any]:
    """Return the fields of the `Fit` at the end of a run."""
    weights = run.weighting.weights
    fit = Fit(
        params=params,
        weights=weights,
        status=run.status,
        history=run.history,
        calibrated=True,
        contamination=1 - mean_of(weights, counts),
        rejected_share=mean_of(weights == 0, counts),
        **fields,
    )
    return vars(fit)
