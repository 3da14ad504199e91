"""One model of how labels were flipped, fitted by scoring steps on its likelihood.

EM would need hundreds of steps, since a flip hides most of a row's information.
"""

from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array, by_block, counted
from robustmodels.backends.newton import backtrack
from robustmodels.calibration.labels.likelihood import Derivatives, FlipLikelihood, Flips
from robustmodels.core.driver import Control, Status, Step
from robustmodels.core.labelled import SLOW_RATE, Labelled

# A rate must stay inside (0, 1) for its log-likelihood to have a slope.
LEAST_RATE, MOST_RATE = 1e-7, 0.999
# With this many rows for each coefficient, the first step takes its information from one in 16.
MANY_ROWS, STRIDE = 4000, 16
# Information still serves the standard errors once the log-odds have moved about this far.
LEAST_DRIFT = 0.003


class Information(NamedTuple):
    """The information in the coefficients and the rates.

    Attributes
    ----------
    model : object
        The coefficients' factored information, with the rates held still.
    cross, row_cross : ndarrays of shape (M, p) and (M, J, n)
        What the rates share with the coefficients, and with each row's predictors.
    free, profiled : ndarrays of shape (M,) and (M, M)
        Which rates are off their bounds, and the rates' information net of the coefficients'.
    """

    model: Any
    cross: Array
    row_cross: Array
    free: Array
    profiled: Array

    @property
    def root(self) -> Array:
        """A root of the coefficients' inverse information, of shape (p, r)."""
        return self.model.root

    def final(self, free: Array) -> "Information":
        """Fix which rates are free, and let go of what only a further step would need."""
        return self._replace(free=free, row_cross=np.empty(0))

    def solve_rates(self, net: Array) -> Array:
        """Divide by the profiled information. A rate that is not free gets zero."""
        solved, free = np.zeros_like(net), self.free
        solved[free] = np.linalg.solve(self.profiled[free][:, free], net[free])
        return solved


class Point(NamedTuple):
    """Parameters and rates, with the penalised log-likelihood there.

    Attributes
    ----------
    clean : ndarray of shape (n,)
        The probability that each label was not flipped.
    derivatives : Derivatives or None
        None once they have been let go.
    information : Information or None
        None unless it was found here, or very near.
    remaining : float
        How far the optimum still is, in standard errors per coefficient.
    history : tuple of Step
        The iterations that led here.
    """

    params: Array
    rates: Array
    value: float
    clean: Array
    derivatives: Derivatives | Any
    information: Information | Any = None
    remaining: float = np.inf
    status: Status = Status.MAXITER
    history: tuple[Step, ...] = ()

    def lightened(self) -> "Point":
        """Let go of the derivatives, which take several numbers per row."""
        return self._replace(derivatives=None, information=None)


class Direction(NamedTuple):
    """A scoring step, its length in standard errors per coefficient, and which rates are free."""

    params: Array
    rates: Array
    length: float
    free: Array


class FlipModel:
    """The likelihood of one set of flips, and how to climb it."""

    def __init__(
        self, labels: Labelled, mass: Array, flips: list[Flips], shrinkage: Array | None
    ) -> None:
        self.labels, self.likelihood = labels, FlipLikelihood(labels, mass, flips, shrinkage)

    def at(self, params: Array, rates: Array) -> Point:
        """Read the rows at these parameters and rates."""
        return Point(params, rates, *self.likelihood(params, rates))

    def fit(self, point: Point, control: Control) -> Point:
        """Take scoring steps until the next would be shorter than the tolerance."""
        history, point = list(point.history), self._with_derivatives(point)
        gradient = self.labels.gradient(point.derivatives.scores)
        is_large = len(point.clean) > MANY_ROWS * len(gradient) and not history
        stride, is_stale, status = STRIDE if is_large else 1, True, Status.MAXITER
        for _ in range(control.maxiter):
            if is_stale:
                information, travelled = self._information(point, stride), 0.0
                step = self._direction(point, gradient, information)
            if not np.isfinite(step.length):
                return point._replace(status=Status.NONFINITE, history=tuple(history))
            point = point.lightened()  # Two sets of derivatives need not be held at once.
            point, moved = self._advance(point, step, history)
            control.watch(history[-1])
            gradient = self.labels.gradient(point.derivatives.scores)
            step, travelled = self._direction(point, gradient, information), travelled + moved
            remaining = min(step.length, moved) if stride == 1 else np.inf
            if remaining < control.tol:
                status = Status.CONVERGED
                break
            stride, is_stale = 1, not remaining < SLOW_RATE * moved
        drift = travelled * np.sqrt(len(gradient) / self.likelihood.nobs)
        if status is Status.CONVERGED and drift < LEAST_DRIFT:
            point = point._replace(information=information.final(step.free))
        return point._replace(remaining=remaining, status=status, history=tuple(history))

    def informed(self, point: Point) -> Point:
        """Add the information, if the point lacks it."""
        if point.information:
            return point
        point = self._with_derivatives(point)
        information = self._information(point, 1)
        step = self._direction(point, self.labels.gradient(point.derivatives.scores), information)
        return point._replace(information=information.final(step.free))

    def _with_derivatives(self, point: Point) -> Point:
        derivatives = point.derivatives or self.at(point.params, point.rates).derivatives
        return point._replace(derivatives=derivatives)

    def _advance(self, start: Point, step: Direction, history: list[Step]) -> tuple[Point, float]:
        """Shorten a step until it raises the likelihood; return where it leads, and how far."""

        def attempt(share: float) -> tuple[float, tuple[Point, float]]:
            point = self.at(start.params + share * step.params, start.rates + share * step.rates)
            return -point.value, (point, np.sqrt(share) * step.length)

        point, moved = backtrack(attempt, -start.value) or (self._with_derivatives(start), 0.0)
        history.append(self._record(start, point, moved))
        return point, moved

    def _direction(self, point: Point, gradient: Array, information: Information) -> Direction:
        """Eliminate the coefficients to step the rates, then step the coefficients given that."""
        params, rates, slopes = point.params, point.rates, point.derivatives
        problem, root, cross = self.labels.problem, information.root, information.cross
        falling, rising = slopes.rate_gradient < 0, slopes.rate_gradient > 0
        free = ~((rates <= LEAST_RATE) & falling | (rates >= MOST_RATE) & rising)

        def step_given(rate_step: Array) -> Array:
            if problem.is_free:
                return root @ ((gradient - rate_step @ cross) @ root)
            scores = slopes.scores - np.einsum("m,mjn->jn", rate_step, information.row_cross)
            return self.labels.step(information.model, scores, params)

        step = step_given(rate_step := np.zeros(len(rates)))
        if free.any():
            net = slopes.rate_gradient - cross @ step
            target = rates + information._replace(free=free).solve_rates(net)
            rate_step = target.clip(np.maximum(rates / 10, LEAST_RATE), MOST_RATE) - rates
            # A rate that is bound for zero adds no variance, wherever the iteration stops.
            step, free = step_given(rate_step), free & (target > 0)
        penalty = self.likelihood.nobs * (problem.penalty(params + step) - problem.penalty(params))
        rise = gradient @ step + slopes.rate_gradient @ rate_step - penalty / 2
        return Direction(step, rate_step, np.sqrt(abs(rise) / len(step)), free)

    def _information(self, point: Point, stride: int) -> Information:
        rows = point.derivatives.information(stride)
        model = self.labels.newton(rows.pairs, point.params, self.likelihood.nobs)
        cross = self.labels.gradient(rows.cross)
        shared, own = cross @ model.root, rows.rates.diagonal()
        # The small ridge keeps a rate that the coefficients can mimic exactly from being singular.
        profiled = rows.rates + np.diag(1e-6 * own + 1e-9) - shared @ shared.T
        return Information(model, cross, rows.cross, np.ones(len(own), bool), profiled)

    def _record(self, old: Point, new: Point, moved: float) -> Step:
        change = by_block(lambda a, b: np.abs(a - b).max(), old.clean, new.clean).max()
        mass = counted(new.clean, self.labels.problem.counts)
        effective_n = mass.sum() ** 2 / (mass @ new.clean)
        return Step("calibration", np.nan, moved, change, effective_n, np.nan)
