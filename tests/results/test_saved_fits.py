"""A loaded fit answers as the fit did, from a file that holds no data."""

import datetime
import json
import pickle
import subprocess
import sys
import uuid
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from saved_sample import FILES, MODELS, F, answers, formula, frame, numbers, stored_rows
from scipy import stats
from statsmodels.iolib.summary2 import summary_col
from statsmodels.miscmodels.ordinal_model import OrderedModel

import robustmodels as rm
from robustmodels.inference import new_rows
from robustmodels.results.saved import KINDS
from robustmodels.results.saved.archive import VERSION, unpack

OLD_FILES = sorted(FILES.glob("version_*/*.zip"))


@cache
def fitted(name):
    return MODELS[name](frame())


@pytest.fixture
def reloaded(tmp_path):
    def reload(results):
        results.save(tmp_path / "fit.zip")
        return rm.load(tmp_path / "fit.zip")

    return reload


def assert_same(found, expected):
    assert type(found) is type(expected) or np.isscalar(expected)
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-12)
    elif isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(found, expected, rtol=1e-9, atol=1e-12)
    elif isinstance(expected, str | ValueError):
        assert str(found) == str(expected)
    else:
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_gives_the_same_answers(name, reloaded):
    results, new = fitted(name), frame(100, seed=2)
    new.loc["row3", "x"] = np.nan
    loaded = reloaded(results)
    found, expected = answers(name, loaded, new), answers(name, results, new)
    assert found.keys() == expected.keys()
    for key in expected:
        assert_same(found[key], expected[key])
    options = {"title": "Mine", "max_outliers": 2}
    assert loaded.summary(**options).as_latex() == results.summary(**options).as_latex()
    assert loaded.methods_paragraph() == results.methods_paragraph()
    assert isinstance(loaded, type(results))


@pytest.mark.parametrize("name", ["labels", "mixed", "zero_inflated", "cox", "covariance"])
def test_the_classical_fit_of_each_kind_is_saved_too(name, reloaded):
    results, new = fitted(name).classical, frame(20, seed=2)
    found, expected = (answers(name, fit, new) for fit in (reloaded(results), results))
    for key in expected:
        assert_same(found[key], expected[key])


@pytest.mark.parametrize("path", OLD_FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_files_of_every_version_still_open(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    found = numbers(answers(path.stem, rm.load(path), stored_rows()))
    for key, values in expected.items():
        assert_allclose(found[key], values, rtol=1e-7, atol=1e-10, err_msg=key)


def test_every_kind_has_a_file_of_this_version():
    paths = (FILES / f"version_{VERSION}").glob("*.zip")
    assert {unpack(path.read_bytes())["kind"] for path in paths} == set(KINDS)


def test_a_file_loads_in_a_new_process(tmp_path):
    results, new = fitted("transforms"), frame(20, seed=2)
    results.save(tmp_path / "fit.zip")
    new.to_csv(tmp_path / "new.csv")
    code = (
        "import pandas, robustmodels; fit = robustmodels.load('fit.zip'); "
        "print(*fit.predict(pandas.read_csv('new.csv')))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert_allclose(list(map(float, output.split())), results.predict(new))


@pytest.mark.parametrize("name", ["linear", "absorbed_instrumented", "mixed", "cox", "location"])
def test_what_is_not_saved_says_that_it_needs_the_data(name, reloaded):
    loaded, refused = reloaded(fitted(name)), set()
    for key in (key for key in dir(fitted(name)) if key[0] != "_"):
        try:
            getattr(loaded, key)
        except ValueError as error:
            assert f"{key} needs the data" in str(error)
            refused.add(key)
    assert {"weights", "classical", "eps_path", "plot_weights"} <= refused
    if hasattr(loaded, "predict"):
        with pytest.raises(ValueError, match="predict of the fitted rows needs the data"):
            loaded.predict()


def test_tests_and_tables_take_their_arguments(reloaded):
    results = fitted("clustered")
    loaded = reloaded(results)
    for ask in [
        lambda fit: fit.t_test("x = z", use_t=False).summary_frame(),
        lambda fit: fit.f_test("x = 2, z = 1").pvalue,
        lambda fit: fit.conf_int(0.2),
        lambda fit: fit.summary("Y", list("abc"), alpha=0.01).as_text(),
        lambda fit: fit.get_prediction([[1, 2, 3]], transform=False, weights=2).summary_frame(),
        lambda fit: summary_col([fit]).as_text(),
    ]:
        assert_same(ask(loaded), ask(results))
    assert_same(reloaded(fitted("poisson")).rate_ratios(), fitted("poisson").rate_ratios())


def test_new_rows_are_checked_as_the_fit_checks_them(reloaded):
    with pytest.raises(ValueError, match="level 'd', which the fit has not seen"):
        reloaded(fitted("linear")).predict(frame(5).assign(g="d"))
    with pytest.raises(ValueError, match="has an exposure.*add the column 't'"):
        reloaded(fitted("poisson")).predict({"x": [0.0]})


def test_a_loaded_fit_saves_and_pickles(tmp_path):
    fitted("transforms").save(first := tmp_path / "first.zip")
    pickle.loads(pickle.dumps(rm.load(first))).save(tmp_path / "second.zip")
    assert (tmp_path / "second.zip").read_bytes() == first.read_bytes()


@pytest.mark.parametrize("name", ["linear", "labels", "multinomial", "covariance"])
def test_the_file_does_not_grow_with_the_rows(name, tmp_path):
    def size(nrows):
        MODELS[name](frame(nrows)).save(tmp_path / "fit.zip")
        record = unpack((tmp_path / "fit.zip").read_bytes())
        return len(pickle.dumps(record | {"outliers": None}))

    # Under a byte for each further row. More rows may show more terms, or more wrong values.
    assert size(12_000) - size(2000) < 10_000


def test_the_flip_rates_lose_little_by_being_thinned(monkeypatch):
    data, new = frame(5000), frame(1000, seed=2)
    thinned = MODELS["labels"](data).weights_for(new)
    monkeypatch.setattr(new_rows, "KNOTS", len(data))
    assert_allclose(thinned, MODELS["labels"](data).weights_for(new), atol=0.01)


def test_slipped_decimals_and_a_wide_penalised_fit_weigh_alike(reloaded):
    r = np.random.default_rng(0)
    x = r.uniform(1, 10, 600)
    data = pd.DataFrame(
        {"x": x * np.where(np.arange(600) < 60, 10, 1), "y": x + r.normal(size=600)}
    )
    results = rm.RobustModel.from_formula("y ~ x", data).fit()
    assert any(group.are_slips for group in results.fit_.calibration.wrong)
    assert_same(reloaded(results).weights_for(data), results.weights_for(data))

    X = r.normal(size=(50, 80))
    y = 3 * X[:, 0] + 40 * (np.arange(50) == 7)
    results = rm.RobustModel(rm.Penalized(sm.OLS(y, X), 0.5, 1)).fit()
    assert_same(reloaded(results).weights_for(X, y), results.weights_for(X, y))
    assert_same(reloaded(results).summary().as_text(), results.summary().as_text())


@pytest.mark.parametrize(
    "family",
    [
        F.InverseGaussian(F.links.Log()),
        F.Gamma(),
        F.Tweedie(F.links.Power(0.5), var_power=2.5),
        F.NegativeBinomial(alpha=0.3),
        F.Binomial(F.links.CLogLog()),
        F.Binomial(F.links.Cauchy()),
    ],
    ids=lambda family: f"{type(family).__name__}-{type(family.link).__name__}",
)
@pytest.mark.filterwarnings("ignore")
def test_other_families_and_links(family, reloaded):
    data = frame(150)
    results = formula("share ~ x", family=family)(data)
    loaded = reloaded(results)
    assert_same(*(fit.get_prediction(data).summary_frame() for fit in (loaded, results)))
    assert_same(loaded.weights_for(data), results.weights_for(data))


def test_other_latent_distributions(reloaded):
    data = frame(150)
    usual, other = (
        rm.RobustModel(OrderedModel(data.rating, data[["x"]], distr=distr)).fit()
        for distr in (stats.gumbel_l, stats.laplace)
    )
    assert_same(reloaded(usual).predict(data), usual.predict(data))
    with pytest.raises(ValueError, match="distr must be one of"):
        reloaded(other)


N = 60
DAYS = pd.date_range("2020-03-01", periods=N)
LABELS = {
    "integers": pd.RangeIndex(N, name=("a", 1)),
    "floats": pd.Index(np.r_[np.nan, np.inf, np.arange(2, N) / 3]),
    "text": pd.Index([None, *(f'é"{i}' for i in range(1, N))]),
    "nullable": pd.Index([None, *range(2**60, 2**60 + N - 1)], "Int64"),
    "timestamps": DAYS.as_unit("ns").insert(0, pd.NaT)[:N] + pd.Timedelta(1),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=-3))),
    "dates": pd.Index(DAYS.date),
    "durations": DAYS - DAYS[3],
    "periods": pd.period_range("2001Q1", periods=N, freq="Q-MAR"),
    "intervals": pd.interval_range(0, N),
    "mixed": pd.Index([1, "1", (2, "b"), Decimal("1.10"), b"\0", uuid.UUID(int=5)] * 10),
    "several": pd.MultiIndex.from_product([DAYS[:30], ["a", "b"]], names=["day", None]),
    "categorical": pd.CategoricalIndex(list("cab") * 20, list("cab"), ordered=True),
}


@pytest.mark.parametrize("kind", LABELS)
def test_row_labels_survive(kind, reloaded):
    data = frame(N).assign(y=lambda d: d.x + np.sin(np.arange(N)) + 50 * (np.arange(N) < 6))
    results = formula("y ~ x")(data.set_axis(LABELS[kind]))
    loaded = reloaded(results)
    assert len(results.outliers) == 6
    assert_same(loaded.outliers, results.outliers)
    assert loaded.summary().as_text() == results.summary().as_text()


@pytest.mark.parametrize("kind", ["integers", "zoned", "dates", "periods", "intervals"])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_levels_survive(kind, dtype, reloaded):
    data = frame(N)
    data["g"] = pd.Series(LABELS[kind][np.arange(N) % 3], data.index, dtype)
    results = formula("y ~ x + C(g)")(data)
    assert_same(reloaded(results).predict(data), results.predict(data))


def test_the_labels_of_kept_rows_are_not_stored(tmp_path):
    data = frame()
    formula("y ~ x")(data.set_axis(pd.CategoricalIndex(data.index))).save(tmp_path / "fit.zip")
    record = str(unpack((tmp_path / "fit.zip").read_bytes()))
    assert "'row20'" in record
    assert "'row21'" not in record


def test_models_that_hold_code_are_refused_by_name(tmp_path):
    class Doubled(F.links.Log):
        def inverse(self, z):
            return np.exp(z)

    class Normal(rm.Likelihood):
        def residuals(self, params, y, X):
            return y - X @ params

        def loglike(self, params, y, X):
            return -(self.residuals(params, y, X) ** 2) / 2

        def scores(self, params, y, X):
            return self.residuals(params, y, X)[:, None] * X

    data = frame(100)
    curve = rm.Nonlinear(lambda x, a, b: a + b * x, data.x, data.y, [1, 1])
    for results, name in [
        (rm.RobustModel(curve).fit(), "Nonlinear has no stored form"),
        (rm.RobustModel(Normal(data.y, data[["x"]], [0.0])).fit(), "Normal has no stored form"),
        (formula("k ~ x", family=F.Poisson(Doubled()))(data), "the link Doubled"),
        (formula("y ~ x")(data.set_axis([Path(row) for row in data.index])), "the label .*Path"),
    ]:
        with pytest.raises(ValueError, match=f"cannot save this fit: {name}"):
            results.save(tmp_path / "fit.zip")
    assert not list(tmp_path.iterdir())
