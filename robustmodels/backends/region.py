"""A convex set of coefficients, read from cvxpy constraints, and projection onto it."""

from collections.abc import Callable
from typing import Any

import cvxpy
import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.conic import as_constraints, minimise, substitute

# Violations are relative to a constraint's typical size. This much is rounding,
EXACT = 1e-12
# and this much the accuracy of a conic solver.
SOLVER_ACCURACY = 1e-9
# A constraint with less room than this is active, and a point no further out is inside.
ACTIVE = 1e-6
# A projection from far away loses digits, which projecting its result again restores.
REFINEMENTS = 4
SUBJECT = "the constraints on the coefficients"


class Coefficients(cvxpy.Variable):
    """A cvxpy vector that can also be indexed by a column's name, or a list of names."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(len(names), name="b")
        self.columns = names

    def __getitem__(self, key: Any) -> Any:
        key = [*map(self._position, key)] if isinstance(key, list) else self._position(key)
        try:
            return super().__getitem__(key)
        except IndexError:
            raise ValueError(f"b[{key}] does not exist: there are {self.size} columns") from None

    def _position(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.columns:
            raise ValueError(f"no coefficient is named {key!r}; the columns are {self.columns}")
        return self.columns.index(key) if isinstance(key, str) else key


class Region:
    """The b with rows·b ≤ bounds (or =, where `is_equality`) and every curved expression ≤ 0.

    It never changes once made, so threads can share it. `units` are typical sizes of b.
    """

    def __init__(self, constraints: Callable[[Any], Any], names: list[str], units: Array) -> None:
        self.b, self.units = Coefficients(names), units
        self.b.value = np.zeros(len(names))
        self.curved: list[tuple[Any, Array, str]] = []
        linear = [np.empty((0, len(names) + 2))]
        for constraint in as_constraints(constraints(self.b), SUBJECT):
            expression = self._read(constraint)
            if expression.is_affine():
                slopes = expression.grad[self.b]
                rows = slopes.toarray().T if np.ndim(slopes) else np.array([[slopes]])
                equal = np.full(len(rows), isinstance(constraint, cvxpy.constraints.Equality))
                linear.append(np.column_stack([rows, -expression.value, equal]))
            else:
                sizes = np.abs([self._value(expression, b) for b in (0 * units, units)])
                sizes[~np.isfinite(sizes)] = 0
                size = np.where(sizes[0] > 0, sizes[0], np.where(sizes[1] > 0, sizes[1], 1))
                self.curved.append((expression, size, str(constraint)))
        table = np.vstack(linear)
        table = table[(table[:, -2] != np.inf) | (table[:, -1] == 1)]  # No bound at all.
        if not np.isfinite(table).all():
            raise ValueError(f"{SUBJECT} hold a number that is not finite")
        self.rows, self.bounds, self.is_equality = table[:, :-2], table[:, -2], table[:, -1] == 1
        self.inside = self._enter()

    def contains(self, b: Array, tolerance: float = ACTIVE) -> bool:
        """Whether `b` meets every constraint."""
        excess = self._excess(b)
        return bool(
            np.all(np.where(self.is_equality, np.abs(excess), excess) <= tolerance)
        ) and all(
            np.all(self._value(curve, b) <= tolerance * size) for curve, size, _ in self.curved
        )

    def binding(self, b: Array, tolerance: float = ACTIVE) -> Array:
        """Mark the linear constraints that leave `b` no room."""
        return self.is_equality | (self._excess(b) > -tolerance)

    def active_curves(self, b: Array) -> list[tuple[str, Array]]:
        """Return each active curved constraint's text, and the coefficients that it involves."""
        active = []
        for curve, size, text in self.curved:
            value = self._value(curve, b)
            if (tight := value > -ACTIVE * size).any():
                moves = np.diag(1e3 * (np.abs(b) + self.units))
                moved = [[self._value(curve, b + s * move) for s in (1, -1)] for move in moves]
                active.append((text, (np.array(moved) != value)[..., tight].any(axis=(1, 2))))
        return active

    def nearest(self, b: Array) -> Array:
        """Return the point of the set that is nearest to `b`, in typical units."""
        return self.project(b, np.diag(self.units), self.inside)

    def project(self, point: Array, span: Array, near: Array) -> Array:
        """Return point + span·u in the set, for the least ‖u‖. `near` is a guess at it."""
        if not np.isfinite(point).all() or self.contains(point, 0.0):
            return point
        # From one step to the next the same constraints usually bind, and cvxpy is not needed.
        answer = self._on_face(point, span, self.binding(near, SOLVER_ACCURACY))
        if answer is not None:
            return answer
        for _ in range(REFINEMENTS):
            solved = self._solve(point, span, near)
            # The solver finds the face, and linear algebra the exact point on it.
            exact = self._on_face(point, span, self.binding(solved))
            point = near = self._snap(solved, self.is_equality) if exact is None else exact
            if self.contains(point, SOLVER_ACCURACY):
                break
        return point

    def _enter(self) -> Array:
        """Find a point of the set, or refuse it; and size the curved constraints there."""
        b = np.zeros_like(self.units)
        for _ in range(REFINEMENTS if self.curved else 1):
            b = self.project(b, np.diag(self.units), b + self.units)
            for curve, size, _ in self.curved:
                # Far from the set, as zero may be, a size says nothing of the precision needed.
                here, there = self._value(curve, b), self._value(curve, b + self.units)
                local = np.abs(here) + np.abs(there - here)
                np.fmin(size, local, out=size, where=local > 0)
        return b

    def _read(self, constraint: Any) -> Any:
        """Return a constraint's left side less its right, flat and with parameters fixed."""
        if not isinstance(constraint, cvxpy.constraints.Equality | cvxpy.constraints.Inequality):
            raise TypeError(f"write {SUBJECT} with <=, >= or ==; got {constraint}")
        if [variable.id for variable in constraint.variables()] != [self.b.id]:
            raise ValueError(f"a constraint must involve b and no other variable; got {constraint}")
        return cvxpy.vec(substitute(constraint.expr, self.b, self.b), order="F")

    def _value(self, expression: Any, b: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.ravel(substitute(expression, self.b, cvxpy.Constant(b)).value)

    def _excess(self, b: Array) -> Array:
        """Measure each linear constraint's violation in typical units, less its rounding."""
        gaps = self.rows @ b - self.bounds
        rounding = 16 * np.spacing(np.abs(self.rows) @ np.abs(b) + np.abs(self.bounds))
        gaps -= gaps.clip(-rounding, rounding)
        return gaps / np.maximum(np.abs(self.rows) @ self.units, 1e-300)

    def _whitened(self, point: Array, span: Array) -> tuple[Array, Array]:
        """Restate the linear constraints as normals·u ≤ gaps, with unit normals."""
        normals = self.rows @ span
        lengths = np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        return normals / lengths[:, None], (self.bounds - self.rows @ point) / lengths

    def _on_face(self, point: Array, span: Array, face: Array) -> Array | None:
        """Project onto the marked constraints' boundary; None unless that is the optimum."""
        normals, gaps = self._whitened(point, span)
        inverse = np.linalg.pinv(normals[face])
        u = inverse @ gaps[face]
        pushes = -(u @ inverse)[~self.is_equality[face]]
        answer = self._snap(point + span @ u, face)
        on_face = np.all(np.abs(self._excess(answer)[face]) <= EXACT)
        return answer if on_face and np.all(pushes >= 0) and self.contains(answer, EXACT) else None

    def _snap(self, b: Array, face: Array) -> Array:
        """Put a coefficient exactly on a bound of its own that it has reached or crossed."""
        excess = self._excess(b)
        reached = (excess > 0) | (face & (excess > -SOLVER_ACCURACY))
        own = reached & (excess < ACTIVE) & (np.count_nonzero(self.rows, axis=1) == 1)
        rows, columns = np.nonzero(self.rows * own[:, None])
        b[columns] = self.bounds[rows] / self.rows[rows, columns] + 0.0
        return b

    def _solve(self, point: Array, span: Array, near: Array) -> Array:
        normals, gaps = self._whitened(point, span)
        equal = self.is_equality
        # The solvers' tolerances are absolute, so u is measured in a guess at its own length.
        reach = np.where(equal, np.abs(gaps), -gaps).max(initial=0)
        if self.curved or not reach:
            sizes = np.linalg.norm(span, axis=1)
            distance = np.abs(near - point) + ACTIVE * (np.abs(point) + self.units)
            reach = max(reach, np.max(distance / sizes))
        u = cvxpy.Variable(span.shape[1])
        b, gaps = point + (reach * span) @ u, np.minimum(gaps / reach, 1 / ACTIVE)
        constraints = [substitute(curve, self.b, b) / size <= 0 for curve, size, _ in self.curved]
        constraints += [normals[equal] @ u == gaps[equal]] if equal.any() else []
        constraints += [normals[~equal] @ u <= gaps[~equal]] if not equal.all() else []
        minimise(cvxpy.norm(u), constraints, None, SUBJECT)
        return b.value
