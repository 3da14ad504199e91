"""Sparse input gives the fit of its dense form, and stays sparse."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils import get_tags

from robustmodels import EstimabilityWarning
from robustmodels.backends import storage
from robustmodels.sklearn import RobustClassifier, RobustCovariance, RobustPCA, RobustRegressor

SLOPES = [2, -1, 1]
LINEAR = {
    "linear": (RobustRegressor(), 0),
    "ridge": (RobustRegressor(alpha=0.01), 0),
    "elastic net": (RobustRegressor(alpha=0.01, l1_ratio=0.7), 0),
    "two classes": (RobustClassifier(), 2),
    "three classes": (RobustClassifier(labels="noisy"), 3),
}


def encoded(nrows, nclasses=0, spoil=None, levels=(20, 6, 2)):
    """Three numbers amid the dummies of factors with rare levels, and 5% of wrong responses."""
    rng = np.random.default_rng(0)
    numbers, dummies = rng.normal(size=(nrows, 3)), []
    mean = numbers @ SLOPES
    for count in levels:
        shares = 1 / np.arange(1, count + 1) ** 1.5
        codes = rng.choice(count, nrows, p=shares / shares.sum())
        mean += rng.normal(size=count)[codes]
        dummies.append(OneHotEncoder().fit_transform(codes[:, None]))
    # No wrong response is in a rare level, where it could tie with a right one.
    wrong = (rng.random(nrows) < 0.08) & (dummies[0][:, :3].sum(axis=1).A1 > 0)
    y = mean + rng.normal(size=nrows) * (1 + 2 * (spoil == "noisy level") * codes) + 15 * wrong
    if nclasses:
        cuts = np.quantile(mean, np.arange(1, nclasses) / nclasses)
        y = (np.digitize(mean + 0.3 * rng.logistic(size=nrows), cuts) + wrong) % nclasses
    cells, first = np.arange(nrows) % 50 == 7, numbers[:, 0]
    numbers[:, 0] = {
        "codes": np.where(cells, -999, first),
        "zeros": np.where(cells, 0, first + 30),
        "slips": np.where(cells, 10, 1) * (first + 8),
        "distant origin": first + 1e6,
    }.get(spoil, first)
    return sparse.hstack([dummies[0], numbers, *dummies[1:]], format="csr"), y


def fitted(model, *data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return clone(model).fit(*data), [str(warning.message) for warning in caught]


def assert_same_as_dense(model, X, y, sample_weight=None):
    ours, said = fitted(model, X, y, sample_weight)
    dense, expected = fitted(model, X.toarray(), y, sample_weight)
    assert said == expected
    assert_allclose(ours.weights_, dense.weights_, atol=1e-6)
    method = "predict_proba" if is_classifier(model) else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(dense, method)(X.toarray()), atol=1e-6)
    if model.estimator is None:
        assert_allclose(ours.coef_, dense.coef_, atol=1e-6)
    return ours


@pytest.fixture
def narrow_blocks(monkeypatch):
    """Read small data in several blocks of columns, as large data is."""
    monkeypatch.setattr(storage, "FILLED_NUMBERS", 10_000)


@pytest.mark.usefixtures("narrow_blocks")
@pytest.mark.parametrize("spoil", ["codes", "zeros", "slips", "distant origin", "noisy level"])
@pytest.mark.parametrize("name", LINEAR)
def test_the_fit_is_that_of_the_dense_form(name, spoil):
    model, nclasses = LINEAR[name]
    model = assert_same_as_dense(model, *encoded(1200, nclasses, spoil))
    if spoil in ("codes", "zeros", "slips"):
        assert model.inlier_mask_[7::50].mean() < 0.1


@pytest.mark.parametrize("name", ["linear", "ridge", "two classes"])
def test_data_that_is_calibrated_on_a_pilot(name):
    model, nclasses = LINEAR[name]
    X, y = encoded(41_000, nclasses)
    # Only a pass over all the rows finds one gross value, and a level of three rows.
    X[123, 21] = 1e5
    rare = sparse.csr_array(1.0 * (np.arange(41_000) % 15_000 == 1)[:, None])
    assert_same_as_dense(model, sparse.hstack([X, rare]), y)


@pytest.mark.parametrize(
    ("model", "nclasses"),
    [
        (RobustRegressor(eps=0), 0),
        (RobustRegressor(fit_intercept=False), 0),
        (RobustRegressor(alpha=0.01, l1_ratio=1, fit_intercept=False), 0),
        (RobustClassifier(C=np.inf), 2),
        (RobustClassifier(class_weight="balanced", fit_intercept=False), 6),
    ],
    ids=repr,
)
def test_options_and_sample_weights(model, nclasses):
    X, y = encoded(900, nclasses, levels=(4, 2))
    # Without one dummy of each factor, the lasso has only one answer.
    X = X[:, 1:-1] if getattr(model, "l1_ratio", 0) else X
    assert_same_as_dense(model, X, y, np.arange(900) % 3)


@pytest.mark.parametrize("l1_ratio", [0, 0.8])
def test_more_columns_than_rows(l1_ratio, rng):
    X = rng.normal(size=(60, 150)) * (rng.random((60, 150)) < 0.2)
    y = X[:, :3].sum(axis=1) + rng.normal(0, 0.3, 60) + 30 * (np.arange(60) < 3)
    model = RobustRegressor(alpha=0.05, l1_ratio=l1_ratio)
    assert not assert_same_as_dense(model, sparse.csr_array(X), y).inlier_mask_[:3].any()


def test_a_wrapped_regressor():
    assert_same_as_dense(RobustRegressor(Ridge(tol=1e-12)), *encoded(500))


def test_a_wrapped_classifier_is_seen_to_lack_a_term(rng):
    """Only the columns themselves show that these labels follow a product, and are no flips."""
    X = rng.normal(size=(2000, 3))
    y = 8 * X[:, 0] * np.where(X[:, 1] < -1.3, -1, 1) + rng.logistic(size=2000) > 0
    model = RobustClassifier(LogisticRegression(solver="newton-cholesky"))
    assert assert_same_as_dense(model, sparse.csr_array(X), y).inlier_mask_.all()


def test_a_pipeline_with_one_hot_columns(rng):
    table = pd.DataFrame({"x": rng.normal(size=2000), "shop": rng.integers(40, size=2000)})
    y = 2 * table.x + table.shop / 10 + rng.normal(size=2000) + 20 * (table.index < 100)
    table.loc[100:119, "x"] = -999
    encoder = make_column_transformer(("passthrough", ["x"]), (OneHotEncoder(), ["shop"]))
    assert sparse.issparse(encoder.fit_transform(table))
    with pytest.warns(EstimabilityWarning, match="x40. Each is a combination"):
        pipeline = pickle.loads(
            pickle.dumps(make_pipeline(encoder, RobustRegressor()).fit(table, y))
        )
    assert_array_equal(np.flatnonzero(~pipeline[-1].inlier_mask_), np.arange(120))
    clean = table[120:]
    assert np.std(pipeline.predict(clean) - 2 * clean.x - clean.shop / 10) < 0.2


@pytest.mark.parametrize("name", ["ridge", "two classes"])
def test_repeated_entries_add_up_and_are_left_as_given(name):
    model, nclasses = LINEAR[name]
    X, y = encoded(300, nclasses, "codes")
    X = sparse.csr_matrix((np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr))
    before = X.data.copy()
    assert_same_as_dense(model, X, y)
    assert_array_equal(X.data, before)


@pytest.mark.parametrize("name", ["linear", "two classes"])
def test_the_matrix_is_never_dense(name, monkeypatch):
    monkeypatch.setattr(storage, "FILLED_NUMBERS", 100_000)
    model, nclasses = LINEAR[name]
    X, y = encoded(25_000, nclasses, "codes", levels=(400,))
    tracemalloc.start()
    fitted(model, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(X.shape)


@pytest.mark.parametrize("model", [RobustRegressor(), RobustClassifier()], ids=repr)
def test_a_missing_value_is_refused(model):
    X, y = encoded(100, 2)
    X.data[0] = np.nan
    assert get_tags(model).input_tags.sparse
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("model", "method"), [(RobustCovariance(), "mahalanobis"), (RobustPCA(), "transform")]
)
def test_estimators_of_distances_refuse_it_by_name(model, method, rng):
    X, message = rng.normal(size=(50, 3)), f"{type(model).__name__} does not take sparse input"
    assert not get_tags(model).input_tags.sparse
    with pytest.raises(TypeError, match=message):
        model.fit(sparse.csr_array(X))
    with pytest.raises(TypeError, match=message):
        getattr(model.fit(X), method)(sparse.csr_array(X))
