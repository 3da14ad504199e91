import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from robustmodels import EstimabilityWarning, RobustModel
from robustmodels.models.declare import problem_for

TRUTH = np.array([[0, 0.5, -0.5], [0, 4, -2], [0, 1, 4]])


def simulate(seed, n=600):
    rng = np.random.default_rng(seed)
    X = sm.add_constant(rng.normal(size=(n, 2)))
    return rng, X, (X @ TRUTH + rng.gumbel(size=(n, 3))).argmax(axis=1)


def flip_evenly(rng, y):
    return (y + (rng.random(len(y)) < 0.1) * rng.integers(1, 3, len(y))) % 3


def flip_to_next(rng, y):
    return (y + (rng.random(len(y)) < 0.15)) % 3


def fit(y, X, eps=0.2, **options):
    return RobustModel(sm.MNLogit(y, X), eps).fit(**options)


@pytest.fixture(scope="module")
def frame():
    rng, X, y = simulate(0)
    names = np.array(["bus", "car", "walk"])
    columns = {"mode": names[flip_evenly(rng, y)], "truth": names[y], "a": X[:, 1], "b": X[:, 2]}
    return pd.DataFrame(columns, index=[f"r{row}" for row in range(len(y))])


@pytest.mark.parametrize("labelled", [False, True])
def test_no_budget_is_statsmodels(labelled):
    _, X, y = simulate(1)
    X = pd.DataFrame(X, columns=["const", "a", "b"]) if labelled else X
    y = pd.Series(y, name="y") if labelled else y
    ours, theirs = fit(y, X, eps=0), sm.MNLogit(y, X).fit(disp=0)
    for name in ("params", "bse", "tvalues", "pvalues", "df_resid"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6)
    for name in ("conf_int", "cov_params", "predict", "pred_table"):
        assert_allclose(getattr(ours, name)(), getattr(theirs, name)(), rtol=1e-6)
    assert_allclose(ours.predict(X[:5]), theirs.predict(X[:5]), rtol=1e-6)


def test_sandwich_matches_statsmodels():
    _, X, y = simulate(1)
    theirs = sm.MNLogit(y, X).fit(disp=0, cov_type="HC0")
    assert_allclose(fit(y, X, eps=0, cov_type="HC0").bse, theirs.bse, rtol=1e-6)


def test_independent_clusters_give_about_the_default_errors():
    rng, X, y = simulate(2, 3000)
    y, groups = flip_evenly(rng, y), {"groups": np.arange(3000) // 5}
    assert_allclose(fit(y, X, cov_type="cluster", cov_kwds=groups).bse, fit(y, X).bse, rtol=0.25)


@pytest.mark.parametrize("n", [200, 5000])
def test_clean_data_gives_the_classical_fit(n):
    for seed in range(3):
        _, X, y = simulate(seed, n)
        results = fit(y, X)
        assert np.abs((results.params - results.classical.params) / results.bse).max() < 0.4
        assert results.outliers.empty


@pytest.mark.parametrize("flip", [flip_evenly, flip_to_next])
def test_flips_leave_intervals_that_cover(flip):
    covered, errors = [], []
    for seed in range(15):
        rng, X, y = simulate(seed, 1000)
        results = fit(flip(rng, y), X)
        covered.append(np.abs(results.params - TRUTH[:, 1:]) < 1.96 * results.bse)
        errors.append(
            [np.linalg.norm(r.params - TRUTH[:, 1:]) for r in (results, results.classical)]
        )
    robust, classical = np.mean(errors, axis=0)
    assert np.mean(covered) > 0.85
    assert robust < classical / 3


def test_a_large_sample_has_no_bias():
    rng, X, y = simulate(0, 30_000)
    results = fit(flip_to_next(rng, y), X)
    assert np.abs((results.params - TRUTH[:, 1:]) / results.bse).max() < 3.5
    assert results.contamination == pytest.approx(0.15, abs=0.015)


def test_mislabelled_far_rows_do_not_bend_the_fit():
    rng, X, y = simulate(3)
    X[:30, 1:], y[:30] = rng.normal([6, 0], 0.3, (30, 2)), 2
    results, oracle = fit(y, X), fit(y[30:], X[30:], eps=0)
    assert np.abs((results.params - oracle.params) / oracle.bse).max() < 1
    assert set(range(30)) <= set(results.outliers.index)


def test_neither_the_reference_class_nor_the_units_matter():
    rng, X, y = simulate(4)
    y = flip_evenly(rng, y)
    first, second = fit(y, X), fit((y + 1) % 3, X * [1, 1e6, 1e-6] + [0, 1e9, 0])
    assert_allclose(first.weights, second.weights, atol=0.01)
    assert_allclose(first.predict(), np.roll(second.predict(), -1, axis=1), atol=0.01)


def test_mislabelled_rows_are_listed_beside_their_likely_class(frame):
    model = sm.MNLogit(frame["mode"], sm.add_constant(frame[["a", "b"]]))
    results = RobustModel(model, labels="noisy").fit()
    listed = results.outliers
    assert len(listed) > 25
    assert (listed["observed"] == frame.loc[listed.index, "mode"]).all()
    assert (listed["likely class"] == frame.loc[listed.index, "truth"]).mean() > 0.8
    text = str(results.summary())
    assert all(part in text for part in ("mode[walk]:a", "likely class", listed.index[0]))
    assert max(map(len, text.splitlines())) <= 80
    effect = results.t_test("mode[car]:a - mode[walk]:a").effect
    assert_allclose(effect, results.params.loc["a", 0] - results.params.loc["a", 1])


def test_a_formula_predicts_tests_and_pickles(frame):
    data = frame.assign(code=pd.Categorical(frame["mode"]).codes)
    results = RobustModel(smf.mnlogit("code ~ a + np.tanh(b)", data)).fit()
    assert results.wald_test_terms().table["df_constraint"].tolist() == [2, 2, 2]
    restored = pickle.loads(pickle.dumps(results))
    pd.testing.assert_frame_equal(restored.predict(data.iloc[:4]), results.predict().iloc[:4])


def test_an_aliased_column_is_named_and_left_out():
    _, X, y = simulate(6)
    with pytest.warns(EstimabilityWarning, match="x3"):
        results = fit(y, np.column_stack([X, 3 * X[:, 1]]))
    assert_allclose(results.predict(), fit(y, X).predict(), atol=0.01)


def test_a_rare_class_is_not_rejected():
    rng, X, _ = simulate(7, 5000)
    logits = np.column_stack([X @ TRUTH, X @ [-4, 0, 0]])
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert 0 < np.mean(y == 3) < 0.01
    assert fit(y, X).weights[y == 3].min() > 0.5


def test_weights_count_copies():
    rng, X, y = simulate(8)
    copies = rng.integers(0, 3, len(y))
    theirs = sm.MNLogit(y.repeat(copies), X.repeat(copies, axis=0)).fit(disp=0)
    ours = problem_for(sm.MNLogit(y, X)).solve(1.0 * copies)
    assert_allclose(ours, theirs.params.ravel(order="F"), rtol=1e-6)


def test_held_out_probabilities_are_near_those_of_a_refit():
    _, X, y = simulate(9, 150)
    problem, ones = problem_for(sm.MNLogit(y, X)), np.ones(150)
    params = problem.solve(ones)
    row = problem.loss(params).argmax()
    exact = problem.log_probabilities(problem.solve(1.0 * (np.arange(150) != row)))[y[row], row]
    moved = exact - problem.log_probabilities(params)[y[row], row]
    assert abs(problem.held_out(ones, params)[1][y[row], row] - exact) < 0.3 * abs(moved)


def test_refusals():
    _, X, y = simulate(0)
    with pytest.raises(ValueError, match="cannot fit MNLogit"):
        RobustModel(sm.MNLogit(y, X), backend="statsmodels")
    with pytest.raises(ValueError, match=r"shape \(3, 2\)"):
        fit(y, X, start=[1, 2])
