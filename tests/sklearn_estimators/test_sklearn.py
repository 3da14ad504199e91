import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from robustmodels import BudgetWarning, RobustModel
from robustmodels.sklearn import RobustClassifier, RobustCovariance, RobustPCA, RobustRegressor

TREES = ExtraTreesRegressor(10, random_state=0)


def line(n=300, bad=30):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return X, 1 + X @ [3, -2, 1] + rng.normal(size=n) + 15 * (np.arange(n) < bad)


def curve(n=400, bad=40, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 2))
    mean = 3 * np.sin(2 * X[:, 0]) + X[:, 1] ** 2
    return X, mean + rng.normal(0, 0.5, n) + 12 * (np.arange(n) < bad), mean


def blobs(nclasses, n=300, bad=30):
    rng = np.random.default_rng(1)
    y, flipped = rng.integers(nclasses, size=n), np.arange(n) < bad
    X = rng.normal(size=(n, 4)) + 3.5 * np.eye(4)[y]
    return X, (y + flipped * rng.integers(1, nclasses, n)) % nclasses, flipped


def cloud(bad=30):
    X = np.random.default_rng(0).normal(size=(300, 5)) * [5, 3, 1, 0.5, 0.5]
    X[:bad, 4] += 30
    return X


# The checks fit noise, and labels as if they were measurements, which rightly draws complaints.
@pytest.mark.filterwarnings(
    "ignore::robustmodels.BudgetWarning", "ignore::robustmodels.EstimabilityWarning"
)
@pytest.mark.parametrize(
    "estimator",
    [
        RobustRegressor(),
        RobustClassifier(),
        RobustCovariance(),
        RobustPCA(),
        RobustRegressor(Ridge()),
        RobustClassifier(LogisticRegression()),
    ],
    ids=repr,
)
def test_estimator_checks(estimator):
    wide = {
        f"check_sample_weight_equivalence_on_{kind}_data": "it has more columns than rows"
        for kind in ("dense", "sparse")
    }
    check_estimator(estimator, expected_failed_checks=wide, on_skip=None)


def test_the_regressor_is_the_library_s_own_fit():
    X, y = line()
    model, results = RobustRegressor().fit(X, y), RobustModel(sm.OLS(y, sm.add_constant(X))).fit()
    assert_allclose([model.intercept_, *model.coef_], results.params, atol=1e-3)
    assert np.flatnonzero(~model.inlier_mask_).tolist() == list(range(30))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RobustRegressor(), LinearRegression()),
        (RobustRegressor(fit_intercept=False), LinearRegression(fit_intercept=False)),
        (RobustRegressor(alpha=0.5, l1_ratio=0.7), ElasticNet(0.5, l1_ratio=0.7, tol=1e-10)),
        (RobustRegressor(Ridge()), Ridge()),
    ],
)
def test_no_budget_is_the_plain_regressor(ours, theirs):
    X, y = line()
    ours = clone(ours).set_params(eps=0)
    assert_allclose(ours.fit(X, y).predict(X), theirs.fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("nclasses", [2, 4])
@pytest.mark.parametrize("options", [{}, {"C": 0.05}, {"C": 1e3, "fit_intercept": False}])
def test_no_budget_is_logistic_regression(nclasses, options):
    X, y, _ = blobs(nclasses)
    copies = 1 + np.arange(len(y)) % 3
    ours = RobustClassifier(eps=0, **options).fit(X, y, copies)
    theirs = LogisticRegression(tol=1e-10, max_iter=1000, **options).fit(X, y, copies)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_sample_weights_count_copies_or_compare_rows():
    X, y = line()
    copies = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = RobustRegressor().fit(X, y, copies)
    repeated = RobustRegressor().fit(X.repeat(copies, axis=0), y.repeat(copies))
    assert_allclose(weighted.coef_, repeated.coef_, atol=2e-3)
    assert_array_equal(weighted.inlier_mask_, (copies > 0) & (np.arange(len(y)) >= 30))
    assert_allclose(RobustRegressor().fit(X, y, copies / 1e4).coef_, repeated.coef_, atol=0.01)


def test_complaints_are_raised():
    with pytest.warns(BudgetWarning):
        RobustRegressor(eps=0.05).fit(*line())


@pytest.mark.parametrize("nclasses", [2, 4])
@pytest.mark.parametrize(
    "estimator", [None, ExtraTreesClassifier(20, random_state=0), SVC()], ids=repr
)
def test_flipped_labels_are_found_and_clean_ones_kept(estimator, nclasses):
    X, y, flipped = blobs(nclasses)
    model = RobustClassifier(estimator).fit(X, np.array(list("abcd"))[y])
    assert f1_score(flipped, ~model.inlier_mask_) > 0.8
    assert RobustClassifier(estimator).fit(*blobs(nclasses, bad=0)[:2]).inlier_mask_.mean() > 0.98


@pytest.mark.parametrize("n", [200, 3000])
def test_mislabelled_far_rows_do_not_turn_the_classifier(n):
    rng, bad = np.random.default_rng(0), n // 10
    X = rng.normal(size=(n, 2))
    y = X @ [3, 0] + rng.logistic(size=n) > 0
    X[:bad], y[:bad] = rng.normal([8, 4], 0.3, (bad, 2)), False
    model = RobustClassifier().fit(X, y)
    assert not model.inlier_mask_[:bad].any()
    assert abs(model.coef_[0, 1]) < 0.2 * model.coef_[0, 0]


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=repr)
def test_overlapping_and_rare_classes_keep_their_rows(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    for threshold in (0, 3.5):
        y = X[:, 0] + rng.logistic(size=500) > threshold
        assert RobustClassifier(estimator).fit(X, y).inlier_mask_[y].mean() > 0.85


def test_a_class_of_one_row_survives():
    X, y, _ = blobs(2, bad=0)
    X[0], y[0] = 9, 2
    assert RobustClassifier(LogisticRegression()).fit(X, y).predict(X[:1]) == [2]


def test_a_model_that_memorises_is_judged_on_held_out_rows():
    # Trees amplify rounding, so one sample's verdicts vary by a row or two.
    samples = [curve(seed=seed)[:2] for seed in range(3)]
    models = [RobustRegressor(TREES).fit(X, y) for X, y in samples]
    flagged = np.concatenate([~model.inlier_mask_ for model in models])
    assert f1_score(np.tile(np.arange(400) < 40, 3), flagged) > 0.95
    (X, y), model, (new, _, mean) = samples[0], models[0], curve(seed=1)
    oracle = clone(TREES).fit(X[40:], y[40:])
    ours, best = (np.mean((fit.predict(new) - mean) ** 2) for fit in (model, oracle))
    assert ours < 1.3 * best


def test_clean_data_costs_one_round_of_refits():
    class Counted(LinearRegression):
        fits = 0

        def fit(self, X, y, sample_weight=None):
            Counted.fits += 1
            return super().fit(X, y, sample_weight)

    assert RobustRegressor(Counted()).fit(*line(bad=0)).inlier_mask_.all()
    assert Counted.fits == 5 + 1


def test_a_wrapped_pipeline_gets_the_frame_as_it_is():
    X, y = line()
    frame = pd.DataFrame(X, columns=list("abc")).assign(site=["north", "south"] * 150)
    encoder = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
    model = RobustRegressor(make_pipeline(encoder, Ridge()), cv=KFold(4))
    model.fit(frame, y, sample_weight=np.arange(300) != 50)
    assert np.flatnonzero(~model.inlier_mask_).tolist() == [*range(30), 50]
    assert model.feature_names_in_.tolist() == list(frame)
    assert np.std((y - model.predict(frame))[30:]) < 1.1


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), RobustRegressor())
    grid = {"robustregressor__eps": [0, 0.3]}
    search = GridSearchCV(pipeline, grid, scoring="neg_median_absolute_error").fit(*line())
    assert search.best_params_ == {"robustregressor__eps": 0.3}


def test_the_covariance_is_that_of_the_clean_rows():
    X = cloud()
    ours, clean = RobustCovariance().fit(X), EmpiricalCovariance().fit(X[30:])
    assert np.flatnonzero(~ours.support_).tolist() == list(range(30))
    assert_allclose(ours.dist_, clean.mahalanobis(X), rtol=0.05)
    assert_allclose(ours.precision_ @ ours.covariance_, np.eye(5), atol=1e-9)
    assert ours.score(X[30:]) == pytest.approx(clean.score(X[30:]), abs=0.01)


@pytest.mark.parametrize("n_components", [2, 0.9, None])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca_is_that_of_the_clean_rows(n_components, whiten):
    X = cloud()
    ours, clean = RobustPCA(n_components, whiten=whiten), PCA(n_components, whiten=whiten)
    scores, expected = ours.fit_transform(X)[30:], clean.fit_transform(X[30:])
    assert_allclose(scores[:, :2], expected[:, :2], atol=0.1)
    assert_allclose(ours.explained_variance_ratio_, clean.explained_variance_ratio_, atol=0.01)
    assert_allclose(ours.inverse_transform(scores), clean.inverse_transform(expected), atol=0.1)
    assert ours.get_feature_names_out()[1] == "robustpca1"


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (RobustRegressor(eps=20), ValueError, "eps=0.2"),
        (RobustRegressor(alpha=-1), ValueError, "alpha"),
        (RobustRegressor(KNeighborsRegressor()), TypeError, "takes no sample_weight"),
        (RobustRegressor(Ridge(), cv=1), ValueError, "cv"),
        (RobustRegressor(Ridge(), cv=ShuffleSplit(random_state=0)), ValueError, "exactly once"),
        (RobustClassifier(C=0), ValueError, "C"),
        (RobustPCA(7), ValueError, "n_components"),
    ],
)
def test_refusals(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(*blobs(2)[:2])


@pytest.mark.parametrize("code", [1e3, 999_999_999, 1e30])
def test_a_gross_covariate_does_not_flatten_a_small_classifier(code):
    gaps = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(60, 2))
        y = rng.logistic(size=60) < 2 * X[:, 0]
        X[0, 0], y[0] = code, False
        model = RobustClassifier().fit(X, y)
        assert model.weights_[0] == 0
        gaps.append(np.abs(model.coef_ - RobustClassifier().fit(X[1:], y[1:]).coef_).max())
    assert np.median(gaps) < 0.1
