"""Replaces a store so that, at every instant, either the old or the new one opens whole.

Arrays are written to a staging folder inside the store. One write of the manifest then makes
them the store's contents, and they move to their places afterwards. That needs no rename of a
folder, so it holds on object stores too.
"""

import errno
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import zarr

from distmv._blocks.sources import Source
from distmv._storage.location import FORMAT_VERSIONS, METADATA, Location, Manifest, with_checksum
from distmv._storage.writing import write_members

_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_STAGING = ".distmv-staging-"
_OUR_LEFTOVERS = re.compile(rf"{re.escape(_STAGING)}\w+|zarr\.\w+\.partial")
_OUR_FILES = re.compile(r"((counts|indices|values)/)?(zarr\.json|c(/\d+)*)|(.*/)?\.DS_Store")


def write_store(
    location: Location,
    kind: str,
    content: dict[str, Any],
    members: Mapping[str, Source],
    *,
    overwrite: bool,
) -> None:
    """Write `members` as arrays and `content` into the manifest."""

    def fill(folder: Location, write_id: str) -> dict[str, Any]:
        return write_members(folder, members, write_id)

    fill_store(location, kind, content, list(members), fill, overwrite=overwrite)


def fill_store(
    location: Location,
    kind: str,
    content: dict[str, Any],
    names: list[str],
    fill: Callable[[Location, str], dict[str, Any]],
    *,
    overwrite: bool,
) -> None:
    """`fill(folder, write_id)` writes some of the arrays `names`, and returns their records."""
    write_id = uuid.uuid4().hex
    staging = _STAGING + write_id
    with _claimed(location, kind, names, staging, overwrite=overwrite) as old:
        records = fill(location / staging, write_id)
        if not all((location / staging / name).metadata() for name in records):
            raise OSError(f"Another process wrote to {location} at the same time.")
    retired = [name for name in old["members"] if name not in records]
    manifest = _manifest(kind, complete=True, members=records, content=content)
    manifest["pending"] = {"folder": staging, "retired": retired}
    _publish(location, manifest)
    _finish_commit(location, manifest)


def require_writable(location: Location, kind: str, *, overwrite: bool) -> None:
    """Raise now what a write would raise later, and leave things as they are."""
    staging = _STAGING + uuid.uuid4().hex
    with suppress(_TrialEnded), _claimed(location, kind, [], staging, overwrite=overwrite):
        zarr.create_group((location / staging).store(read_only=False))
        raise _TrialEnded


class _TrialEnded(Exception):
    """Ends a write that was only a trial."""


@contextmanager
def _claimed(
    location: Location, kind: str, names: list[str], staging: str, *, overwrite: bool
) -> Iterator[Manifest]:
    """Gives the present manifest, and undoes the claim and the staging if the body fails."""
    existed, old = location.exists(), None
    try:
        yield (old := _claim(location, kind, names, overwrite=overwrite))
    except BaseException as error:
        with suppress(OSError):
            if old is not None:
                (location / staging).remove()
                if not old["complete"]:
                    (location / METADATA).remove()
            if not existed and not location.children():
                location.remove()
        if isinstance(error, OSError) and error.errno in _UNWRITABLE:
            cause = f"Cannot write {location}: {error.strerror}. What was there is unchanged"
            raise OSError(error.errno, cause) from error
        raise


def _manifest(kind: str, *, complete: bool, members: Any, content: Any) -> Manifest:
    return {
        "format_version": FORMAT_VERSIONS[kind],
        "kind": kind,
        "complete": complete,
        "pending": None,
        "members": members,
        "content": content,
    }


def _publish(location: Location, manifest: Manifest) -> None:
    store, attributes = location.store(read_only=False), {"distmv": with_checksum(manifest)}
    if location.metadata() is None:
        zarr.create_group(store, zarr_format=3, attributes=attributes)
    else:
        group = zarr.open_group(store, mode="r+", zarr_format=3, use_consolidated=False)
        group.update_attributes(attributes)


def _claim(location: Location, kind: str, names: list[str], *, overwrite: bool) -> Manifest:
    """Check that all which the write would replace is ours, and return the present manifest."""
    old = location.manifest()
    if old is None:
        if any(not _OUR_LEFTOVERS.fullmatch(name) for name in location.children()):
            raise FileExistsError(
                f"{location} exists and was not written by distmv, so it is never overwritten. "
                "Choose another path."
            )
        old = _manifest(kind, complete=False, members={}, content={})
        _publish(location, old)
    elif old["complete"] and old["kind"] != kind:
        raise FileExistsError(f"{location} is a {old['kind']} store; a {kind} cannot replace it.")
    elif old["complete"] and not overwrite:
        raise FileExistsError(f"{location} exists. Pass overwrite=True to replace it.")

    _finish_commit(location, old)
    for name in location.children():
        if name in old["members"]:
            _require_untouched(location / name)
        elif name in names:
            raise _not_ours_error(location / name)
    return old


def _require_untouched(member: Location) -> None:
    files, path = member.open()
    for found in files.find(path):
        if not _OUR_FILES.fullmatch(name := found[len(path) + 1 :]):
            raise _not_ours_error(member / name)
    with suppress(ValueError):  # damaged metadata is still ours to replace
        metadata = member.metadata()
        if metadata is not None and "distmv_write" not in metadata.get("attributes", {}):
            raise _not_ours_error(member)


def _not_ours_error(location: Location) -> FileExistsError:
    return FileExistsError(
        f"{location} was not written by distmv, and overwriting would delete it. Move it first."
    )


def _finish_commit(location: Location, manifest: Manifest) -> None:
    """Move staged arrays into place and clear what earlier writes left. Safe to repeat."""
    if pending := manifest["pending"]:
        names = [*pending["retired"], *manifest["members"], pending["folder"]]
        if not all(re.fullmatch(r"(?!\.+$)[\w. -]+", name) for name in names):
            raise ValueError(f"{location} is damaged: its manifest names paths outside it.")
        for name in pending["retired"]:
            (location / name).remove()
        for name in manifest["members"]:
            staged = location / pending["folder"] / name
            if staged.metadata() is not None:
                (location / name).remove()
                _move(staged, location / name)
        _publish(location, {**manifest, "pending": None})
    for name in location.children():
        if _OUR_LEFTOVERS.fullmatch(name):
            (location / name).remove()


def _move(source: Location, target: Location) -> None:
    (files, old), (_, new) = source.open(), target.open()
    if source.is_local:
        files.mv(old, new)
        return
    found = files.find(old)
    files.copy(found, [new + name[len(old) :] for name in found])
    (source / METADATA).remove()  # from here on, readers take the copy
