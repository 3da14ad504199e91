import csv
import io
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.iolib.summary2 import summary_col

import robustmodels as rm
from robustmodels.results.text.summary import Summary, Table, number

AWKWARD = ["<b>x</b>", "a_b%", "=1+1", 'say "a, b"', "[1] \\x ^{~}"]


def model(name="x", index=None, unit=1.0, outliers=5):
    r = np.random.default_rng(0)
    X = pd.DataFrame({"const": 1.0, name: r.normal(size=100)}, index=index)
    y = 1 + 2 * X[name] + r.normal(size=100) + 30 * (np.arange(100) < outliers)
    return sm.OLS((unit * y).rename(name + "y"), X)


def words(summary):
    return " ".join(str(summary).split())


def test_the_table_holds_the_results():
    results = rm.RobustModel(model()).fit()
    lines = results.summary(alpha=0.1).as_text().splitlines()
    row = next(line for line in lines if line.startswith("x "))
    expected = results.tidy(0.1).iloc[1, 1:].astype(float)
    np.testing.assert_allclose([float(cell) for cell in row.split()[1:]], expected, atol=6e-4)
    for text in ["[0.05 0.95]", "eps: 0.2", "Converged: yes", f"{results.contamination:.1%}"]:
        assert text in words("\n".join(lines))


@pytest.mark.parametrize("unit", [1, 1e-120, -1e12])
@pytest.mark.parametrize(
    "index",
    [
        [f"{'long label ' * 12}{i}" for i in range(100)],
        pd.date_range("2020", periods=100),
        pd.MultiIndex.from_product([["a\nb", "c"], range(50)]),
    ],
)
def test_text_fits_80_columns_and_loses_no_name(index, unit):
    name = "n" * 60 + ":" + "m" * 60
    results = rm.RobustModel(model(name, index, unit)).fit()
    for summary in (results.summary(), results.raw.summary()):
        assert max(map(len, str(summary).splitlines())) <= 80
        assert "".join(str(summary).split()).count(name) >= 2


def test_a_wide_table_is_cut_into_bands():
    frame = pd.DataFrame(np.arange(60).reshape(2, 30) + 0.5)
    text = Summary("Wide", {}, [Table(frame)]).as_text()
    assert max(map(len, text.splitlines())) <= 80
    assert {number(value) for value in frame.to_numpy().ravel()} <= set(text.split())


def test_a_long_list_says_where_the_rest_is():
    results = rm.RobustModel(model(outliers=15)).fit()
    listed = results.summary().tables[-1].frame
    assert listed.index.equals(results.outliers.index[:10])
    assert "5 more; all 15 are in `outliers`" in words(results.summary())
    assert "more;" not in words(results.summary(max_outliers=15))


def test_the_header_names_the_event_and_the_dropped_rows():
    r = np.random.default_rng(0)
    data = pd.DataFrame({"x": r.normal(size=200), "paid": r.choice(["yes", "no"], 200)})
    data.loc[:2, "x"] = np.nan
    results = rm.RobustModel.from_formula("paid ~ x", data, family=sm.families.Binomial()).fit()
    for text in ["Event: yes", "Rows dropped: 3", "No. Observations: 197", "Link: Logit"]:
        assert text in words(results.summary())


@pytest.mark.parametrize(
    ("cov_type", "keywords", "note"),
    [
        (
            "cluster",
            {"groups": np.arange(100) % 8},
            "only rough. Tests and intervals use 7 degrees",
        ),
        ("HAC", {"maxlags": 4}, "up to lag 4. Tests and intervals use 20 degrees"),
        ("bootstrap", {"reps": 20}, "20 refits to resamples of the rows"),
        ("HC3", {}, "unequal variances (HC3)"),
    ],
)
def test_the_summary_describes_its_standard_errors(cov_type, keywords, note):
    text = words(rm.RobustModel(model()).fit(cov_type=cov_type, cov_kwds=keywords).summary())
    assert f"Covariance Type: {cov_type}" in text and note in text


def test_an_uncalibrated_summary_prints_no_standard_error():
    text = words(rm.RobustModel(model()).fit(calibrate=False).summary())
    assert "always spends eps" in text
    assert "std err" not in text and "contamination" not in text


@pytest.mark.parametrize("label", AWKWARD)
def test_labels_stay_text(label):
    summary = rm.RobustModel(model(label, [label] * 100)).fit().summary(yname=label, title=label)
    page = ElementTree.fromstring(summary._repr_html_().replace("<br>", "<br/>"))
    assert [element.text for element in page.iter()].count(label) == 8

    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    assert cells.count("'=1+1" if label == "=1+1" else label) == 8


def test_latex_escapes_every_special_character():
    table = Table(pd.DataFrame({"n": [-1.0] * len(AWKWARD)}, index=AWKWARD))
    summary = Summary("a & b", {"$": "#"}, [table], ["5% off"])
    for text in [
        r"\textless{}b\textgreater{}x",
        r"a\_b\% & -1.0000 \\",
        r"{[}1] \textbackslash{}x \textasciicircum{}\{\textasciitilde{}\}",
        r"a \& b",
        r"\$: & \#",
        r"5\% off",
    ]:
        assert text in summary.as_latex()
    assert "a_b%,-1.0000" in summary.as_csv()


def test_summary_col_sets_it_beside_statsmodels():
    robust, ordinary = rm.RobustModel(model()).fit(), model().fit()
    table = summary_col([robust, ordinary], model_names=["robust", "OLS"]).tables[0]
    assert table.loc["x"].tolist() == [f"{r.params['x']:.4f}" for r in (robust, ordinary)]


def test_a_table_with_no_rows_leaves_only_its_footer():
    summary = Summary("Title", {"n": "3"}, [Table(footer="Nothing to list.")])
    assert summary.as_latex().count(r"\begin{tabular}") == summary.as_html().count("<table") == 1
    assert summary.as_csv() == "Title\nn,3\n\nNothing to list.\n"
    assert "tabular" not in Summary("Title", {}, []).as_latex()


def test_a_number_that_rounds_to_zero_has_no_sign():
    assert (number(-1e-16, ".3f"), number(-0.0)) == ("0.000", "0.0000")


def test_constrained_weights_are_not_offered_the_bootstrap_that_they_refuse():
    declared = rm.RobustModel(model(), weighting=rm.Entropy(0.2, constraints=rm.trust([7])))
    text = words(declared.fit().summary())
    assert "rule out both" in text and "cov_type" not in text
    for cov_type in ("bootstrap", "HC1"):
        with pytest.raises(ValueError, match="rule out both"):
            declared.fit(cov_type=cov_type)
