"""One model of how labels were flipped, fitted by scoring steps on its likelihood."""

from typing import Any, NamedTuple

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.newton import backtrack
from robustmodels.calibration.labels.likelihood import Derivatives, FlipLikelihood, Flips
from robustmodels.core.labelled import Labelled
from robustmodels.weighting import Weighting

# A rate must stay inside (0, 1) for its log-likelihood to have a slope.
LEAST_RATE, MOST_RATE = 1e-7, 0.999


class Information(NamedTuple):
    """The information in the coefficients and the rates.

    Attributes
    ----------
    root : ndarray of shape (p, r)
        A root of the coefficients' inverse information, with the rates held still.
    cross : ndarray of shape (M, p)
        What the rates share with the coefficients.
    free, profiled : ndarrays of shape (M,) and (M, M)
        Which rates are off their bounds, and the rates' information net of the coefficients'.
    """

    root: Array
    cross: Array
    free: Array
    profiled: Array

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
    information : Information
        What the step that led here was taken by.
    move : float
        That step's length in standard errors.
    """

    params: Array
    rates: Array
    value: float
    clean: Array
    derivatives: Derivatives | Any
    information: Information | Any = None
    move: float = 0.0

    def lightened(self) -> "Point":
        """Let go of the derivatives, which take several numbers per row."""
        return self._replace(derivatives=None)


class FlipModel:
    """Both halves of the alternation, for one set of flips.

    The weight is the posterior probability that a label is the true one, and the solve is a scoring
    step on the likelihood that gives those posteriors: EM itself would need hundreds of steps,
    since a flip hides most of a row's information.
    """

    def __init__(
        self, labels: Labelled, mass: Array, flips: list[Flips], shrinkage: Array | None
    ) -> None:
        self.labels, self.counts = labels, labels.problem.counts
        self.likelihood = FlipLikelihood(labels, mass, flips, shrinkage)

    def at(self, params: Array, rates: Array) -> Point:
        """Read the rows at these parameters and rates."""
        return Point(params, rates, *self.likelihood(params, rates))

    def loss(self, point: Point) -> Array:
        """Return the weights themselves: the likelihood has already worked them out."""
        return point.clean

    def reweight(self, losses: Array, counts: Array | None, last: Weighting | None) -> Weighting:
        return Weighting(losses)

    def change(self, old: Point, new: Point) -> float:
        return new.move

    def solve(self, weights: Array, start: Point) -> Point:
        if start.derivatives is None:
            start = self.at(start.params, start.rates)
        step, rate_step, gradient, information = self.scoring_step(start)

        def attempt(length: float) -> tuple[float, Point]:
            point = self.at(start.params + length * step, start.rates + length * rate_step)
            return -point.value, point

        point = backtrack(attempt, -start.value) or start
        # Each coefficient moves, on average, by this many of its standard errors. The rates are
        # not reported, so they count only while they still add to the evidence.
        travel = (gradient - rate_step @ information.cross) @ (point.params - start.params)
        travel = np.maximum(abs(travel), 2 * (point.value - start.value) - 1)
        return point._replace(information=information, move=np.sqrt(travel / len(step)))

    def scoring_step(self, point: Point) -> tuple[Array, Array, Array, Information]:
        """Eliminate the coefficients to step the rates, then step the coefficients given that."""
        labels, rates, slopes = self.labels, point.rates, point.derivatives
        model = labels.newton(slopes.curvature, point.params, self.likelihood.mass.sum())
        sums = labels.gradients([slopes.scores, *slopes.cross])
        gradient, cross = sums[0], sums[1:]
        information, rate_step = self._information(point, model.root, cross), np.zeros(len(rates))

        def step_given(rate_step: Array) -> Array:
            if labels.problem.is_free:
                return model.root @ ((gradient - rate_step @ cross) @ model.root)
            scores = slopes.scores - np.einsum("m,mjn->jn", rate_step, slopes.cross)
            return labels.step(model, scores, point.params)

        if information.free.any():
            net = slopes.rate_gradient - cross @ step_given(rate_step)
            target = rates + information.solve_rates(net)
            rate_step = target.clip(np.maximum(rates / 10, LEAST_RATE), MOST_RATE) - rates
            # A rate that is bound for zero adds no variance, wherever the iteration stops.
            information = information._replace(free=information.free & (target > 0))
        return step_given(rate_step), rate_step, gradient, information

    def _information(self, point: Point, root: Array, cross: Array) -> Information:
        rates, slopes = point.rates, point.derivatives
        falling, rising = slopes.rate_gradient < 0, slopes.rate_gradient > 0
        free = ~((rates <= LEAST_RATE) & falling | (rates >= MOST_RATE) & rising)
        own = slopes.rate_information.diagonal()
        shared = cross @ root
        # The small ridge keeps a rate that the coefficients can mimic exactly from being singular.
        profiled = slopes.rate_information + np.diag(1e-6 * own + 1e-9) - shared @ shared.T
        return Information(root, cross, free, profiled)
