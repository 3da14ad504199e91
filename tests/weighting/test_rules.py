"""Laws that every weighting rule obeys, on losses of many shapes."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import softmax, xlogy

import robustmodels as rm
from robustmodels.core.driver import Control, alternate
from robustmodels.models.declare import problem_for

RULES = [rm.Entropy, rm.Quadratic, rm.Trimmed]
SHAPES = {
    "chi-squared": lambda r, n: r.chisquare(1, n),
    "negative": lambda r, n: r.normal(-5, 1, n),
    "heavy": lambda r, n: r.standard_cauchy(n) ** 2,
    "gross": lambda r, n: np.where(np.arange(n) % 10 == 9, 1e12, r.chisquare(1, n)),
    "half gross": lambda r, n: r.chisquare(1, n) * np.where(np.arange(n) % 2, 1e12, 1),
    "every magnitude": lambda r, n: 10 ** r.uniform(-12, 12, n),
    "one far below": lambda r, n: np.append(0, 1e6 + r.random(n - 1)),
    "few values": lambda r, n: r.integers(0, 4, n).astype(float),
    "mostly tied": lambda r, n: np.where(r.random(n) < 0.85, 0, r.random(n)),
}
every_rule = pytest.mark.parametrize("rule", RULES)
every_shape = pytest.mark.parametrize("shape", SHAPES)


def cases(shape, repeats=20):
    r = np.random.default_rng(0)
    for _ in range(repeats):
        yield SHAPES[shape](r, r.choice([2, 3, 10, 57, 200])), r.choice([0.01, 0.2, 0.25, 0.5]), r


def entropy(weights):
    return -xlogy(weights, weights).mean()


@every_rule
@every_shape
def test_weights_have_mean_one_and_fall_as_the_loss_rises(rule, shape):
    for losses, eps, _ in cases(shape):
        weights = rule(eps=eps).weights(losses)
        order = np.argsort(losses)
        falls = -np.diff(weights[order])
        assert weights.min() >= 0
        assert weights.mean() == pytest.approx(1, abs=1e-12)
        assert falls.min() >= 0
        assert not falls[np.diff(losses[order]) == 0].any()


@every_shape
def test_entropy_weights_are_the_softmax_that_spends_the_budget(shape):
    for losses, eps, _ in cases(shape):
        weights, excess, n = rm.Entropy(eps).weights(losses), losses - losses.min(), len(losses)

        def surplus(log_t, excess=excess, n=n, eps=eps):
            return entropy(n * softmax(-excess / np.exp(log_t))) - np.log(1 - eps)

        log_t = -100 if surplus(-100) > -1e-12 else brentq(surplus, -100, 100)
        assert entropy(weights) >= np.log(1 - eps) - 1e-10
        assert_allclose(weights, n * softmax(-excess / np.exp(log_t)), atol=1e-5)


@every_shape
def test_quadratic_weights_meet_the_optimality_conditions(shape):
    for losses, _, r in cases(shape):
        beta = 10 ** r.uniform(-3, 3)
        weights = rm.Quadratic(beta).weights(losses)
        gradient = (losses - losses.min()) / (2 * beta) + weights
        assert_allclose(gradient[weights > 0], gradient.min(), rtol=1e-12)


@every_shape
def test_trimmed_weights_give_the_least_trimmed_loss(shape):
    for losses, eps, _ in cases(shape):
        weights, n = rm.Trimmed(eps).weights(losses), len(losses)
        greedy = np.clip(np.round((1 - eps) * n, 9) - np.arange(n), 0, 1) / (1 - eps)
        assert weights.max() <= 1 / (1 - eps)
        assert weights @ losses == pytest.approx(greedy @ np.sort(losses))


@every_rule
@every_shape
def test_counts_equal_copies(rule, shape):
    for losses, eps, r in cases(shape):
        counts = r.integers(1, 5, len(losses))
        weights = rule(eps=eps).weights(losses, counts)
        assert_allclose(
            weights.repeat(counts), rule(eps=eps).weights(losses.repeat(counts)), atol=1e-7
        )


@every_rule
@pytest.mark.parametrize(("shift", "scale"), [(-1e3, 1), (1e6, 1), (0, 1e-200), (0, 1e200)])
def test_shifts_and_scales_change_nothing(rule, shift, scale):
    for losses, eps, _ in cases("chi-squared"):
        weights = rule(eps=eps).weights(losses)
        assert_allclose(rule(eps=eps).weights(shift + scale * losses), weights, atol=1e-6)


@every_rule
@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize("infinite", [1, 4, 10, 19])
def test_infinite_losses_get_no_weight_even_beyond_the_budget(rule, solver, infinite):
    losses = np.append(np.full(infinite, np.inf), np.arange(20.0 - infinite))
    weights = rule(eps=0.2, solver=solver).weights(losses)
    assert not weights[:infinite].any()
    assert weights.mean() == pytest.approx(1)
    if infinite < 4:
        assert_allclose(weights, rule(eps=0.2).weights(losses.clip(max=1e9)), atol=1e-5)


@every_rule
@pytest.mark.parametrize("solver", [None, "CLARABEL"])
def test_enough_ties_at_the_least_loss_share_the_weight(rule, solver):
    rule = rule(eps=0.2, solver=solver)
    assert_allclose(rule.weights([3.0] * 9 + [3.1]), [10 / 9] * 9 + [0], atol=1e-5)
    assert_allclose(rule.weights([3.0] * 10), 1, atol=1e-5)
    assert_allclose(rule.weights([3.0]), 1, atol=1e-5)


@pytest.mark.parametrize("rule", [rm.Entropy(0), rm.Trimmed(0)])
def test_no_budget_is_no_weighting(rule):
    assert_allclose(rule.weights([0, 1, 1e12]), 1)


def test_the_rule_of_thumb_is_the_mean_loss_above_zero_or_the_minimum():
    losses = np.array([1.0, 2.0, 6.0, 31.0])
    assert_allclose(rm.Quadratic("mean").weights(losses), rm.Quadratic(10).weights(losses))
    assert_allclose(rm.Quadratic("mean").weights(losses - 5), rm.Quadratic(9).weights(losses))


@every_rule
@pytest.mark.parametrize("solver", ["ECOS", "CLARABEL"])
@every_shape
def test_closed_forms_agree_with_cvxpy(rule, solver, shape):
    pytest.importorskip(solver.lower())
    r, gaps = np.random.default_rng(1), []
    for eps, counts in 2 * [(0.2, None), (0.4, None), (0.05, None), (0.2, r.integers(1, 4, 60))]:
        losses = SHAPES[shape](r, 60)
        convex = rule(eps=eps, solver=solver).weights(losses, counts)
        gaps.append(np.abs(convex - rule(eps=eps).weights(losses, counts)).max())
    # Whether a solver stalls short of our tolerance turns on rounding. It is then sure only of its
    # own, a duality gap of 1e-8 on a sum of 60 terms, and of the root of that in the weights.
    assert max(gaps) < np.sqrt(60e-8)
    assert np.median(gaps) < 1e-5


@every_rule
@pytest.mark.parametrize("floor", [0.1, 8.0])
def test_closed_forms_agree_with_cvxpy_under_a_floor(rule, floor):
    losses = SHAPES["gross"](np.random.default_rng(2), 60)
    closed, convex = (
        rule(eps=0.3, solver=solver).adjusted(floor=floor).weights(losses)
        for solver in (None, "CLARABEL")
    )
    assert_allclose(convex, closed, atol=np.sqrt(60e-8))


@pytest.mark.parametrize(
    "rule", [rm.Entropy(0.4), rm.Trimmed(0.4), rm.Quadratic(), rm.Quadratic(0)]
)
def test_weight_that_a_constraint_forces_on_bad_rows_goes_to_the_least_bad(rule):
    losses = np.append(np.linspace(0, 1, 17), [1e4, 1e6, 1e12])
    weights = rule.adjusted(constraints=lambda w: [w[17:].sum() == 1]).weights(losses)
    assert_allclose(weights[17:], [1, 0, 0], atol=1e-4)


def test_a_constraint_that_needs_a_budget_is_refused_without_one():
    with pytest.raises(ValueError, match="infeasible"):
        rm.Entropy(0, constraints=lambda w: [w[0] == 0]).weights([1.0, 2.0, 3.0])


@every_rule
def test_losses_that_have_all_but_underflowed_are_weighted(rule):
    weights = rule(eps=0.4).weights([0, 1e-320, 2e-320, 1e-315, 1])
    assert weights.mean() == pytest.approx(1)
    assert weights[-1] == 0


@pytest.mark.parametrize(
    ("losses", "counts", "message"),
    [
        ([], None, "one number per row"),
        ([[1.0, 2.0]], None, "one number per row"),
        ([1.0, np.nan], None, "nan"),
        ([np.inf, np.inf], None, "inf"),
        ([1.0, 2.0], [1], "one positive number per loss"),
        ([1.0, 2.0], [1, -1], "one positive number per loss"),
    ],
)
def test_bad_losses_are_refused(losses, counts, message):
    with pytest.raises(ValueError, match=message):
        rm.Entropy(0.2).weights(losses, counts)


def contaminated(kind, r):
    exog = sm.add_constant(r.normal(size=(80, 2)))
    eta, bad = exog @ [0.5, 1, -0.5], r.random(80) < 0.15
    if kind == "linear":
        return sm.OLS(eta + r.normal(size=80) + 15 * bad, exog)
    if kind == "logistic":
        return sm.Logit(1.0 * ((2 * eta > r.logistic(size=80)) ^ bad), exog)
    if kind == "poisson":
        counts = r.integers(1, 4, 80)
        endog = r.poisson(np.exp(eta)) + 40 * bad
        return sm.GLM(endog, exog, sm.families.Poisson(), freq_weights=counts)
    points = r.normal(size=(80, 3)) * [3, 1, 0.3] + 8 * bad[:, None]
    return rm.PCA(points, 1) if kind == "pca" else getattr(rm, kind.title())(points)


@pytest.mark.parametrize(
    "rule", [*(rule(eps=0.2) for rule in RULES), rm.Quadratic(2.0), rm.Quadratic("mean")], ids=repr
)
@pytest.mark.parametrize("floor", [0.0, 0.5, 4.0])
@pytest.mark.parametrize("kind", ["linear", "logistic", "poisson", "location", "covariance", "pca"])
def test_the_objective_never_rises(rule, floor, kind):
    # The driver stops at a rise, which would hide one, so the alternation is spelt out here.
    rule = rule.adjusted(floor=floor)
    for seed in range(3):
        problem = problem_for(contaminated(kind, np.random.default_rng(seed)))
        start = params = problem.solve(np.ones(problem.nobs), None)
        last, objectives = None, []
        with np.errstate(all="ignore"):
            for _ in range(8):
                last = rule.reweight(problem.loss(params), problem.counts, last)
                params = problem.solve(last.weights, params)
                objectives.append(last.objective)
            history = alternate(problem, rule, start, Control(8, 0), "search").history
        assert np.diff(objectives).max() <= 1e-9 * (1 + abs(objectives[0]))
        assert_allclose([step.objective for step in history], objectives[: len(history)])
