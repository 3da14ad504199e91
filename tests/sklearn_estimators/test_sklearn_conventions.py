"""With no budget, a name that we share with scikit-learn has scikit-learn's value."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.covariance import EmpiricalCovariance
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator
from sklearn_samples import blobs, data_matrix, line

from robustmodels import EstimabilityWarning
from robustmodels.sklearn import RobustClassifier, RobustCovariance, RobustPCA, RobustRegressor

TIGHT = {"tol": 1e-12, "max_iter": 100_000}
# The differences that docs/sklearn.md lists, and what only describes the estimator itself.
DIFFERENT = {
    "get_feature_names_out",
    "get_params",
    "get_metadata_routing",
    "set_params",
    "set_output",
    "set_fit_request",
    "set_score_request",
    "set_callbacks",
}
WEIGHTS = {
    "none": lambda n: None,
    "copies": lambda n: np.arange(n) % 4,
    "small": lambda n: np.linspace(0.005, 0.015, n),
}


def assert_same(ours, theirs, X, y=None, sample_weight=None):
    """Fit both, and compare every public attribute and method that both have."""
    fitting = {} if sample_weight is None else {"sample_weight": sample_weight}
    X = pd.DataFrame(X).add_prefix("x")
    ours, theirs = clone(ours).set_params(eps=0), clone(theirs)
    arguments = {
        "error_norm": lambda: [np.eye(X.shape[1])],
        "get_precision": list,
        "inverse_transform": lambda: [theirs.transform(X)],
        "score": lambda: [X, y],
    }
    for model in (ours, theirs):
        assert model.fit(X, y, **fitting) is model
    public = {name for name in dir(theirs) if name[0] != "_" and hasattr(theirs, name)}
    shared = {name for name in public if hasattr(ours, name)} - {
        "fit",
        *DIFFERENT,
        *ours.get_params(),
    }
    assert len(shared) >= 4
    for name in sorted(shared):
        got, expected = getattr(ours, name), getattr(theirs, name)
        if callable(expected):
            given = arguments.get(name, lambda: [X])()
            got, expected = got(*given), expected(*given)
        assert np.shape(got) == np.shape(expected), name
        if np.asarray(expected).dtype.kind == "f":
            assert_allclose(got, expected, rtol=1e-4, atol=1e-4, err_msg=name)
        else:
            assert_array_equal(got, expected, err_msg=name)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l1_ratio", [None, 0, 0.7, 1])
def test_the_regressor(l1_ratio, intercept, weights):
    (X, y), options = line(), {"fit_intercept": intercept}
    theirs = LinearRegression(**options)
    if l1_ratio is not None:
        X, options = np.c_[np.full(300, 2.0), X], options | {"alpha": 0.5, "l1_ratio": l1_ratio}
        # Coordinate descent cannot tell that a pure ridge has converged.
        theirs = ElasticNet(**options | {"l1_ratio": max(l1_ratio, 1e-7)}, **TIGHT)
    assert_same(RobustRegressor(**options), theirs, X, y, WEIGHTS[weights](300))


@pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("nclasses", [2, 4])
@pytest.mark.parametrize(
    "options",
    [{}, {"C": 0.05}, {"C": 1e3, "fit_intercept": False}, {"class_weight": {"a": 0.2, "b": 3}}],
    ids=str,
)
def test_the_classifier(options, nclasses, weights):
    X, y, _ = blobs(nclasses)
    X, y = np.c_[X, np.ones(300)], np.array(list("abcd"))[y]
    theirs = LogisticRegression(solver="newton-cg", **options, **TIGHT)
    assert_same(RobustClassifier(**options), theirs, X, y, WEIGHTS[weights](300))


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("nclasses", [2, 4])
def test_balanced_classes(nclasses, wrapped):
    X, y, _ = blobs(nclasses)
    rows, plain = (y > 0) | (np.arange(300) < 80), LogisticRegression(solver="newton-cg", **TIGHT)
    ours = RobustClassifier(plain if wrapped else None, class_weight="balanced")
    assert_same(ours, clone(plain).set_params(class_weight="balanced"), X[rows], y[rows])


@pytest.mark.parametrize("weights", WEIGHTS)
def test_wrapped_estimators(weights):
    assert_same(RobustRegressor(Ridge()), Ridge(), *line(), WEIGHTS[weights](300))
    plain = LogisticRegression(solver="newton-cg", **TIGHT)
    assert_same(RobustClassifier(plain), plain, *blobs(3)[:2], WEIGHTS[weights](300))


def test_the_covariance():
    assert_same(RobustCovariance(), EmpiricalCovariance(), data_matrix())


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "n_components"),
    [((300, 5), None), ((300, 5), 2), ((40, 30), 0.95), ((40, 30), 20), ((20, 50), 0.9)],
)
def test_pca(shape, n_components, whiten, rng):
    X = 3 + rng.normal(size=shape)
    assert_same(RobustPCA(n_components, whiten=whiten), PCA(n_components, whiten=whiten), X)


def test_the_listed_differences(rng):
    X = rng.normal(size=(40, 30))
    pca = RobustPCA(eps=0).fit(X)
    assert (pca.n_components_, pca.get_feature_names_out()[0]) == (10, "robustpca0")
    assert pca.transform(X.astype(np.float32)).dtype == np.float64
    with pytest.warns(EstimabilityWarning, match="x1"):
        model = RobustRegressor(eps=0).fit(X[:, [0, 0]], 2 * X[:, 0])
    assert_allclose(model.coef_, [2, 0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (RobustRegressor(), "predict"),
        (RobustRegressor(alpha=0.1), "predict"),
        (RobustClassifier(), "predict_proba"),
        (RobustCovariance(), "mahalanobis"),
        (RobustPCA(2), "transform"),
    ],
    ids=repr,
)
def test_narrow_dtypes_give_the_fit_of_float64(model, method, dtype, rng):
    X = pd.DataFrame(rng.normal(60, 12, (200, 3)).round())
    y, copies = (X[0] + rng.normal(0, 8, 200)).round(), pd.Series(np.arange(200) % 3)
    y = 1.0 * (y > 60) if isinstance(model, RobustClassifier) else y
    wide = clone(model).fit(X, y, copies)
    narrow = clone(model).fit(X.astype(dtype), y.astype(dtype), copies.astype(dtype))
    assert_allclose(getattr(narrow, method)(X.astype(dtype)), getattr(wide, method)(X))


# The checks fit noise, and labels as if they were measurements, which rightly draws warnings.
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


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (RobustRegressor(eps=20), ValueError, "eps=0.2"),
        (RobustRegressor(alpha=-1), ValueError, "alpha"),
        (RobustRegressor(KNeighborsRegressor()), TypeError, "takes no sample_weight"),
        (RobustRegressor(Ridge(), cv=1), ValueError, "cv"),
        (RobustRegressor(Ridge(), cv=ShuffleSplit(random_state=0)), ValueError, "exactly once"),
        (RobustClassifier(C=0), ValueError, "C"),
        (RobustClassifier(class_weight="even"), ValueError, "class_weight"),
        (RobustRegressor(VotingRegressor([("a", KNeighborsRegressor())])), TypeError, "takes no"),
        (RobustRegressor(VotingRegressor([("a", make_pipeline(Ridge()))])), TypeError, "routing"),
        (RobustRegressor(Ridge(), cv=GroupKFold()), ValueError, "groups"),
        (RobustClassifier(VotingClassifier([("a", SVC())])), TypeError, "neither predict_proba"),
        (RobustPCA(7), ValueError, "n_components"),
    ],
)
def test_refusals(model, error, message):
    with pytest.raises(error, match=message):
        model.fit(*blobs(2)[:2])
