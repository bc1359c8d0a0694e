"""What holds for every multi-view model, and each input that it must not get wrong."""

import pickle
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import distmv
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA
from tests.samples import assert_same_scores, chunkings, column_correlations, curved_views, lazy

TRAIN, TEST = curved_views(300, n_views=3), curved_views(200, seed=1, n_views=3)
UNTUNED = {"c": None, "scale": False}
MODELS = {
    "linear": partial(KCCA, 2),
    "exact": partial(KCCA, 2, kernel="rbf"),
    "landmarks": partial(KCCA, 2, kernel="rbf", solver="nystroem", rank=40, **UNTUNED),
    "poly": partial(KCCA, 2, kernel="poly", **UNTUNED),
    "sketch": partial(KGCCA, 2, kernel="rbf", solver="randomized", rank=12, **UNTUNED),
    "laplacian": partial(ManifoldCCA, 2),
    "rbf graph": partial(ManifoldCCA, 2, affinity="rbf", scale=True),
    "lle": partial(ManifoldCCA, 2, method="lle", lle_reg=0.1, scale=False),
    "graph of landmarks": partial(ManifoldCCA, 2, solver="landmark", n_landmarks=200, scale=False),
    "tensor": partial(KTCCA, 2, kernel="rbf", **UNTUNED),
    "tensor on landmarks": partial(KTCCA, 2, kernel="rbf", solver="nystroem", rank=40, **UNTUNED),
}


@pytest.fixture(params=MODELS, scope="module")
def make(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def fitted(make):
    return make().fit(TRAIN)


def test_training_scores_are_standardised_and_agree_in_sign(fitted):
    scores = fitted.transform(TRAIN)
    np.testing.assert_allclose([z.mean(axis=0) for z in scores], 0, atol=1e-6)
    np.testing.assert_allclose([z.var(axis=0) for z in scores], 1, atol=1e-6)
    pairs = [column_correlations(scores[i], scores[j]) for i, j in ((0, 1), (0, 2), (1, 2))]
    assert np.min(pairs, axis=0)[0] > 0.5
    np.testing.assert_allclose(fitted.correlations_, np.mean(pairs, axis=0), atol=1e-6)
    assert fitted.score(TRAIN) == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda x: x * 1000, id="large"),
        pytest.param(lambda x: x * 1e-6, id="small"),
        pytest.param(lambda x: x + 1e8, id="offset"),
        pytest.param(lambda x: (x + 1e4).astype(np.float32), id="float32 offset"),
        pytest.param(lambda x: (x * 30 + 100).round().astype(np.uint8), id="uint8"),
        pytest.param(lambda x: np.c_[x, np.full(len(x), 0.1)], id="constant column"),
    ],
)
def test_units_and_offsets_do_not_matter(make, fitted, change):
    model = make().fit([change(view) for view in TRAIN])
    assert model.score([change(v) for v in TEST]) == pytest.approx(fitted.score(TEST), abs=0.015)


def test_redundant_columns_and_rows_do_no_harm(make, fitted):
    train, test = ([np.c_[x, x[:, 0] + x[:, 1]] for x in views] for views in (TRAIN, TEST))
    model = make().fit([np.repeat(view, 2, axis=0) for view in train])
    assert model.score(test) > fitted.score(TEST) - 0.05


@pytest.mark.parametrize("wrap", [list, lazy])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_bad_value_is_located(make, fitted, small_blocks, wrap, value, word):
    views = [view.copy() for view in TRAIN]
    views[1][297, 2] = value
    for action in (make().fit, fitted.score, lambda x: dask.compute(fitted.transform(x))):
        with pytest.raises(ValueError, match=f"view 1 contains {word} at row 297, column 2"):
            action(wrap(views))


def test_rows_that_do_not_pair_are_refused(make, fitted):
    with pytest.raises(ValueError, match="view 0 has 300 rows but view 2 has 299"):
        make().fit([*TRAIN[:2], TRAIN[2][1:]])
    frames = [pd.DataFrame(view) for view in TRAIN]
    frames[1] = frames[1].sample(frac=1, random_state=0)
    for views in (frames, [dd.from_pandas(frame, 3, sort=False) for frame in frames]):
        with pytest.raises(ValueError, match=r"indexes of view . and view . differ"):
            make().fit(views)
    with pytest.raises(ValueError, match="view 2 has 3 columns, but the fit has 4"):
        fitted.transform([*TEST[:2], TEST[0]])
    with pytest.raises(ValueError, match=r"2 views were given.*fitted on 3"):
        fitted.transform(TEST[:2])


def test_reordered_columns_are_refused(make):
    frames = [pd.DataFrame(view).add_prefix("x") for view in TRAIN]
    with pytest.raises(ValueError, match="Column 0 of view 0 is 'x2', but 'x0' in the fit"):
        make().fit(frames).transform([frames[0].iloc[:, ::-1], None, None])


@settings(max_examples=3)
@given(data=st.data(), scheduler=st.sampled_from(["threads", "sync"]))
def test_chunks_and_schedulers_do_not_matter(make, fitted, small_blocks, data, scheduler):
    views = [da.from_array(v, tuple(data.draw(chunkings(size)) for size in v.shape)) for v in TRAIN]
    with dask.config.set(scheduler=scheduler):
        scores = make().fit_transform(views)
        assert all(isinstance(z, da.Array) for z in scores)
        assert_same_scores(scores, fitted.transform(TRAIN))


def test_zarr_to_zarr_on_a_cluster(make, fitted, cluster, small_blocks, tmp_path):
    distmv.write_views(tmp_path / "in", lazy(TRAIN))
    views = distmv.open_views(tmp_path / "in")
    distmv.write_views(tmp_path / "out", make().fit(views).transform(views))
    assert_same_scores(distmv.open_views(tmp_path / "out"), fitted.transform(TRAIN))


def _unknown_sizes(view):
    padded = da.from_array(np.vstack([np.full((80, view.shape[1]), 99), view]), (40, -1))
    return padded[padded[:, 0] < 99]


@pytest.mark.parametrize(
    "wrap",
    [
        _unknown_sizes,
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        xr.DataArray,
        sp.csc_matrix,
        pytest.param(lambda x: dd.from_pandas(pd.DataFrame(x), 4), id="dask frame"),
        pytest.param(lambda x: zarr.array(x, chunks=(32, 2)), id="zarr"),
        pytest.param(lambda x: da.from_array(x, (64, -1)).map_blocks(sp.csr_array), id="lazy csr"),
    ],
)
def test_every_container_gives_the_same_scores(make, fitted, wrap):
    views = [wrap(view) for view in TRAIN]
    assert_same_scores(make().fit_transform(views), fitted.transform(TRAIN))


def test_one_row_equals_the_batch(fitted):
    batch = fitted.transform(TEST)
    for row in (0, 57):
        single = fitted.transform([view[row : row + 1] for view in TEST])
        assert_same_scores(single, [z[row : row + 1] for z in batch], atol=1e-8)
    assert fitted.transform([view[:0] for view in TEST])[0].shape == (0, 2)


def test_absent_views(fitted):
    scores, full = fitted.transform([TEST[0], None, TEST[2]]), fitted.transform(TEST)
    assert scores[1] is None
    np.testing.assert_array_equal(scores[2], full[2])
    expected = column_correlations(full[0], full[2]).mean()
    assert fitted.score([TEST[0], None, TEST[2]]) == pytest.approx(expected)


def test_scikit_learn_conventions(make, fitted):
    with pytest.raises(NotFittedError):
        clone(fitted).transform(TEST)
    assert clone(fitted).get_params() == make().get_params()
    assert type(fitted).__name__ in fitted._repr_html_()
    assert_same_scores(
        pickle.loads(pickle.dumps(fitted)).transform(TEST), fitted.transform(TEST), 0
    )


def test_input_is_neither_changed_nor_kept(make, fitted):
    views = [view.copy() for view in TRAIN]
    model = make().fit(views)
    for view, original in zip(views, TRAIN, strict=True):
        np.testing.assert_array_equal(view, original)
        view[:] = 0
    assert_same_scores(model.transform(TEST), fitted.transform(TEST))


def test_save_and_load(fitted, tmp_path):
    distmv.save(fitted, tmp_path / "model")
    loaded = distmv.load(tmp_path / "model")
    assert loaded.get_params() == fitted.get_params()
    assert vars(loaded).keys() == vars(fitted).keys()
    assert_same_scores(loaded.transform(TEST), fitted.transform(TEST), atol=1e-10)
    assert_same_scores(loaded.predict(TEST), fitted.predict(TEST), atol=1e-10)


def test_predict_and_inverse_transform_are_least_squares(fitted):
    train, test = fitted.transform(TRAIN), fitted.transform(TEST)

    def regressed(view, given):
        known, new = (np.mean([scores[i] for i in given], axis=0) for scores in (train, test))
        return LinearRegression().fit(known, TRAIN[view]).predict(new)

    predicted = fitted.predict([*lazy(TEST[:1]), None, TEST[2]])
    assert all(isinstance(view, da.Array) for view in predicted)
    assert_same_scores(predicted, [regressed(view, [0, 2]) for view in range(3)])
    restored = fitted.inverse_transform([test[0], None, test[2]])
    assert restored[1] is None
    assert_same_scores(restored[::2], [regressed(0, [0]), regressed(2, [2])])
