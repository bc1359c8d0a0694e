"""What earlier releases wrote opens whole, and what they computed is still computed."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import distmv
from distmv._model_files.schema import RECORDS
from distmv._storage.location import FORMAT_VERSIONS, Location
from tests.fixtures import cases
from tests.fixtures.archives import (
    ARCHIVES,
    FOLDER,
    archived,
    as_first_released,
    files,
    largest_difference,
    recorded,
    unpack,
)


def rounding(form):
    return 1e-4 if form == "float32" else 1e-7


@pytest.mark.parametrize(("archive", "name"), archived("models"))
def test_saved_model_opens_whole(archive, name, tmp_path):
    store, path = unpack(archive, f"models/{name}", tmp_path)
    model, form = distmv.load(path, kernel=cases.square), cases.fits()[name][1]
    expected = recorded(archive)
    assert largest_difference(cases.plain(model.get_params()), expected["parameters"][name]) == 0
    found = cases.answers(model, form, store)
    assert largest_difference(found, expected["models"][name]) < rounding(form)


# A callable kernel was given centred columns then, and a penalised NCA had a coarser start.
UNCHANGED = [n for n in recorded("format_1")["models"] if not re.search("callable|^NCA", n)]


@pytest.mark.parametrize("name", UNCHANGED)
def test_fresh_fit_equals_the_first_releases(name, tmp_path):
    (model, form), (store, _) = cases.fits()[name], unpack("format_1", "views", tmp_path)
    found = cases.answers(cases.fit(as_first_released(model), form, store), form, store)
    assert largest_difference(found, recorded("format_1")["models"][name]) < rounding(form)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSIONS["model"] + 1))
def test_every_format_has_an_archive(version, tmp_path):
    _, path = unpack(f"format_{version}", "models/KCCA-exact", tmp_path)
    assert Location.of(path, None).manifest()["format_version"] == version


def test_the_archives_hold_every_kind_of_record():
    manifests = b"".join(
        content
        for archive in ARCHIVES
        for name, content in files(archive).items()
        if name.parent.parent == Path("models") and name.name == "zarr.json"
    )
    assert set(re.findall(r'"record": "(\w+)"', manifests.decode())) == set(RECORDS)


def test_earlier_model_is_saved_over_itself(tmp_path):
    store, path = unpack("format_1", "models/NCAClassifier-truncated", tmp_path)
    distmv.save(distmv.load(path), path, overwrite=True)
    assert Location.of(path, None).manifest()["format_version"] == FORMAT_VERSIONS["model"]
    found = cases.answers(distmv.load(path), "lazy", store)
    expected = recorded("format_1")["models"]["NCAClassifier-truncated"]
    assert largest_difference(found, expected) < rounding("lazy")


def test_format_1_store_with_sparse_views_and_its_models():
    folder = FOLDER / "format_1"
    found, views = distmv.describe(folder / "views"), distmv.open_views(folder / "views")
    assert found.shapes == {"a": (90, 3), "b/2": (90, 3), "c": (90, 4)}
    assert found.columns["a"] == ["x", "y", "z"]
    assert found.index[89].compute() == "row 89"
    np.testing.assert_array_equal(found.labels == "up", views[0][:, 0] > 0)
    expected = json.loads((folder / "expected.json").read_text())
    assert len(expected) == 6
    near = [view[:3].compute() * 1.01 for view in views]
    for name, values in expected.items():
        model = distmv.load(folder / name)
        if hasattr(model, "latent_dimensions"):
            answers = np.hstack(model.transform(near) + model.predict(near))
        else:
            answers = getattr(model, "predict_proba", model.transform)(near[0])
        np.testing.assert_allclose(answers, values, atol=1e-5)
