"""With rival writers and half-finished copies, a reader gets one whole version or an error."""

import itertools
import shutil
from contextlib import suppress
from functools import partial

import dask
import numpy as np
import pytest
import scipy.sparse as sp

import distmv
from benchmarks.mock_s3 import mock_s3
from distmv._storage import commit, moving, swapping, writing
from distmv._storage.location import Location
from distmv.nonparametric import KCCA
from tests.samples import curved_views

ROWS = np.arange(1.0, 61).reshape(20, 3)
STEPS = [
    (writing, "_write_chunks"),
    (commit, "swap_metadata"),
    (moving, "_rename_unless_overtaken"),
    (moving, "delete_if_unchanged"),
    (moving, "_copy"),
    (Location, "remove"),
]


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(writing, "_CHUNK_BYTES", 2**8)


@pytest.fixture(params=["disk", "remote"])
def path(request, tmp_path):
    return f"memory://{tmp_path.name}/s" if request.param == "remote" else str(tmp_path / "s")


def write(path, version, overwrite=True):
    try:
        distmv.write_views(path, [version * ROWS], labels=[version] * 20, overwrite=overwrite)
    except FileExistsError:
        return False
    return True


def version_of(view, labels):
    view, labels = dask.compute(view, labels)
    np.testing.assert_array_equal(view, labels[:, None] * ROWS)
    (version,) = set(labels)
    return version


def opened(path):
    return distmv.open_views(path)[0], distmv.open_labels(path)


def during(monkeypatch, chosen, first, other):
    """The results of `first()` and of `other()`, which runs before the chosen step, if any."""
    steps, results = itertools.count(), []

    def interrupted(action):
        def step(*arguments):
            if next(steps) == chosen:
                results.append(other())
            return action(*arguments)

        return step

    with monkeypatch.context() as patch:
        for owner, name in STEPS:
            patch.setattr(owner, name, interrupted(getattr(owner, name)))
        return [first(), *results]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_writer_at_any_step_leaves_one_whole_store(tmp_path, monkeypatch, overwrite):
    outcomes = set()
    for chosen in itertools.count():
        place = tmp_path / str(chosen)
        if overwrite:
            write(place, 1)
        writers = [partial(write, place, version, overwrite) for version in (2, 3)]
        if len(wrote := during(monkeypatch, chosen, *writers)) == 1:
            break
        outcomes.add(tuple(wrote))
        assert version_of(*opened(place)) == (3 if wrote[1] else 2)
        assert sorted(child.name for child in place.iterdir()) == ["labels", "view_0", "zarr.json"]
    assert outcomes == {(False, True), (True, overwrite)}


@pytest.mark.slow
def test_a_writer_that_stalls_on_s3_cannot_harm_a_later_one(monkeypatch):
    outcomes, path = set(), "s3://bucket/s"
    with mock_s3() as s3:
        options = {"storage_options": s3.options}

        def overwrite(version):
            with suppress(FileExistsError):
                distmv.write_views(path, [version * ROWS[:2]], overwrite=True, **options)
                return True
            return False

        overwrite(1)
        for chosen in itertools.count():
            writers = [partial(overwrite, 2 * chosen + offset) for offset in (2, 3)]
            if len(wrote := during(monkeypatch, chosen, *writers)) == 1:
                break
            outcomes.add(tuple(wrote))
            (view,) = distmv.open_views(path, **options)
            np.testing.assert_array_equal(view, (2 * chosen + 3) * ROWS[:2])
    assert outcomes == {(False, True), (True, True)}


def test_a_reader_at_any_step_gets_one_version(path, monkeypatch):
    def read(earlier):
        view, labels = opened(path)
        version = version_of(view, labels)
        if version == 2:
            with pytest.raises(OSError, match="rewritten since it was opened"):
                earlier.compute()
        return version

    seen = set()
    for chosen in itertools.count():
        write(path, 1)
        reader = partial(read, opened(path)[0])
        if not (found := during(monkeypatch, chosen, partial(write, path, 2), reader)[1:]):
            break
        seen.update(found)
    assert seen == {1, 2}


def test_a_writer_stopped_at_any_step_leaves_a_whole_store(path, monkeypatch):
    def stop():
        raise KeyboardInterrupt

    def contents():
        views = dask.compute(*distmv.open_views(path))
        return dict(zip(distmv.describe(path).names, map(np.sum, views), strict=True))

    old, new = {"a": 1830, "b": 1830}, {"a": 3660, "c": 3660}
    writer = partial(distmv.write_views, path, {"a": 2 * ROWS, "c": 2 * ROWS}, overwrite=True)
    for chosen in itertools.count():
        distmv.write_views(path, {"a": ROWS, "b": ROWS}, overwrite=True)
        with suppress(KeyboardInterrupt):
            during(monkeypatch, chosen, writer, stop)
            break
        assert contents() in (old, new)
    assert chosen > 5
    assert contents() == new


def test_a_writer_that_died_in_its_turn_blocks_nobody(tmp_path):
    write(tmp_path, 1)
    (tmp_path / swapping.TURN).mkdir()
    (tmp_path / swapping.TURN / "proposal").write_text("{}")
    assert write(tmp_path, 2)
    assert version_of(*opened(tmp_path)) == 2
    assert not (tmp_path / swapping.TURN).exists()


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
def test_a_store_half_copied_over_another_is_refused(tmp_path, layout):
    for version, name in enumerate(("old", "new"), 1):
        distmv.write_views(tmp_path / name, [layout(version * ROWS)])
    chunks = sorted(
        (tmp_path / "new").glob("view_0/c/*/0" if layout is np.array else "*/values/c/*/0")
    )
    assert len(chunks) > 1
    for copied in (chunks[:1], chunks, [*(tmp_path / "new").rglob("zarr.json"), *chunks[1:]]):
        mixed = shutil.copytree(tmp_path / "old", tmp_path / "mixed", dirs_exist_ok=True)
        for file in copied:
            shutil.copy(file, mixed / file.relative_to(tmp_path / "new"))
        with pytest.raises(OSError, match="half copied"):
            distmv.open_views(mixed)[0].compute()


def test_a_model_half_copied_over_another_is_refused(tmp_path):
    for scale, name in enumerate(("old", "new"), 1):
        views = [scale * view for view in curved_views(100)]
        distmv.save(KCCA(kernel="rbf").fit(views), tmp_path / name)
    shutil.copytree(tmp_path / "new/array_0/c", tmp_path / "old/array_0/c", dirs_exist_ok=True)
    with pytest.raises(OSError, match="half copied"):
        distmv.load(tmp_path / "old")


def test_a_whole_copy_takes_nothing_from_the_store_beneath(tmp_path):
    distmv.write_views(tmp_path / "old", [ROWS], labels=[1] * 20, index=np.arange(20) + 5)
    distmv.write_views(tmp_path / "new", [2 * ROWS])
    shutil.copytree(tmp_path / "new", tmp_path / "old", dirs_exist_ok=True)
    found = distmv.describe(tmp_path / "old")
    assert (found.labels, found.index) == (None, None)
    np.testing.assert_array_equal(distmv.open_views(tmp_path / "old")[0], 2 * ROWS)
