"""No pickle, file, log or error holds a credential."""

import logging
import pickle
import traceback
from functools import partial

import dask.array as da
import numpy as np
import pytest
import zarr

import distmv
from distmv._blocks import snapshots
from distmv.nonparametric import KCCA
from tests.estimators.test_state import HOLD_ROWS, MODELS, NEW, OTHER, Weighted, X, answers, fitted
from tests.storage.test_s3 import s3  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def remote(s3):  # noqa: F811
    """The same rows on S3, by each way to open them."""
    options = {"storage_options": s3.options}
    distmv.write_views("s3://bucket/ours", [X], **options)
    plain = zarr.create_array("s3://bucket/plain", data=X, **options)
    return [distmv.open_views("s3://bucket/ours", **options)[0], plain, da.from_zarr(plain)]


def test_pickles_hold_the_rows_and_no_credential(s3, remote, caplog):  # noqa: F811
    caplog.set_level(logging.INFO)
    models = [fitted(name, remote[i % 3]) for i, name in enumerate(MODELS)]
    create = partial(zarr.create_array, storage_options=s3.options)
    weights = create("s3://bucket/weights", data=np.ones(3))
    numbers = create("s3://bucket/numbers", data=np.arange(20))
    for form in (lambda array: array, da.from_zarr):
        keywords = {"kernel": Weighted(), "kernel_params": {"weights": form(weights)}}
        models.append(KCCA(2, landmarks=form(numbers), **keywords).fit([X, OTHER]))
    distmv.save(models[0], "s3://bucket/model", storage_options=s3.options)
    models.append(distmv.load("s3://bucket/model", storage_options=s3.options))
    before, pickles = list(map(answers, models)), list(map(pickle.dumps, models))
    s3.files.rm(s3.files.find("bucket"))
    assert not any(b"dummy" in content for content in pickles)
    assert "dummy" not in caplog.text + repr(models)
    np.testing.assert_equal([answers(pickle.loads(content)) for content in pickles], before)


def test_large_remote_state_is_saved_but_not_pickled(s3, remote, monkeypatch):  # noqa: F811
    files, options = s3.files, {"storage_options": s3.options}
    monkeypatch.setattr(snapshots, "LARGEST_COPY_BYTES", 100)
    models = [fitted(name, remote[i % 3]) for i, name in enumerate(HOLD_ROWS)]
    distmv.save(models[0], "s3://bucket/model", **options)
    models.append(loaded := distmv.load("s3://bucket/model", **options))
    for model in models:
        with pytest.raises(TypeError, match=r"Use distmv\.save"):
            pickle.dumps(model)
    np.testing.assert_allclose(answers(loaded), answers(models[0]))
    assert not any(b"dummy" in content for content in files.cat(files.find("bucket")).values())
    files.rm("bucket/model", recursive=True)
    with pytest.raises(OSError, match="missing") as caught:
        loaded.predict(NEW)
    assert "dummy" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("secret", ["dummy", "dummy/with+slash"])
@pytest.mark.parametrize("opener", [distmv.load, distmv.open_views])
def test_credentials_in_a_url_are_not_quoted(s3, opener, secret):  # noqa: F811
    url = f"s3://key:{secret}@bucket/store"
    with pytest.raises(ValueError, match="Pass them in storage_options") as caught:
        opener(url, storage_options=s3.options)
    assert "dummy" not in "".join(traceback.format_exception(caught.value))
