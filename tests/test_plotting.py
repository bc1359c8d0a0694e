import dask.array as da
import matplotlib.figure
import numpy as np
import pandas as pd
import pytest

from distmv import plotting
from distmv.model_selection import GridSearchCV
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
