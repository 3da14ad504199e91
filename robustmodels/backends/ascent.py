"""Newton's method for a likelihood, which need not be concave nor have a finite maximum."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, Self, TypeVar

from robustmodels.arrays import Array
from robustmodels.backends.newton import MAX_NEWTON_STEPS, backtrack

# A step this short, in squared standard errors, is the last.
SETTLED = 1e-7
# A missing code can put a predictor anywhere, and the square of its exponential must stay finite.
LARGEST_PREDICTOR = 200


class Quadratic(NamedTuple):
    """Twice the negative log-likelihood, near some parameters.

    Attributes
    ----------
    root : ndarray of shape (p, r)
        A root of the inverse information, in whose basis `gradient` is.
    loose : ndarray of bool
        Marks the parameters that the information does not determine.
    curvature : ndarray or None
        Each row's negative second derivative in its linear predictor, if there is one.
    """

    loss: float
    root: Array
    gradient: Array
    is_concave: bool
    loose: Array
    curvature: Array | None = None

    @property
    def step(self) -> Array:
        """Newton's step."""
        return self.root @ self.gradient

    @property
    def foreseen(self) -> float:
        """The fall in loss that the step predicts: its length in squared standard errors."""
        return float(self.gradient @ self.gradient)


class Point(Protocol):
    """A weighted likelihood at some parameters. Derivatives are taken only once they are needed."""

    @property
    def loss(self) -> float: ...

    @property
    def local(self) -> Quadratic: ...

    def moved(self, step: Array) -> Self:
        """Return the same likelihood a step away."""


P = TypeVar("P", bound=Point)


def ascend(point: P, least: float, suffices: Callable[[float, float], bool]) -> tuple[P, P, float]:
    """Take damped steps until one would foresee under `least`, or they settle or fail.

    `suffices` may end them sooner, given the fall in loss that a step foresaw and that it made.
    Returns the last point that was differentiated, the end, and the sum of the foreseen falls.
    """
    travel = last = 0.0
    for _ in range(MAX_NEWTON_STEPS):
        here, local = point, point.local
        # One step more would only lead further towards a maximum at infinity.
        if local.is_concave and local.foreseen < least:
            break
        point = backtrack(partial(_attempt, here), local.loss) or here
        travel, fall = travel + local.foreseen, local.loss - point.loss
        if local.foreseen < SETTLED:
            # On a plateau that is no maximum, short steps grow longer.
            has_ended = local.is_concave or local.foreseen < 2 * last
        else:
            # Where a likelihood is unbounded, rounding at last defeats every step.
            has_ended = not fall > SETTLED / 10
        if has_ended or suffices(local.foreseen, fall):
            break
        last = local.foreseen
    return here, point, travel


def bounded(predictor: Array) -> Array:
    """Hold a predictor where its exponential is safe."""
    return predictor.clip(-LARGEST_PREDICTOR, LARGEST_PREDICTOR)


def _attempt(point: P, length: float) -> tuple[float, P]:
    trial = point.moved(length * point.local.step)
    return trial.loss, trial
