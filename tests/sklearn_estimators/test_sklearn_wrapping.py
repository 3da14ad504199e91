"""Estimators inside ours, and ours inside meta-estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import (
    ExtraTreesRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn_samples import blobs, curve, line

from robustmodels.sklearn import RobustClassifier, RobustRegressor

TREES = ExtraTreesRegressor(10, random_state=0)
SCALED = make_pipeline(StandardScaler(), Ridge())
MEMBERS = [("ridge", Ridge()), ("plain", LinearRegression())]
META = {
    "voting": VotingRegressor(MEMBERS),
    "stacking": StackingRegressor(MEMBERS, cv=2),
    "search": GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, cv=2),
    "search of a pipeline": GridSearchCV(SCALED, {"ridge__alpha": [0.1, 1]}, cv=2),
    "transformed target": TransformedTargetRegressor(transformer=StandardScaler()),
    "transformed target of a pipeline": TransformedTargetRegressor(SCALED),
    "pipeline": SCALED,
    "pipeline of a vote": make_pipeline(StandardScaler(), VotingRegressor(MEMBERS)),
}


def test_a_model_that_memorises_is_judged_on_held_out_rows():
    # Trees amplify rounding, so one sample's weights vary by a row or two.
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


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", META)
def test_a_meta_estimator_is_wrapped_and_gets_the_weights(name, routing):
    X, y = line()
    # The heavy rows lie higher by one, so only a weighted fit goes through them.
    heavy = (np.arange(300) % 2 == 1) & (np.arange(300) >= 30)
    y, weights = y + heavy, np.where(heavy, 1.5, 0.1)
    with config_context(enable_metadata_routing=routing):
        model = RobustRegressor(META[name], cv=3).fit(X, y, weights)
    assert not model.inlier_mask_[:30].any()
    assert abs(np.mean((y - model.predict(X))[heavy])) < 0.2


def test_routed_weights_go_where_they_are_requested():
    (X, y), weights = line(), np.linspace(0.1, 2, 300)
    with config_context(enable_metadata_routing=True):
        steps = [step.set_fit_request(sample_weight=True) for step in (StandardScaler(), Ridge())]
        model = RobustRegressor(VotingRegressor([("a", make_pipeline(*steps))])).fit(X, y, weights)
    assert np.flatnonzero(~model.inlier_mask_).tolist() == list(range(30))
    mean = model.estimator_.estimators_[0][0].mean_
    assert_allclose(mean, np.average(X, axis=0, weights=weights * model.weights_))


@pytest.mark.parametrize(
    "estimator",
    [
        VotingClassifier([("a", LogisticRegression())], voting="soft"),
        StackingClassifier([("a", LogisticRegression())], cv=2),
        GridSearchCV(SVC(decision_function_shape="ovo"), {"C": [1]}, cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_meta_classifier_is_wrapped(estimator):
    X, y, flipped = blobs(4)
    assert f1_score(flipped, ~RobustClassifier(estimator, cv=3).fit(X, y).inlier_mask_) > 0.8


@pytest.mark.parametrize("nclasses", [3, 4])
def test_scores_for_pairs_of_classes_do_not_judge_the_labels(nclasses):
    X, y, _ = blobs(nclasses)
    pairs, each = (
        RobustClassifier(SVC(decision_function_shape=s)).fit(X, y) for s in ("ovo", "ovr")
    )
    assert_array_equal(pairs.weights_, each.weights_)
    assert pairs.decision_function(X).shape[1] == nclasses * (nclasses - 1) // 2


@pytest.mark.parametrize("cv", [5, GroupKFold(5)], ids=repr)
def test_no_row_is_judged_by_a_fit_to_its_own_group(cv):
    shared = []

    class Spy(LinearRegression):
        def fit(self, X, y, sample_weight=None):
            self.seen_ = X[:, 0]
            return super().fit(X, y, sample_weight)

        def predict(self, X):
            shared.append(np.isin(X[:, 0], self.seen_).any())
            return super().predict(X)

    X, y = (values.repeat(3, axis=0) for values in line(100, 10))
    RobustRegressor(Spy(), cv=cv).fit(X, y, np.arange(300) != 50, groups=np.arange(300) // 3)
    assert len(shared) >= 5
    assert not any(shared)


def test_groups_reach_a_wrapped_search():
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=GroupKFold(2))
    model = RobustRegressor(search).fit(*line(), groups=np.arange(300) % 20)
    assert np.flatnonzero(~model.inlier_mask_).tolist() == list(range(30))


@pytest.mark.parametrize("ours", [RobustRegressor(), RobustRegressor(Ridge(), cv=GroupKFold(3))])
def test_groups_and_weights_are_routed_to_ours(ours):
    (X, y), params = line(), {"groups": np.arange(300) % 20, "sample_weight": np.arange(300) < 280}
    with config_context(enable_metadata_routing=True):
        ours = (
            clone(ours).set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        )
        found = cross_validate(ours, X, y, cv=GroupKFold(2), params=params, return_estimator=True)
    assert [np.sum(~model.inlier_mask_) for model in found["estimator"]] == [25, 25]


@pytest.mark.parametrize(
    "outer",
    [
        VotingRegressor([("ours", RobustRegressor())]),
        TransformedTargetRegressor(RobustRegressor(), transformer=StandardScaler()),
        StackingRegressor(
            [("ours", RobustRegressor())],
            RobustRegressor(),
            cv=KFold(3, shuffle=True, random_state=0),
        ),
    ],
    ids=lambda outer: type(outer).__name__,
)
def test_ours_work_inside_meta_estimators(outer):
    X, y = line()
    assert np.std((y - outer.fit(X, y, sample_weight=np.ones(300)).predict(X))[30:]) < 1.1
    assert abs(np.mean((y - outer.predict(X))[30:])) < 0.2


@pytest.mark.parametrize("nclasses", [2, 4])
def test_weights_near_zero_or_one_are_rounded(nclasses):
    weights = RobustClassifier(LogisticRegression()).fit(*blobs(nclasses)[:2]).weights_
    assert np.isin(weights, [0, 1]).mean() > 0.9
