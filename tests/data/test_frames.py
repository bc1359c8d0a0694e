import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import distmv
from distmv.model_selection import GridSearchCV
from distmv.neighbors import NCAClassifier
from distmv.nonparametric import KCCA
from tests.samples import curved_views, lazy

VIEWS = curved_views(300)


@pytest.mark.parametrize("wrap", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 3, sort=False)])
def test_frames_in_give_frames_out(wrap):
    index = pd.Index(np.arange(300)[::-1] * 2)
    frames = [wrap(pd.DataFrame(view, index, ["p", "q", "r"])) for view in VIEWS]
    model = clone(KCCA(2).set_output(transform="pandas")).fit(frames)
    scores, predicted = model.transform(frames)[1], model.predict([frames[0], None])[1]
    assert type(scores) is type(frames[0])
    scores, predicted = dask.compute(scores, predicted)
    assert (list(scores.columns), list(predicted.columns)) == (["kcca0", "kcca1"], ["p", "q", "r"])
    assert list(scores.index) == list(predicted.index) == list(index)
    np.testing.assert_allclose(scores, KCCA(2).fit_transform(VIEWS)[1], atol=1e-9)


INDEXES = {
    "zone": pd.date_range("2020", periods=300, freq="h", tz="Europe/Paris", name="when"),
    "period": pd.period_range("2020", periods=300, freq="D"),
    "text": pd.Index([f"cell {row:03}" for row in range(300)], name="cell"),
}


@pytest.mark.parametrize("name", INDEXES)
def test_lazy_results_join_back_onto_their_input(name):
    frame = pd.DataFrame(VIEWS[0], INDEXES[name], ["p", "q", "r"])
    given, model = dd.from_pandas(frame, 3), KCCA().set_output(transform="pandas").fit(VIEWS)
    joined = dd.concat([given, model.transform([given, None])[0]], axis=1).compute()
    np.testing.assert_allclose(joined["kcca0"], KCCA().fit_transform(VIEWS)[0][:, 0])
    nca = NCAClassifier(1).set_output(transform="pandas").fit(frame, frame.p > 0)
    beside_an_array = model.predict([frame, lazy(VIEWS)[1]])[1].compute()
    for result in (joined, nca.transform(given), beside_an_array):
        assert (result.index.name, list(result.index)) == (frame.index.name, list(frame.index))


def test_searches_and_saved_models_give_frames_with_a_stores_ids(tmp_path):
    distmv.write_views(tmp_path / "views", VIEWS, index=INDEXES["text"])
    search = GridSearchCV(KCCA(), {"c": [0.1, 1]}, cv=2).set_output(transform="pandas").fit(VIEWS)
    distmv.save(search.best_estimator_, tmp_path / "model")
    for model in (search, distmv.load(tmp_path / "model")):
        scores = model.transform(distmv.open_views(tmp_path / "views"))[0].compute()
        assert list(scores.index) == list(INDEXES["text"])
