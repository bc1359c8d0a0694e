import dask.array as da
import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from distmv import plotting
from distmv.model_selection import BootstrapResult, GridSearchCV, PermutationResult
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA
from tests.samples import curved_views, lazy, quiet_signal

VIEWS = curved_views(300)


@pytest.fixture
def ax():
    figure = matplotlib.figure.Figure()
    yield figure.add_subplot()
    figure.draw_without_rendering()


def test_scores_are_points_or_a_density(ax):
    plotting.plot_scores(VIEWS, 1, ax=ax)
    assert len(ax.collections[0].get_offsets()) == 300
    many = da.random.default_rng(0).normal(size=(2_000_000, 1))
    plotting.plot_scores([many, many], ax=ax)
    assert ax.collections[1].get_array().sum() == 500_000
    assert ax.get_title() == "Component 0: correlation 1.000"


def test_correlations_and_objective(ax):
    model, test = KCCA(2).fit(VIEWS), curved_views(100, seed=1)
    nca = NCAClassifier(1).fit(*quiet_signal(100))
    lines = plotting.plot_objective(nca, ax=plotting.plot_correlations(model, test, ax=ax)).lines
    assert lines[1].get_ydata().mean() == pytest.approx(model.score(test))
    np.testing.assert_array_equal(lines[2].get_ydata(), nca.objective_curve_)


def test_names_stay_text(ax):
    names = ["$\\oops$", "_hidden", "plain"]
    plotting.plot_embedding(lazy(VIEWS)[0], np.array(names)[np.arange(300) % 3], ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names
    plotting.plot_loadings(pd.DataFrame(VIEWS[0], columns=names), -VIEWS[0][:, :1], top=2, ax=ax)
    assert ax.get_yticklabels()[0].get_text() == names[0]
    assert ax.patches[0].get_width() == pytest.approx(-1)


@pytest.mark.parametrize(("n_classes", "last", "colours"), [(45, "t9", 45), (100, "86 others", 15)])
def test_many_classes_are_named_as_far_as_colours_allow(ax, n_classes, last, colours):
    plotting.plot_embedding(VIEWS[0], [f"t{row % n_classes}" for row in range(300)], ax=ax)
    assert ax.get_legend().get_texts()[-1].get_text() == last
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == colours


def test_dates_and_gaps_colour_an_embedding(ax):
    days = np.datetime64("1970-01-01") + np.arange(300)
    plotting.plot_embedding(VIEWS[0], days, ax=ax)
    np.testing.assert_array_equal(np.sort(ax.collections[0].get_array()), np.arange(300))
    plotting.plot_embedding(VIEWS[0], np.where(np.arange(300) % 2, np.nan, VIEWS[0][:, 0]), ax=ax)
    assert not np.ma.is_masked(ax.collections[1].get_offsets())


def test_search_heat_map(ax):
    search = GridSearchCV(KCCA(kernel="rbf"), {"c": [0.5, 0.1, 1], "gamma": [0.01, 0.1]}, cv=2).fit(
        VIEWS
    )
    table = plotting.plot_search(search, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(
        table, search.cv_results_["mean_test_score"].reshape(3, 2)[[1, 0, 2]].T
    )


def test_importances_are_named_and_the_largest_is_on_top(ax):
    X, y = quiet_signal(100)
    model = NCAClassifier(1).fit(pd.DataFrame(X).add_prefix("$x_"), y)
    plotting.plot_importances(model, top=3, ax=ax)
    assert ax.get_yticklabels()[-1].get_text() == "$x_0"
    widths = [bar.get_width() for bar in ax.patches]
    np.testing.assert_array_equal(widths, np.sort(model.feature_importances_)[-3:])


def test_views_columns_and_labels_give_their_names(ax):
    scores = {"$rna": VIEWS[0], "protein": np.where(np.arange(300)[:, None] < 50, np.nan, VIEWS[1])}
    plotting.plot_scores(scores, views=("protein", 0), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("protein", "$rna")
    assert len(ax.collections[0].get_offsets()) == 250
    with pytest.raises(ValueError, match=r"no view 'dna'. The views are \['\$rna', 'protein'\]"):
        plotting.plot_scores(scores, views=(0, "dna"), ax=ax)
    frame = pd.DataFrame(VIEWS[0], columns=["$\\oops$", "b", "c"])
    plotting.plot_embedding(frame, frame["$\\oops$"], ax=ax)
    assert ax.get_xlabel() == ax.figure.axes[-1].get_ylabel() == "$\\oops$"
    plotting.plot_embedding(frame, frame["$\\oops$"] > 0, ax=ax)
    assert ax.get_legend().get_title().get_text() == "$\\oops$"


def test_intervals_are_drawn_by_whether_they_hold_0(ax):
    loadings = pd.DataFrame([0.1, -0.7, 0.05, 0.5], list("abcd"))
    result = BootstrapResult({"rna": loadings}, {"rna": loadings - 0.2}, {"rna": loadings + 0.1})
    stable, others = plotting.plot_intervals(result, "rna", top=3, ax=ax).containers
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a", "d"]
    expected = [[[-0.9, 0], [-0.6, 0]], [[0.3, 2], [0.6, 2]]]
    np.testing.assert_allclose(stable[2][0].get_segments(), expected)
    assert others[0].get_xydata().tolist() == [[0.1, 1]]


def test_significance_has_its_band_and_p_values(ax):
    result = PermutationResult(*np.array([[0.001, 0.4], [0.8, 0.05]]), null_bound=np.r_[0.1, 0.2])
    plotting.plot_significance(result, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["p = 0.001", "p = 0.4"]
    assert ax.patches[0].get_data().baseline.tolist() == [-0.1, -0.2]
    assert [line.get_xydata().tolist() for line in ax.lines[1:]] == [[[0, 0.8]], [[1, 0.05]]]


def test_a_field_is_drawn_on_its_grid(ax):
    values, scores = np.hstack(VIEWS)[:, :6].copy(), VIEWS[0][:, :1]
    values[:, 5] = np.nan
    grid = {"time": np.arange(300), "lon": [0, 5], "lat": [30, 20, 10]}
    field = xr.DataArray(values.reshape(300, 2, 3), grid, name="sst")
    field["lat"].attrs = {"long_name": "Latitude", "units": "°N"}
    drawn = plotting.plot_loadings(field, scores, ax=ax).collections[0].get_array()
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("lon", "Latitude (°N)", "sst")
    assert drawn[2, 0] == pytest.approx(1)
    assert np.argwhere(drawn.mask).tolist() == [[0, 1]]
    maps = field[:1].rename(time="component").transpose(..., "component") * 0
    maps[1, 1] = 0.5
    plotting.plot_intervals(BootstrapResult([maps], [maps - 0.1], [maps + 0.1]), ax=ax)
    assert ax.collections[-1].get_offsets().tolist() == [[5, 20]]
    plotting.plot_loadings(field.expand_dims(depth=[2.5], axis=1), scores, top=1, ax=ax)
    assert ax.get_yticklabels()[0].get_text() == "depth 2.5, lon 0, lat 30"
