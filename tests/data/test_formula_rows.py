import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from robustmodels.data import align, read_formula


def test_per_row_arguments_and_variables(df):
    def double(values):
        return 2 * values

    extra = df.z.to_numpy()
    data = read_formula(
        "s ~ double(x) + extra",
        df,
        locals(),
        family=sm.families.Poisson(),
        exposure="t",
        offset=df.z[::-1],
        freq_weights=df.k.to_numpy() - 1,
        subset=df.b,
    )
    kept = df[df.b & (df.k > 1)]
    assert data.labels.rows.equals(kept.index)
    assert_allclose(data.exog[:, 1:], np.c_[2 * kept.x, extra[data.labels.positions]])
    assert_allclose(
        [data.offset, data.log_exposure, data.counts], [kept.z, np.log(kept.t), kept.k - 1]
    )
    for groups in df.g, df.g[::-1], list(df.g), list(kept.g):
        assert list(align(groups, data.labels, "groups")) == list(kept.g)
    with pytest.raises(ValueError, match="ambiguous"):
        read_formula("y ~ x", df.set_index("g"), weights=df.set_index("g").t[::-1])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"x": ["1,5", "2,5"] * 30}, {}, "'x'.*'1,5'"),
        ({"x": ["n/a", *map(str, range(60 - 1))]}, {}, "'x'.*'n/a'"),
        ({"x": [f"id{i}" for i in range(60)]}, {}, "'x' has 60 levels"),
        ({"x": [0, np.inf] * 30}, {}, "'x' is infinite at row 'r1'"),
        ({"x": [0, np.nan] * 30}, {"missing": "raise"}, "'x' is missing at row 'r1'"),
        ({"x": np.nan}, {}, "no rows.*'x'"),
        ({"y": list("abc") * 20}, {}, "'y'.*MNLogit"),
        ({"t": -1}, {"weights": "t"}, "weights is negative at row 'r0'"),
        ({"t": 0}, {"exposure": "t", "family": sm.families.Poisson()}, "exposure.*'r0'"),
    ],
)
def test_bad_frames(df, change, options, message):
    with pytest.raises(ValueError, match=message):
        read_formula("y ~ x", df.assign(**change), **options)


def test_dropped_rows_leave_no_mark_on_levels_or_centres(df):
    formula = "y ~ center(x) + g + np.log(t)"
    df.loc["r0", ["x", "g", "t"]] = [1e6, "only", -1]
    df.loc["r1", ["x", "g", "k"]] = [1e6, "lone", 0]
    assert_array_equal(*(read_formula(formula, d, weights="k").exog for d in (df, df[2:])))


def test_a_formula_that_looks_at_gaps_or_neighbours_sees_every_row(df):
    df.loc["r3", "y"] = df.loc["r7", "z"] = np.nan
    data = read_formula("y ~ x.shift() + z.fillna(0)", df)
    assert_array_equal(data.exog[:, 1:], np.c_[df.x.shift(), df.z.fillna(0)][np.r_[1:3, 4:60]])


def test_an_infinity_inside_a_transform_is_traced_to_its_row(df):
    df.loc["r9", "x"] = np.inf
    with pytest.raises(ValueError, match="'x' is infinite at row 'r9'"):
        read_formula("y ~ center(x)", df)
