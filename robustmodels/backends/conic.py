"""Solve a convex program with cvxpy: by ECOS, or by Clarabel where ECOS cannot."""

from collections.abc import Iterable
from typing import Any

# A solution is only about as accurate as the square root of its duality gap.
TIGHT_OPTIONS: dict[str, dict[str, Any]] = {
    "ECOS": {"abstol": 1e-13, "reltol": 1e-13, "feastol": 1e-12, "max_iters": 200},
    "CLARABEL": {
        "tol_gap_abs": 1e-13,
        "tol_gap_rel": 1e-13,
        "tol_feas": 1e-12,
        # By default it gives up on exponential cones after one short step, ten times further off.
        "min_switch_step_length": 1e-3,
        "min_terminate_step_length": 1e-6,
    },
}


def minimise(cost: Any, constraints: list[Any], solver: str | None, subject: str) -> None:
    """Minimise `cost`, leaving the solution in its variables. `subject` names the constraints."""
    import cvxpy

    first = (solver or "ECOS").upper()
    if first != "ECOS" and first not in (installed := cvxpy.installed_solvers()):
        raise ValueError(f"solver must be one of {installed}; got {solver!r}")
    problem = cvxpy.Problem(cvxpy.Minimize(cost), constraints)
    attempts = [(name, TIGHT_OPTIONS.get(name, {})) for name in (first, "CLARABEL")]
    for name, options in [*attempts, ("CLARABEL", {})]:
        # Problem.solve would warn of an inaccurate solution, which here only means short of
        # the tight tolerances; and warning filters are not safe to change from threads.
        try:
            data, chain, inverse = problem.get_problem_data(name, solver_opts=options)
            answer = chain.solve_via_data(problem, data, solver_opts=dict(options))
        except BaseException as error:
            # It may be missing or lack a cone. Clarabel can also panic, with no class to import.
            if type(error).__name__ not in ("SolverError", "PanicException"):
                raise
            status = str(error)
            continue
        solution = chain.invert(answer, inverse)
        status = solution.status
        if status in (cvxpy.OPTIMAL, cvxpy.OPTIMAL_INACCURATE):
            problem.unpack(solution)
            return
    if status in (cvxpy.INFEASIBLE, cvxpy.INFEASIBLE_INACCURATE):
        raise ValueError(f"{subject} are infeasible: nothing satisfies them all")
    raise ValueError(f"cvxpy found no solution under {subject} (status: {status})")


def as_constraints(given: Any, subject: str) -> list[Any]:
    """Read one cvxpy constraint, or any nesting of them, as a list of convex ones."""
    import cvxpy

    if isinstance(given, Iterable) and not isinstance(given, str | cvxpy.Expression):
        return [one for part in given for one in as_constraints(part, subject)]
    if not isinstance(given, cvxpy.Constraint):
        raise TypeError(f"{subject} must be cvxpy constraints; got {type(given).__name__}")
    if not given.is_dcp():
        raise ValueError(f"{subject} are not convex by cvxpy's rules: {given}")
    return [given]


def substitute(tree: Any, variable: Any, replacement: Any) -> Any:
    """Copy an expression or constraint with a variable replaced, and any parameters fixed."""
    import cvxpy

    swaps = {id(variable): replacement}
    for parameter in tree.parameters():
        if parameter.value is None:
            raise ValueError(f"the cvxpy parameter {parameter.name()} has no value")
        swaps[id(parameter)] = cvxpy.Constant(parameter.value)
    if isinstance(tree, cvxpy.constraints.Inequality | cvxpy.constraints.Equality):
        # A new constraint has a new id; a copied one might clash after unpickling.
        return type(tree)(*(side.tree_copy(swaps) for side in tree.args))
    return tree.tree_copy(swaps)
