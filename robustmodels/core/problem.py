"""What a learning problem must provide, and the defaults for all that it may."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, PerRow, spaced, total
from robustmodels.core.driver import Status
from robustmodels.core.equations import Equations, Linearisation
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.labelled import Labelled
from robustmodels.data import Labels

# Fitting a subset this much larger than the fewest possible rows keeps it well posed.
SUBSET_MARGIN = 2
# More starts mostly find the chance patterns in small samples.
SUBSET_STARTS = 5
# A larger subset is unlikely to be free of outliers.
LARGEST_SUBSET = 30
# The other rows keep a trace of weight, so that a subset which misses a rare level still solves.
TRACE_WEIGHT = 1e-9


@runtime_checkable
class Problem(Protocol):
    """Anything with a loss per row and a weighted fit can be made robust.

    Attributes
    ----------
    nobs : int
        The number of rows.
    """

    nobs: int

    def loss(self, params: Any) -> Array:
        """Return the loss of each row under `params`, as an array of shape (nobs,)."""

    def solve(self, weights: Array, start: Any) -> Any:
        """Return the parameters that minimise the weighted loss.

        `weights` are at least zero. `start` is the previous answer, or None at first.
        """


class BaseProblem(ABC):
    """A `Problem` with defaults for everything that the search can make use of.

    Attributes
    ----------
    counts : ndarray or None
        How many times each row occurs.
    sampling : ndarray or None
        The sampling weights, which `solve` ignores; see `inference/survey.py`.
    units : ndarray or None
        Numbers from zero, shared by the rows that must be sampled together, such as a subject's.
    stages : sequence of problems
        If there are any, they are fitted in this one's place, and their weights multiplied.
    dimension : int
        The fewest rows that determine the parameters.
    divisible : bool
        Whether `take` works, so that large data can be searched on a subsample.
    is_free : bool
        Whether no penalty or constraint acts, so that the data alone determine the parameters.
    has_random_effects : bool
        Whether rows fall in groups, so that groups are judged too and REML fits them.
    is_rough : bool
        Whether `solve` may stop as soon as it has lowered the loss.
    """

    nobs: int
    counts: Array | None = None
    sampling: Array | None = None
    units: Array | None = None
    stages: Sequence[Any] = ()
    dimension: int = 1
    divisible: bool = False
    is_free: bool = True
    has_random_effects: bool = False
    is_rough: bool = False

    @abstractmethod
    def loss(self, params: Any) -> Array:
        """Return the loss of each row."""

    @abstractmethod
    def solve(self, weights: Array, start: Any = None) -> Any:
        """Minimise the weighted loss. The weights do not include `counts`."""

    @property
    def labels(self) -> Labels:
        """The user's names for the rows and columns."""
        return Labels(pd.RangeIndex(self.nobs), [], False, None, self.nobs)

    @cached_property
    def covariate_names(self) -> list[str]:
        """The names of the covariates, which differ if there are other parameters than slopes."""
        return self.labels.columns

    def change(self, old: Any, new: Any) -> float:
        """Measure a step against the parameters' own size; NaN if they are not finite."""
        old, new = _flatten(old), _flatten(new)
        step = new - old
        return float(np.sqrt(step @ step / max(new @ new, old @ old, 1e-300)))

    def has_spare_rows(self, eps: float) -> bool:
        """Tell whether more rows than parameters remain once a share `eps` is set aside."""
        return (1 - eps) * total(self.nobs, self.counts) > self.dimension

    def check(self, eps: float) -> None:
        """Refuse data that cannot be fitted with this budget."""
        if not self.has_spare_rows(eps):
            rows = total(self.nobs, self.counts)
            raise ValueError(
                f"too few rows: with n = {rows:g} and eps = {eps:g} the fit may rest on "
                f"{(1 - eps) * rows:g} rows, and it needs more than p = {self.dimension}. "
                "Lower eps, use fewer columns or add rows."
            )

    def read_start(self, params: Any) -> Any:
        """Validate starting parameters from the user."""
        return params

    def take(self, rows: Array) -> Self:
        """Return the problem on these rows, each occurring once for each time it is listed."""
        raise NotImplementedError

    def rare_rows(self, sample: Self, rng: np.random.Generator) -> Array:
        """Choose rows of a kind that a random `sample` holds too few of."""
        return np.empty(0, int)

    def rough(self) -> Self:
        """Return a version whose `solve` need only lower the loss, which is all a search needs."""
        rough = copy(self)
        rough.is_rough = True
        return rough

    def penalty(self, params: Array) -> float:
        """Return what is added to every row's loss."""
        return 0.0

    def noise_floor(self) -> float:
        """Return the loss within which a search before calibration must not tell rows apart."""
        return 0.0

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        """Learn to measure each row's distance from the others, before any fit."""
        return no_distance

    def starts(self, rng: np.random.Generator) -> Iterator[Any]:
        """Yield parameters to search from: the classical fit, and fits to small random subsets."""
        yield self.solve(np.ones(self.nobs), None)
        size = self.dimension + SUBSET_MARGIN
        for _ in range(SUBSET_STARTS if size <= min(LARGEST_SUBSET, self.nobs - 1) else 0):
            weights = np.full(self.nobs, TRACE_WEIGHT)
            weights[rng.permutation(self.nobs)[:size]] = 1
            yield self.solve(weights / weights.mean(), None)

    def calibratable(self) -> "BaseProblem | None":
        """Return the form of the problem that is calibrated; None if the search is the answer."""
        return None

    def classifier(self) -> Labelled | None:
        """Return the problem as a model of labels, if that is what it is."""
        return None

    def classical(self) -> Fit:
        """Fit with every row at full weight."""
        ones = np.ones(self.nobs)
        params = self.solve(ones, None)
        return Fit(params=params, weights=ones, status=Status.CONVERGED, history=[])

    def review(self, fit: Fit) -> Fit:
        """Add the notes and warnings that a finished fit calls for."""
        return fit


class Estimating(BaseProblem):
    """A problem with residuals and estimating equations, which earn calibration and inference.

    Attributes
    ----------
    endog : ndarray or None
        The response, if it is one number for each row.
    tied_response : ndarray or None
        What stands for `endog` where ties are looked for, if rows can be tied in another way.
    size : ndarray or float
        Each row's prior weight.
    checks_covariates : bool
        Whether `with_covariates` works, so that errors in a covariate can be looked for.
    has_weak_rows : bool
        Whether a row says little, as a rating or a sparse count does. Small residuals then make it
        no more telling, and a few rows cannot tell wrong values from an effect that levels off.
    is_wide : bool
        Whether the model can fit its own outliers, so that rows must be judged held out.
    has_covariance : bool
        Whether standard errors would be valid; if not, no p × p matrix is built for them.
    tests_core : bool
        Whether a normal core is evidence of normal tails. Parameters of a group's own can make one.
    keeps_design : bool
        Whether the design of the equations is dear to rebuild, so that the fit keeps it.
    """

    endog: Any = None
    tied_response: Any = None
    size: PerRow = 1.0
    checks_covariates = has_weak_rows = False
    is_wide = keeps_design = False
    has_covariance = tests_core = True

    @property
    def covariates(self) -> Array:
        """The columns on which the size of a residual may depend."""
        return np.empty((self.nobs, 0))

    def calibratable(self) -> "Estimating":
        return self

    @abstractmethod
    def residuals(self, params: Array) -> tuple[Array, Array]:
        """Return each row's signed residual, in any one unit, and its predictor."""

    @abstractmethod
    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        """Move from `params` towards the weighted fit. `last`, if given, was taken there."""

    @abstractmethod
    def equations(self, state: Linearisation) -> Equations:
        """Return the estimating equations at a refit."""

    def residuals_if(self, factor: float, state: Linearisation, rows: Array) -> Array:
        """Return the residuals of these rows were their responses `factor` times as large.

        A row whose response would not change, or would be impossible, gets NaN.
        """
        return np.full(len(rows), np.nan)

    def variance_predictor(self, predictor: Array) -> Array:
        """Return the predictor on which the noise may depend, which an error must not move."""
        return predictor

    def remote_effects(self, params: Array) -> Array | bool:
        """Mark the rows whose own effects put them too far out to learn the noise from."""
        return False

    def given(self, params: Array, predictor: Array) -> "Estimating":
        """Return the problem with any effects that it profiles out held as in `predictor`."""
        return self

    def spaced_rows(self, count: int) -> Array:
        """List about `count` rows that are evenly spaced through the data."""
        return spaced(self.nobs, count)

    def with_covariates(self, covariates: Array) -> Self:
        """Return the problem with other values in its columns."""
        raise NotImplementedError

    def mend_start(
        self, params: Array, fits: Callable[[Array], Array], high_leverage: Array
    ) -> tuple[Array, Array]:
        """Return the parameters and rows to calibrate from, given a test of which rows fit."""
        return params, fits(params) & ~high_leverage

    def classical_scale(self, dispersion: float) -> float | None:
        """Return the factor from inverse information to the ordinary covariance, if one holds."""
        return None


def no_distance(problem: BaseProblem) -> Array:
    """Give every row a robust distance of zero."""
    return np.zeros(problem.nobs)


def _flatten(params: Any) -> Array:
    if isinstance(params, np.ndarray):
        return params.ravel()
    if isinstance(params, dict):
        params = list(params.values())
    if isinstance(params, tuple | list):
        return np.concatenate([_flatten(part) for part in params])
    # Parameters that are not numbers, such as a fitted estimator, count as not moving.
    values = np.ravel(params)
    return values if values.dtype.kind in "fiu" else np.zeros(1)
