"""Checkpoints outlive the release that wrote them."""

import numpy as np
import pytest

import distmv
from distmv._storage.checkpoints import STATES, Checkpoint
from distmv._storage.fields import ADDED_PARAMETERS, Field
from distmv._storage.location import Location
from distmv.nonparametric import KCCA
from tests.fixtures import cases
from tests.fixtures.archives import (
    archived,
    as_first_released,
    largest_difference,
    recorded,
    unpack,
)

DATA = [np.eye(3)]


@pytest.mark.parametrize(("archive", "name"), archived("checkpoints"))
def test_interrupted_job_resumes(archive, name, tmp_path):
    store, path = unpack(archive, f"checkpoints/{name}", tmp_path)
    job = cases.jobs()[name]
    job = as_first_released(job) if archive == "format_1" else job
    found = cases.run_job(name, job, store, path)
    expected = recorded(archive)["checkpoints"][name]
    if (archive, name) == ("format_1", "sweep"):  # the last partitions sample other far rows now
        assert largest_difference(found["curve"][:-1], expected["curve"][:-1]) < 1e-7
        assert largest_difference(found, expected) < 0.05
    else:
        assert largest_difference(found, expected) < 1e-7
    if name == "search":  # the first candidate was not fitted again
        assert found["time"] == expected["time"]
    else:
        assert found["steps"][0] > 1


def test_added_parameter_resumes_only_with_its_earlier_behaviour(tmp_path, monkeypatch):
    Checkpoint(tmp_path, "scored_fold", DATA, KCCA()).save([])
    later, parameters = KCCA(), KCCA().get_params()
    monkeypatch.setitem(ADDED_PARAMETERS["KCCA"], "novelty", "off")
    later.get_params = lambda deep: parameters | {"novelty": "off"}
    assert Checkpoint(tmp_path, "scored_fold", DATA, later).load() == []
    later.get_params = lambda deep: parameters | {"novelty": "auto"}
    with pytest.raises(ValueError, match="from other parameters"):
        Checkpoint(tmp_path, "scored_fold", DATA, later).load()


def test_state_survives_renamed_and_added_attributes(tmp_path, monkeypatch):
    checkpoint = Checkpoint(tmp_path, "job", DATA, None)
    monkeypatch.setitem(STATES, "job", {"step": Field("step"), "value": Field("value")})
    checkpoint.save({"step": 3, "value": 0.5})
    with pytest.raises(TypeError, match="no field for best"):
        checkpoint.save({"step": 4, "value": 0.5, "best": 0.7})
    later = {"step": Field("n_steps"), "value": Field("value"), "best": Field("best", None)}
    monkeypatch.setitem(STATES, "job", later)
    assert checkpoint.load() == {"n_steps": 3, "value": 0.5, "best": None}


def test_views_and_checkpoints_are_still_format_1(tmp_path):
    distmv.write_views(tmp_path / "views", DATA)
    Checkpoint(tmp_path / "checkpoint", "ascent", DATA, None).save(None)
    for path in tmp_path.iterdir():
        assert Location.of(path, None).manifest()["format_version"] == 1
