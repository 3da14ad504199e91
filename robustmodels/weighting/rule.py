"""What the alternation asks of a weighting rule, and what the papers' rules have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from numbers import Real
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from robustmodels.arrays import Array, counted, mean_of, total
from robustmodels.backends.conic import as_constraints, minimise

# Stands in for an infinite loss, and leaves room for arithmetic.
HUGE_LOSS = 1e300
# In a rule's own unit of loss, a row this bad has no weight, and far worse would defeat a solver.
CONVEX_LOSS_CAP = 50.0
# An interior-point solver takes about ten seconds a step at this size.
CONVEX_MAX_ROWS = 100_000


class Unset(float):
    """A default value, which can be told from the same number given on purpose."""


DEFAULT_EPS = Unset(0.2)
# A cvxpy cost, and its constraints.
Program = tuple[Any, list[Any]]


class Weighting(NamedTuple):
    """One weight per row, with the objective they attain and the rule's temperature.

    `state` is whatever else the rule wants back at its next call.
    """

    weights: Array
    objective: float = np.nan
    temperature: float = np.nan
    state: Any = None


class WeightingRule(Protocol):
    """The half of the alternation that turns losses into weights."""

    def reweight(self, losses: Any, counts: Array | None, last: Weighting | None) -> Weighting:
        """Weight the rows, given their multiplicities and the previous iteration's answer."""


class Rule(ABC):
    """A rule that minimises the weighted loss over weights w ≥ 0 of mean one.

    Attributes
    ----------
    eps : float
        The budget: the largest share of the rows that the rule is built to ignore.
    floor : float
        Differences in loss of this size are noise, so the rule is never sharper than this.
    """

    floor = 0.0

    def __init__(
        self, eps: float, solver: str | None = None, constraints: Callable[[Any], Any] | None = None
    ) -> None:
        check_eps(eps, most=0.99)
        if constraints is not None and not callable(constraints):
            raise TypeError("constraints must be a function from the weights to cvxpy constraints")
        self.eps = eps
        self.solver = solver
        self.constraints = constraints

    @property
    def is_classical(self) -> bool:
        """Whether every row is to keep its full weight."""
        return self.eps == 0 and self.constraints is None

    def weights(self, losses: ArrayLike, counts: ArrayLike | None = None) -> Array:
        """Return the optimal weights for these losses.

        Parameters
        ----------
        losses : array_like of shape (n,)
            One loss per row. An infinite loss gets weight zero.
        counts : array_like of shape (n,), optional
            How many times each row occurs.

        Returns
        -------
        ndarray of shape (n,)
            Weights of mean one, counting multiplicities.
        """
        losses = np.asarray(losses, dtype=float)
        if losses.ndim != 1 or not losses.size:
            raise ValueError(f"losses must hold one number per row; got shape {losses.shape}")
        if counts is not None:
            counts = np.asarray(counts, dtype=float)
            if counts.shape != losses.shape or not np.all((counts > 0) & np.isfinite(counts)):
                raise ValueError("counts must hold one positive number per loss")
        with np.errstate(all="ignore"):
            return self.reweight(losses, counts, None).weights

    def reweight(self, losses: Array, counts: Array | None, last: Weighting | None) -> Weighting:
        least = float(losses.min())
        if not math.isfinite(least):
            raise ValueError(f"the losses cannot be weighted: their minimum is {least}")
        excess = np.minimum(losses - least, HUGE_LOSS)
        found = self._closed_form(losses, excess, counts, last)
        if self.solver is not None or self.constraints is not None:
            found = self._solved(excess, counts, found)
        weights, temperature = found.weights, found.temperature
        if losses.max() == math.inf:
            weights = normalised(weights * np.isfinite(losses), counts)
            losses = np.where(weights > 0, losses, 0)
        mean_loss = float(losses.dot(counted(weights, counts))) / total(len(losses), counts)
        objective = self._objective(mean_loss, weights, counts, temperature)
        return Weighting(weights, objective, temperature)

    def adjusted(self, **settings: Any) -> Self:
        """Return a copy with other settings."""
        rule = copy(self)
        vars(rule).update(settings)
        return rule

    def for_problem(self, classical_losses: Callable[[], Array], counts: Array | None) -> Self:
        """Fix any setting that is defined by the classical fit."""
        return self

    def _solved(self, excess: Array, counts: Array | None, closed: Weighting) -> Weighting:
        """Solve in cvxpy, with any side constraints. The closed form only sets the units."""
        import cvxpy

        if (nobs := len(excess)) > CONVEX_MAX_ROWS:
            raise ValueError(
                f"weights are solved in cvxpy for at most {CONVEX_MAX_ROWS:,} rows; got {nobs:,}. "
                "Leave out solver= and constraints= to use the closed form."
            )
        w, copies = cvxpy.Variable(nobs, nonneg=True), np.ones(nobs) if counts is None else counts
        # Side constraints see only w, and a group's share must count frequency weights.
        vars(w)["counts"] = copies
        shares, subject = copies / copies.sum(), "the constraints on the weights"
        cost, own = self._convex_form(w, shares, excess, closed)
        side = as_constraints(self.constraints(w), subject) if self.constraints else []
        # Sums, not means: the solvers' tolerances are absolute.
        minimise(nobs * cost, [(nobs * shares) @ w == nobs, *own, *side], self.solver, subject)
        weights = normalised(np.asarray(w.value).clip(0), counts)
        if self.constraints is None:
            # Choose the even one among equally good solutions, as the closed forms do.
            tie = np.unique(excess, return_inverse=True)[1]
            weights = (np.bincount(tie, weights * copies) / np.bincount(tie, copies))[tie]
        return closed._replace(weights=weights)

    @abstractmethod
    def _closed_form(
        self, losses: Array, excess: Array, counts: Array | None, last: Weighting | None
    ) -> Weighting:
        """Return the weights and the temperature. `excess` is the losses less their minimum."""

    @abstractmethod
    def _convex_form(self, w: Any, shares: Array, excess: Array, closed: Weighting) -> Program:
        """State the same problem in cvxpy, for rows that are these shares of the data."""

    @abstractmethod
    def _objective(
        self, mean_loss: float, weights: Array, counts: Array | None, temperature: float
    ) -> float:
        """Add the rule's penalty to the weighted mean loss."""

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(settings)})"


def check_eps(eps: float, most: float) -> None:
    """Refuse a budget that is not a share between 0 and `most`."""
    if isinstance(eps, bool) or not isinstance(eps, Real):
        raise TypeError(
            f"eps must be a number, the share of rows that may be outliers; got {eps!r}"
        )
    if not 0 <= eps <= most:
        hint = f" For {eps:g}%, write eps={eps / 100:g}." if 1 <= eps <= 100 * most else ""
        raise ValueError(f"eps is a share of the rows, between 0 and {most}; got {eps}.{hint}")


def normalised(weights: Array, counts: Array | None) -> Array:
    """Scale weights to mean one."""
    return weights / mean_of(weights, counts)


def compressed(losses: Array, cap: float = CONVEX_LOSS_CAP) -> Array:
    """Grow only slowly past `cap`. Side constraints may force weight there, so order matters."""
    return np.minimum(losses, cap) + cap * np.log1p(np.log(losses.clip(cap, HUGE_LOSS) / cap))


def least_gap(excess: Array) -> float:
    """Return the least positive excess loss: the unit of loss when the bulk ties."""
    return excess[excess > 0].min(initial=HUGE_LOSS)
