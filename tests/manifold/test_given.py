import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.signal import lfilter
from sklearn.manifold import SpectralEmbedding
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline

import distmv
from distmv._data.serial import measure_dependence
from distmv._data.views import View
from distmv.model_selection import GridSearchCV, bootstrap, cross_validate, permutation_test
from distmv.nonparametric import ManifoldCCA
from tests.samples import assert_same_scores, column_correlations, curved_views

TRAIN, NEW = curved_views(400), curved_views(100, 1)
MIXED = ["precomputed", "nearest_neighbors"]


def weighted(rows, training=None, count=12):
    """Gaussian weights on each row's nearest training rows. It is not symmetric."""
    kernel = rbf_kernel(rows, training, gamma=2.0)
    return sp.csr_array(kernel * (kernel >= np.sort(kernel)[:, [-count]]))


GRAPHS = [weighted(view) for view in TRAIN]
LINKS = [weighted(new, view) for new, view in zip(NEW, TRAIN, strict=True)]


def lazily(graph):
    return da.from_array(graph, (130, -1), asarray=False)


def test_equals_the_dense_formulas():
    affinity = (GRAPHS[0] + GRAPHS[0].T).toarray() / 2
    np.fill_diagonal(affinity, 0)
    model = ManifoldCCA(2, affinity="precomputed").fit([GRAPHS[0]] * 2)
    expected = SpectralEmbedding(2, affinity="precomputed", random_state=0).fit_transform(affinity)
    assert abs(column_correlations(model.embedding_[0], expected)).min() > 0.9999
    walk = LINKS[0].toarray() / LINKS[0].sum(axis=1)[:, None]
    found = model.transform([LINKS[0], None])[0]
    assert abs(column_correlations(found, walk @ expected)).min() > 0.9999
    assert_same_scores(model.transform([GRAPHS[0]] * 2), model.embedding_, atol=1e-12)


@pytest.mark.parametrize("affinity", ["nearest_neighbors", "rbf"])
def test_our_own_graph_gives_our_own_fit(affinity):
    built = ManifoldCCA(2, affinity=affinity, gamma=2.0).fit(TRAIN)
    graphs = [
        rbf_kernel(view, gamma=2.0) if affinity == "rbf" else kneighbors_graph(view, 9)
        for view in TRAIN
    ]
    given = ManifoldCCA(2, affinity="precomputed").fit(graphs)
    assert_same_scores(given.embedding_, built.embedding_, atol=1e-3)


@pytest.mark.parametrize("wrap", [sp.csr_array.toarray, sp.coo_matrix, lazily, lambda a: 1e-40 * a])
def test_every_form_gives_one_result(wrap):
    model = ManifoldCCA(2, affinity=MIXED)
    expected = model.fit([GRAPHS[0], TRAIN[1]]).transform([LINKS[0], NEW[1]])
    model.fit([wrap(GRAPHS[0]), TRAIN[1]])
    assert_same_scores(model.transform([wrap(LINKS[0]), NEW[1]]), expected)
    assert model.cv_correlations_[0] > 0.95


def test_predicts_other_views_and_survives_saving(tmp_path):
    age = np.random.default_rng(0).normal(size=500)
    model = ManifoldCCA(3, affinity=MIXED, solver="landmark", n_landmarks=200)
    model.fit({"graph": GRAPHS[0], "table": TRAIN[1]}, confounds=age[:400])
    distmv.save(model, tmp_path / "model")
    found = distmv.load(tmp_path / "model").predict({"graph": LINKS[0]}, confounds=age[400:])
    assert list(found) == ["table"]
    assert np.square(found["table"] - NEW[1]).mean() < 0.1 * NEW[1].var()
    with pytest.raises(ValueError, match="graph has no columns"):
        ManifoldCCA(affinity="precomputed").fit(GRAPHS).predict(LINKS)


def test_rows_that_count_for_nothing_leave_the_graph():
    kept = np.arange(400) % 7 > 0
    model = ManifoldCCA(2, affinity="precomputed", missing="allow")
    model.fit([graph[kept][:, kept] for graph in GRAPHS])
    expected = model.transform([links[:, kept] for links in LINKS])
    assert_same_scores(model.fit(GRAPHS, sample_weight=1.0 * kept).transform(LINKS), expected, 1e-3)
    absent = GRAPHS[0].toarray()
    absent[~kept], absent[:, ~kept] = np.nan, np.nan
    assert_same_scores(model.fit([absent, GRAPHS[1]]).transform(LINKS), expected, 1e-3)
    np.testing.assert_array_equal(np.isnan(model.embedding_[0][:, 0]), ~kept)


def test_a_faintly_linked_row_follows_its_neighbours():
    scale = sp.diags_array(np.where(np.arange(400) == 5, 1e-30, 1))
    faint = ManifoldCCA(affinity="precomputed").fit([scale @ GRAPHS[0] @ scale, GRAPHS[1]])
    scores = faint.embedding_[0]
    assert scores[5] == pytest.approx(scores[GRAPHS[0][[5]].indices].mean(), abs=0.05)


def changed(row, column, value):
    graph = GRAPHS[1].tolil()
    graph[row, column] = value
    return graph.tocsr()


@pytest.mark.parametrize("wrap", [sp.csr_array.toarray, lazily])
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (GRAPHS[1][:, :300], "view 1 .* must be square.* 400 rows and 300 columns"),
        (changed(305, 7, -1), "view 1 has a negative affinity at row 305, column 7"),
        (changed(305, 7, np.nan), "view 1 contains NaN at row 305, column 7"),
        (changed(305, np.arange(400) != 305, 0), "Row 305 of view 1 has no neighbour"),
    ],
)
def test_a_bad_graph_is_named(wrap, graph, message):
    with pytest.raises(ValueError, match=message):
        ManifoldCCA(affinity="precomputed").fit([GRAPHS[0], wrap(graph)])


def test_other_refusals():
    with pytest.raises(ValueError, match="method='lle' needs each row's coordinates"):
        ManifoldCCA(affinity="precomputed", method="lle").fit(GRAPHS)
    names = [f"cell {i}" for i in range(400)]
    frame = pd.DataFrame(GRAPHS[0].toarray(), names, names[::-1])
    with pytest.raises(ValueError, match="another order than its rows"):
        ManifoldCCA(affinity="precomputed").fit([frame, GRAPHS[1]])
    model = ManifoldCCA(affinity="precomputed").fit(GRAPHS)
    with pytest.raises(ValueError, match="has 100 columns, but the fit has 400"):
        model.transform([weighted(NEW[0]), None])
    with pytest.raises(ValueError, match="Row 0 of view 0 has no neighbour"):
        model.transform([sp.csr_array((2, 400)), None])


@pytest.mark.filterwarnings("ignore:.*The graph of")
@pytest.mark.parametrize(
    "wrap",
    [lambda model: model, make_pipeline, lambda model: GridSearchCV(model, {"c": [0.1]}, cv=2)],
)
def test_folds_may_part_a_row_from_all_its_neighbours(wrap):
    graphs = [weighted(view, count=25).tolil() for view in TRAIN]
    graphs[0][0], graphs[0][1] = np.eye(400)[2], np.eye(400)[3]
    folds = [(np.arange(4, 400, 2), np.r_[0, 5:400:2]), (np.r_[1, 5:400:2], np.arange(4, 400, 2))]
    model = wrap(ManifoldCCA(affinity="precomputed"))
    found = cross_validate(model, [g.tocsr() for g in graphs], cv=folds, error_score="raise")
    assert found["test_score"].min() > 0.95


@pytest.mark.filterwarnings("ignore:.*The graph of")
@pytest.mark.slow
def test_significance_and_stability():
    model = ManifoldCCA(affinity=MIXED)
    assert permutation_test(model, [GRAPHS[0], TRAIN[1]], n_permutations=99).pvalues[0] == 0.01
    assert permutation_test(model, [GRAPHS[0], TRAIN[1][::-1]], n_permutations=99).pvalues[0] > 0.05
    found = bootstrap(model, [GRAPHS[0], TRAIN[1]], n_resamples=19)
    assert found.loadings[0] is None
    assert (found.low[1] * found.high[1] > 0).any()
    with pytest.raises(ValueError, match="graph has no columns"):
        bootstrap(ManifoldCCA(affinity="precomputed"), GRAPHS)


@pytest.mark.parametrize("join", ["inner", "outer"])
def test_obsp_is_joined_along_both_axes(tmp_path, join):
    names = np.array([f"cell {i}" for i in range(400)])
    order = np.random.default_rng(0).permutation(400)[:380]
    for view, rows in enumerate([np.arange(400), order]):
        cells = anndata.AnnData(TRAIN[view][rows], pd.DataFrame(index=names[rows].astype(object)))
        cells.obsp["connectivities"] = sp.csr_matrix(GRAPHS[view][rows][:, rows])
        cells.write_h5ad(tmp_path / f"{view}.h5ad")
    paths = [tmp_path / "0.h5ad", tmp_path / "1.h5ad"]
    graphs = distmv.open_views(paths, "obsp/connectivities", join=join)
    model, kept = ManifoldCCA(affinity="precomputed", missing="allow"), np.sort(order)
    found = [np.asarray(own) for own in model.fit(graphs).embedding_]
    expected = model.fit([graph[kept][:, kept] for graph in GRAPHS]).embedding_
    assert_same_scores([own[kept] if join == "outer" else own for own in found], expected, 1e-3)


def test_a_search_names_the_true_row():
    with pytest.raises(ValueError, match="negative affinity at row 305, column 7"):
        cross_validate(ManifoldCCA(affinity="precomputed"), [GRAPHS[0], changed(305, 7, -1)])


@pytest.mark.parametrize("memory", [0, 0.9])
def test_a_series_is_noticed_in_its_graph(memory):
    series = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(2, 3000, 4)), axis=1)
    views = [View("", sp.csr_array(kneighbors_graph(own, 10))) for own in series]
    assert bool(measure_dependence(views, "auto", 0)) == bool(memory)


def test_on_a_cluster(cluster):
    model = ManifoldCCA(affinity=MIXED, metric="cosine")
    expected = model.fit([GRAPHS[0], TRAIN[1]]).transform([LINKS[0], NEW[1]])
    model.fit([lazily(GRAPHS[0]), lazily(TRAIN[1])])
    assert_same_scores(model.transform([lazily(LINKS[0]), lazily(NEW[1])]), expected)
