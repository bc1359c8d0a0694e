"""The schema covers the code, the manual covers the schema, and both can grow."""

import inspect
import json
import re
from dataclasses import dataclass, make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import distmv
from distmv._kernels.catalogue import KERNELS, Sigmoid
from distmv._linalg.columns import Scaling
from distmv._model_files.schema import ESTIMATORS, RECORDS, Record
from distmv._storage.checkpoints import STATES
from distmv._storage.fields import ADDED_PARAMETERS, REQUIRED, UNSET, Field
from distmv._storage.location import FORMAT_VERSIONS, Location, with_checksum
from distmv.nonparametric import KCCA
from tests.fixtures import cases
from tests.fixtures.archives import largest_difference, recorded, unpack
from tests.samples import assert_same_scores, curved_views

VIEWS = curved_views(40)
PAGE = (Path(__file__).parents[2] / "docs" / "file-formats.md").read_text()


@pytest.fixture
def path(tmp_path):
    distmv.save(KCCA(kernel="rbf").fit(VIEWS), tmp_path)
    return tmp_path


def stored_model(path):
    return Location.of(path, None).manifest()["content"]["model"]


@pytest.mark.parametrize("name", cases.fits())
def test_every_fitted_attribute_is_in_the_schema_and_comes_back(name, tmp_path):
    (model, form), (store, _) = cases.fits()[name], unpack("format_1", "views", tmp_path)
    distmv.save(cases.fit(model, form, store), path := tmp_path / "model")
    lacking = stored_model(path)["annotations"].keys() - {"study_"}
    assert not lacking, f"Add {lacking} to distmv/_model_files/schema.py."
    loaded = distmv.load(path, kernel=cases.square)
    assert vars(loaded).keys() == vars(model).keys()
    assert stored_model(path)["parameters"].keys() == model.get_params().keys()
    found, expected = (cases.answers(each, form, store) for each in (loaded, model))
    assert largest_difference(found, expected) < 1e-10


@pytest.mark.parametrize("name", ESTIMATORS)
def test_attributes_that_only_some_fits_set_are_in_the_schema(name):
    kind, fields = ESTIMATORS[name]
    ours = [base for base in kind.__mro__ if base.__module__.startswith("distmv.")]
    mentioned = set(re.findall(r"self\.([a-z]\w*_)\b", "".join(map(inspect.getsource, ours))))
    attributes = {attribute for attribute in mentioned if not hasattr(kind, attribute)}
    assert attributes <= {field.attribute for field in fields.values()}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_added_parameters_say_what_earlier_files_take(name):
    case = next(case for case, (model, _) in cases.fits().items() if type(model).__name__ == name)
    added = ESTIMATORS[name][0]().get_params().keys() - recorded("format_1")["parameters"][case]
    assert added == ADDED_PARAMETERS[name].keys(), "See distmv/_storage/fields.py."


def test_a_part_that_the_schema_lacks_is_not_saved(tmp_path, monkeypatch):
    clipped = make_dataclass("Clipped", [("clip", float)], bases=(Scaling,), frozen=True)
    model = KCCA().fit(VIEWS)
    for projection in model.projections_:
        projection.scaling = clipped(np.zeros(3), np.ones(3), 5.0)
    with pytest.raises(TypeError, match="no record for a Clipped"):
        distmv.save(model, tmp_path / "model")
    monkeypatch.setitem(RECORDS, "scaling", replace(RECORDS["scaling"], kind=clipped))
    with pytest.raises(TypeError, match="scaling has no field for clip"):
        distmv.save(model, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_file_without_a_new_field_or_parameter_takes_the_stated_default(path, monkeypatch):
    monkeypatch.setitem(ESTIMATORS["KCCA"][1], "novelty", Field("novelty_", [0.5]))
    monkeypatch.setitem(ADDED_PARAMETERS["KCCA"], "degree", 7)
    edit(path, lambda model: model["parameters"].pop("degree"))
    loaded = distmv.load(path)
    assert (loaded.novelty_, loaded.degree) == ([0.5], 7)


def test_private_names_can_change(path, monkeypatch):
    renamed = make_dataclass("Renamed", ["a", "b", "c", "d"])
    fields = dict(zip(RECORDS["regression"].fields, map(Field, "abcd"), strict=True))
    before, model = stored_model(path), distmv.load(path)
    monkeypatch.setitem(RECORDS, "regression", Record(renamed, fields))
    loaded = distmv.load(path)
    np.testing.assert_array_equal(loaded.regression_.c, model.regression_.means)
    distmv.save(loaded, path, overwrite=True)
    assert stored_model(path) == before


def test_a_new_kernel_needs_no_change(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Gained(Sigmoid):
        name = "gained"
        gain: float = 1.0

        def finish(self, values, products, row_norms):
            super().finish(values, products, row_norms)
            values *= self.gain

    monkeypatch.setitem(KERNELS, "gained", Gained)
    model = KCCA(kernel="rbf").fit(VIEWS)
    first = model.projections_[0]
    kernel = Gained(first.kernel.scaling, "view 0", gamma=0.1, coef0=0.2, gain=3.0)
    model.projections_[0] = replace(first, kernel=kernel)
    distmv.save(model, tmp_path)
    assert_same_scores(distmv.load(tmp_path).transform(VIEWS), model.transform(VIEWS))


def edit(path, change):
    document = json.loads((path / "zarr.json").read_text())
    change(document["attributes"]["distmv"]["content"]["model"])
    document["attributes"]["distmv"] = with_checksum(document["attributes"]["distmv"])
    (path / "zarr.json").write_text(json.dumps(document))


def first_kernel(model):
    return model["fitted"]["maps"][0]["fields"]["kernel"]["fields"]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.update(estimator="later"),
        lambda model: model.update(later=1),
        lambda model: model["parameters"].update(later=1),
        lambda model: model["fitted"].update(later=1),
        lambda model: model["fitted"]["regression"].update(record="later"),
        lambda model: model["fitted"]["regression"]["fields"].update(later=1),
        lambda model: first_kernel(model).update(name="later"),
        lambda model: first_kernel(model)["parameters"]["dict"].append(["later", 1]),
    ],
)
def test_what_a_later_release_added_is_refused(path, change):
    edit(path, change)
    with pytest.raises(ValueError, match=r"does not know: 'later'\. Upgrade distmv"):
        distmv.load(path)


def test_a_required_field_is_missed(path):
    edit(path, lambda model: model["fitted"].pop("maps"))
    with pytest.raises(ValueError, match="damaged: it lacks the field 'maps'"):
        distmv.load(path)


def documented(name):
    """The default of each field in the tables whose headings name this record or estimator."""
    fields = {}
    for heading, body in re.findall(r"^### (.*)\n((?:(?!#).*\n)*)", PAGE, re.MULTILINE):
        if f"`{name}`" in heading:
            fields |= re.findall(r"^\| `(\w+)` \| .+ \| (.+) \| .+ \|$", body, re.MULTILINE)
    return fields


def test_the_manual_agrees_with_the_schema():
    tables = STATES | {name: record.fields for name, record in RECORDS.items()}
    tables |= {name: fields for name, (_, fields) in ESTIMATORS.items()}
    headings = "".join(re.findall(r"^### .*", PAGE, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", headings)) == tables.keys()
    for name, fields in tables.items():
        assert documented(name) == {
            key: field.default.value
            if field.default is REQUIRED or field.default is UNSET
            else f"`{field.default!r}`"
            for key, field in fields.items()
        }, name
    for kind, version in FORMAT_VERSIONS.items():
        assert f'| `"{kind}"` | {version} |' in PAGE
    for added in ADDED_PARAMETERS.values():
        assert all(f"`{name}={value!r}`" in PAGE for name, value in added.items())
