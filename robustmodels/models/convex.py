"""Any loss that cvxpy can state, row by row."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.sparse import issparse

from robustmodels.arrays import Array
from robustmodels.backends.conic import as_constraints, minimise, substitute
from robustmodels.core.problem import SUBSET_MARGIN, SUBSET_STARTS, BaseProblem
from robustmodels.data import as_floats

# A fit solves some dozens of programs over all the rows, which takes half a minute at this size.
MAX_ROWS = 20_000
SUBJECT = "the constraints"


class Convex(BaseProblem):
    """Minimise the weighted mean of a convex loss, plus a penalty, under constraints.

    There is no likelihood to calibrate against, so the fit is the search's. The user's variable
    is never given a value; the estimate is the results' `params`.

    Parameters
    ----------
    loss : cvxpy expression of shape (n,)
        One convex loss per row, for at most 20,000 rows.
    variable : cvxpy Variable
        The parameters, of any shape. It must be the only variable.
    constraints : list of cvxpy constraints
    penalty : scalar cvxpy expression

    Examples
    --------
    >>> import cvxpy as cp
    >>> from robustmodels import RobustModel
    >>> y, centre = np.array([1.0, 1.0, 1.0, 1.0, 90.0]), cp.Variable()
    >>> RobustModel(Convex(cp.abs(y - centre), centre)).fit().params.round(3).tolist()
    1.0
    """

    def __init__(self, loss: Any, variable: Any, constraints: Any = (), penalty: Any = 0) -> None:
        import cvxpy

        if not isinstance(loss, cvxpy.Expression) or not isinstance(variable, cvxpy.Variable):
            raise TypeError("loss must be a cvxpy expression, and variable a cvxpy Variable")
        if (
            variable.is_complex()
            or variable.attributes["boolean"]
            or variable.attributes["integer"]
        ):
            raise ValueError(
                "variable must be real and continuous: not complex, integer or boolean"
            )
        if loss.ndim != 1:
            raise ValueError(f"loss must hold one value per row, unsummed; got shape {loss.shape}")
        if loss.size > MAX_ROWS:
            raise ValueError(
                f"Convex takes at most {MAX_ROWS:,} rows; got {loss.size:,}. Fit a sample, use "
                "Constrained or Penalized for a GLM, or write a Problem with a solver of its own."
            )
        penalty = penalty if isinstance(penalty, cvxpy.Expression) else cvxpy.Constant(penalty)
        if penalty.size != 1:
            raise ValueError(f"penalty must be a single value; got shape {penalty.shape}")
        constraints = as_constraints(constraints, SUBJECT)
        for name, part in [("loss", loss), ("penalty", penalty)]:
            if not part.is_convex():
                raise ValueError(f"the {name} is not convex by cvxpy's rules")
        used = {v.id for part in [loss, penalty, *constraints] for v in part.variables()}
        if used != {variable.id} or not loss.variables():
            raise ValueError("the loss must involve `variable`, and no part any other variable")
        if not all(np.isfinite(constant.value.sum()) for constant in loss.constants()):
            raise ValueError("the loss holds missing or infinite data; drop those rows")

        if constraints:
            trial = _twin(variable)
            minimise(0, [substitute(c, variable, trial) for c in constraints], None, SUBJECT)

        self.nobs, self.dimension = loss.size, min(variable.size, loss.size // 3)
        self._variable = _twin(variable)
        self._loss, self._penalty, *self._constraints = (
            substitute(part, variable, self._variable) for part in [loss, penalty, *constraints]
        )

    def loss(self, params: Array) -> Array:
        import cvxpy

        total = substitute(self._loss + self._penalty, self._variable, cvxpy.Constant(params))
        losses = np.ravel(total.value)
        return np.where(np.isnan(losses), np.inf, losses)

    def solve(self, weights: Array, start: Any = None) -> Array:
        try:
            params = self._minimise(weights, _twin(self._variable))
        except ValueError as error:  # The constraints are known to be feasible.
            raise ValueError(
                "cvxpy could not minimise the weighted loss. Check that it is bounded below, and "
                "rescale the data: conic solvers fail on numbers far from 1."
            ) from error
        # A solver's error grows with its answer, so a large one is corrected by a second solve.
        if np.abs(params).max() > 1e4 and not any(self._variable.attributes.values()):
            with suppress(ValueError):
                params = self._minimise(weights, _twin(self._variable) + params)
        return params

    def starts(self, rng: np.random.Generator) -> Iterator[Array]:
        """Yield the usual starts, but for those in which a gross row defeats the solver."""
        size = self.dimension + SUBSET_MARGIN
        subsets = [rng.permutation(self.nobs) < size for _ in range(SUBSET_STARTS)]
        found = []
        for rows in [np.ones(self.nobs), *subsets]:
            with suppress(ValueError):
                found.append(self.solve(rows / rows.mean()))
        yield from found or [self.solve(np.ones(self.nobs))]

    def read_start(self, params: Any) -> Array:
        params = as_floats(params, "start")
        if params.shape != self._variable.shape or not np.isfinite(params).all():
            raise ValueError(f"start must be finite, and of shape {self._variable.shape}")
        return params

    def _minimise(self, weights: Array, unknown: Any) -> Array:
        # The weights are constants: as a cvxpy Parameter they would need memory of order n².
        rows = np.flatnonzero(weights)
        loss, penalty, *constraints = (
            substitute(part, self._variable, unknown)
            for part in [self._loss, self._penalty, *self._constraints]
        )
        cost = weights[rows] @ _on_rows(loss, rows) + weights.sum() * penalty
        minimise(cost, constraints, None, SUBJECT)
        value = unknown.value
        return np.array(value.toarray() if issparse(value) else value, dtype=float)


def _on_rows(loss: Any, rows: Array) -> Any:
    """Select rows inside the loss. Indexing it from outside would leave the rest in the program."""
    from cvxpy.atoms.affine.add_expr import AddExpression
    from cvxpy.atoms.affine.binary_operators import DivExpression, multiply
    from cvxpy.atoms.elementwise.elementwise import Elementwise

    if loss.size == 1:
        return loss
    by_entry = isinstance(loss, Elementwise | AddExpression | DivExpression | multiply)
    by_row = getattr(loss, "axis", None) == 1
    is_aligned = all(part.size == 1 or part.shape[: loss.ndim] == loss.shape for part in loss.args)
    if (by_entry or by_row) and is_aligned and not loss.is_affine():
        return loss.copy([_on_rows(part, rows) for part in loss.args])
    return loss[rows]


def _twin(variable: Any) -> Any:
    """Make a new variable of the same kind, so that no two solves share a value."""
    import cvxpy

    return cvxpy.Variable(variable.shape, **variable.attributes)
