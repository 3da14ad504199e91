"""What is lazy, what is refused, and what reaches the client."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from partitioned_samples import ROWS, Counted, dd, linear

import robustmodels as rm

FORMULA = "y ~ a + b"


@pytest.fixture(scope="module")
def fits():
    frame = linear(150_000)[0].assign(shift=0.5)
    lazy = dd.from_pandas(frame, npartitions=3)
    models = (rm.RobustModel.from_formula(FORMULA, data, offset="shift") for data in (frame, lazy))
    return frame, lazy, *(model.fit() for model in models)


@pytest.mark.parametrize("name", ["weights", "fittedvalues", "resid", "resid_pearson"])
def test_values_for_each_row_are_lazy_and_aligned(fits, name):
    _, table, memory, lazy = fits
    assert isinstance(getattr(lazy, name), dd.Series)
    values = table.assign(value=getattr(lazy, name)).compute().value
    np.testing.assert_allclose(values, getattr(memory, name), atol=0.01)


def test_predictions(fits):
    frame, table, memory, lazy = fits
    expected = memory.predict(frame, offset=frame.a)
    np.testing.assert_allclose(lazy.predict(table, offset=table.a).compute(), expected, atol=1e-4)
    np.testing.assert_allclose(lazy.predict(which="linear").compute(), memory.predict(), atol=1e-4)
    bands = [each.get_prediction(frame[:5]).summary_frame() for each in (lazy, memory)]
    np.testing.assert_allclose(*bands, rtol=0.01)
    with pytest.raises(ValueError, match="new rows need one"):
        lazy.predict(table[["a", "b"]])


def test_summary_has_the_count_and_the_worst_rows(fits):
    *_, memory, lazy = fits
    outliers, summary = lazy.outliers.compute(), lazy.summary()
    assert summary.facts["Down-weighted rows"] == str(len(outliers))
    assert len(outliers.index.symmetric_difference(memory.outliers.index)) < 10
    assert list(summary.tables[-1].frame.index) == list(memory.outliers.index[:10])
    assert summary.facts["No. Observations"] == "150000"
    assert "frequency weights" not in lazy.methods_paragraph()
    assert lazy.fvalue == pytest.approx(memory.fvalue, rel=0.02)


def test_the_worst_rows_go_by_weight_and_then_by_severity(fits):
    from robustmodels.partitioned.local import Tally

    rng, fit = np.random.default_rng(0), fits[-1].fit_
    rows = pd.DataFrame({"weight": rng.uniform(-0.01, 1, 5000).clip(0), "size": rng.random(5000)})
    parts = (rows[:3000], rows[3000:3001], rows[3001:])
    tally = Tally.merge([Tally.of(fit, part, *part.to_numpy().T) for part in parts])
    expected = rows[rows.weight < 0.5].sort_values(["weight", "size"], ascending=[True, False])
    assert tally.outliers == len(expected)
    pd.testing.assert_frame_equal(tally.worst[:100], expected[:100])


def test_results_pickle(fits):
    copied = pickle.loads(pickle.dumps(fits[-1]))
    assert str(copied.summary()) == str(fits[-1].summary())
    assert len(copied.weights) == 150_000


@pytest.mark.parametrize("name", ["raw", "eps_path", "get_influence", "get_margeff", "plot_qq"])
def test_methods_that_need_the_rows_are_refused(fits, name):
    with pytest.raises(NotImplementedError, match=f"{name} cannot run on Dask"):
        getattr(fits[-1], name)


def test_the_client_gets_no_more_of_more_data():
    import dask

    def received(rows):
        sizes = []

        def get(graph, keys, **options):
            results = dask.get(graph, keys, **options)
            sizes.append(len(pickle.dumps(results)))
            return results

        table = Counted(linear(rows)[0].assign(firm=np.arange(rows) // 2)).frame
        with dask.config.set(scheduler=get):
            model = rm.RobustModel.from_formula(FORMULA, table)
            model.fit(cov_type="cluster", cov_kwds={"groups": table.firm}).summary()
        return sum(sizes)

    assert received(3 * ROWS) < 1.1 * received(ROWS)


def test_progress_shows_by_pass(capsys):
    rm.RobustModel.from_formula(FORMULA, Counted(linear()[0]).frame).fit(progress=True)
    assert " passes" in capsys.readouterr().err


def declare(formula=FORMULA, fit=None, **options):
    return lambda table: rm.RobustModel.from_formula(formula, table, **options).fit(**fit or {})


REFUSED = {
    r"with \|": [declare("y ~ a | bad"), declare("y ~ a + (1 | bad)")],
    "instruments": [declare("y ~ b + [a ~ eta]")],
    "Surv": [declare("Surv(y, bad) ~ a")],
    "sampling_weights": [declare(sampling_weights="eta")],
    "subset": [declare(subset=[1, 2])],
    "backend": [declare(backend="statsmodels")],
    "calibrate=False": [declare(fit={"calibrate": False})],
    "HAC": [declare(fit={"cov_type": "HAC"})],
    "bootstrap": [declare(fit={"cov_type": "bootstrap"})],
    "strata": [declare(fit={"cov_kwds": {"strata": "bad"}})],
    "shift": [declare("y ~ a.shift(1)")],
    "weights must be": [declare(weights=np.ones(100))],
    "Location": [lambda table: rm.RobustModel(rm.Location(table))],
    "counts": [lambda table: rm.RobustModel(rm.Covariance(table, counts=table.a))],
    "is a Dask collection": [
        lambda table: rm.compare(rm.Covariance(table)),
        lambda table: rm.Nonlinear(lambda x, slope: slope * x, table.a, table.y, [1.0]),
        lambda table: rm.RobustModel.from_formula(FORMULA, linear(100)[0], weights=table.a),
    ],
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_run_is_refused_by_name_and_reads_nothing(name):
    source = Counted(linear(100)[0])
    for attempt in REFUSED[name]:
        with pytest.raises((TypeError, ValueError), match=name) as caught:
            attempt(source.frame)
        assert "Dask" in str(caught.value) and not source.reads


def test_estimators_do_not_gather():
    estimators = pytest.importorskip("robustmodels.sklearn")
    source = Counted(linear(100)[0])
    with pytest.raises(TypeError, match="Dask"):
        estimators.RobustRegressor().fit(source.frame[["a"]], source.frame.y)
    assert not source.reads


@pytest.mark.parametrize("term", ["I(a - a.mean())", "a.rank()", "cr(a, df=4)", "bs(center(a), 4)"])
def test_terms_that_would_differ_by_partition_are_refused(term):
    with pytest.raises(ValueError, match="cannot run on Dask"):
        declare(f"y ~ {term}")(Counted(linear(300)[0]).frame)


@pytest.mark.parametrize(
    "column, value, options, message",
    [
        ("a", np.inf, {}, "'a' is infinite at row 50000"),
        ("a", np.nan, {"missing": "raise"}, "'a' is missing at row 50000"),
        ("w", -1, {"freq_weights": "w"}, "freq_weights is negative at row 50000"),
        ("w", np.nan, {"fit": {"cov_type": "cluster", "cov_kwds": {"groups": "w"}}}, "row 50000"),
        ("w", 1, {"fit": {"cov_type": "cluster", "cov_kwds": {"groups": "w"}}}, "single cluster"),
    ],
)
def test_bad_values_are_named(column, value, options, message):
    frame = linear()[0].assign(w=1.0)
    frame.loc[50_000, column] = value
    with pytest.raises(ValueError, match=message):
        declare(**options)(Counted(frame).frame)


def test_no_rows():
    with pytest.raises(ValueError, match="no rows are left"):
        declare()(Counted(linear(100)[0].assign(a=np.nan)).frame)


def test_a_frame_that_changes_between_passes_is_refused():
    frame, sizes = linear(100)[0], iter(range(100, 0, -1))
    table = dd.from_map(lambda _: frame[: next(sizes)], [0], meta=frame[:0])
    with pytest.raises(ValueError, match="changed its rows"):
        declare()(table)


def test_partitions_may_differ_in_their_categories():
    frame = linear(200)[0].assign(g=np.repeat(["z", "y", "x", "z"], 50))
    parts = [frame[at : at + 100].astype({"g": "category"}) for at in (0, 100)]
    table = dd.from_map(lambda at: parts[at], [0, 1], meta=parts[0][:0], enforce_metadata=False)
    expected = declare("y ~ a + g")(table.compute()).params
    pd.testing.assert_series_equal(declare("y ~ a + g")(table).params, expected)


def test_importing_the_package_does_not_import_dask():
    code = "import sys, robustmodels; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
