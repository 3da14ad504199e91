"""Solve a convex program with cvxpy: ECOS first, Clarabel where ECOS is missing or fails."""

from typing import Any

# A solution is only about as accurate as the square root of its duality gap.
TIGHT_OPTIONS: dict[str, dict[str, Any]] = {
    "ECOS": {"abstol": 1e-13, "reltol": 1e-13, "feastol": 1e-12, "max_iters": 200},
    "CLARABEL": {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-12},
}


def minimise(cost: Any, constraints: list[Any], solver: str | None, subject: str) -> None:
    """Minimise `cost`, leaving the solution in its variables. `subject` names the constraints."""
    import cvxpy

    first = (solver or "ECOS").upper()
    installed = cvxpy.installed_solvers()
    if first not in [*installed, "ECOS"]:
        raise ValueError(f"solver must be one of {installed}; got {solver!r}")
    problem = cvxpy.Problem(cvxpy.Minimize(cost), constraints)
    if not problem.is_dcp():
        raise ValueError(f"{subject} are not convex by cvxpy's rules")

    status = None
    attempts = [(name, TIGHT_OPTIONS.get(name, {})) for name in (first, "CLARABEL")]
    for name, options in [*attempts, ("CLARABEL", {})]:
        if name not in installed:
            continue
        # Problem.solve would warn of an inaccurate solution, which here only means short of
        # the tight tolerances; and warning filters are not safe to change from threads.
        data, chain, inverse = problem.get_problem_data(name, solver_opts=options)
        solution = chain.invert(
            chain.solve_via_data(problem, data, solver_opts=dict(options)), inverse
        )
        status = solution.status
        if status in (cvxpy.OPTIMAL, cvxpy.OPTIMAL_INACCURATE):
            problem.unpack(solution)
            return
    if status in (cvxpy.INFEASIBLE, cvxpy.INFEASIBLE_INACCURATE):
        raise ValueError(f"{subject} are infeasible: nothing satisfies them all")
    raise ValueError(f"cvxpy found no solution under {subject} (status: {status})")
