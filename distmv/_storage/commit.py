"""Replaces a store so that, at every instant, either the old or the new one opens whole.

Each writer fills a staging folder of its own inside the store. One swap of the manifest then makes
those arrays the store's contents, and they move to their places afterwards. The swap succeeds only
if the store is still the version that the writer began with, so the first to finish wins. Nobody
claims the store beforehand, so a dead writer blocks nobody.
"""

import errno
import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distmv._blocks.sources import Source
from distmv._storage.location import (
    FORMAT_VERSIONS,
    METADATA,
    STAGING,
    Location,
    Manifest,
    with_checksum,
)
from distmv._storage.moving import move_into_place
from distmv._storage.swapping import TURN, swap_metadata
from distmv._storage.writing import create_group, write_members

_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_OUR_LEFTOVERS = re.compile(rf"{re.escape(STAGING)}\w+|zarr\.\w+\.partial")
_OUR_FILES = re.compile(
    r"((counts|indices|values)/)?(zarr\.json|c(/\d+)*)"
    r"|(.*/)?(\.DS_Store|\.nfs[0-9a-f]+|\w+\.[0-9a-f]{32}\.partial)"
)
_MOST_SWAPS = 100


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
    staging = location / (STAGING + write_id)
    with _staging(location, kind, names, staging, overwrite=overwrite) as old:
        records = fill(staging, write_id)
        # Their writers began before this commit, so if it succeeds, theirs cannot.
        leftovers = set(filter(_OUR_LEFTOVERS.fullmatch, location.children()))
        if not all((staging / name).metadata() for name in records):
            raise FileNotFoundError(f"{location} was removed while it was being written.")
    retired = [name for name in (old["members"] if old else ()) if name not in records]
    manifest = {
        "format_version": FORMAT_VERSIONS[kind],
        "kind": kind,
        "complete": True,
        "write": write_id,
        "pending": {"folder": STAGING + write_id, "retired": retired}
        if records or retired
        else None,
        "members": records,
        "content": content,
    }
    manifest = json.loads(json.dumps(with_checksum(manifest)))  # as it will be read back
    if not _publish(location, old, manifest):
        staging.remove()
        raise _overtaken_error(location)
    _finish_commit(location, manifest)
    for name in leftovers - {TURN, STAGING + write_id}:
        (location / name).remove()


def require_writable(location: Location, kind: str, *, overwrite: bool) -> None:
    """Raise now what a write would raise later, and leave things as they are."""
    staging = location / (STAGING + uuid.uuid4().hex)
    with suppress(_TrialEnded), _staging(location, kind, [], staging, overwrite=overwrite):
        create_group(staging, {})
        raise _TrialEnded


class _TrialEnded(BaseException):
    """Ends a write that was only a trial."""


@contextmanager
def _staging(
    location: Location, kind: str, names: list[str], staging: Location, *, overwrite: bool
) -> Iterator[Manifest | None]:
    """Gives the manifest that is to be replaced, and removes `staging` if the body fails."""
    is_new, old = location.is_local and not location.exists(), location.manifest()
    try:
        _require_replaceable(location, old, kind, names, overwrite=overwrite)
        if location.is_local:
            Path(staging.url).mkdir(parents=True)
        yield old
    except BaseException as error:
        with suppress(OSError):
            staging.remove()
            if is_new:
                Path(location.url).rmdir()
        if isinstance(error, OSError) and error.errno in _UNWRITABLE:
            cause = f"Cannot write {location}: {error.strerror}. What was there is unchanged"
            raise OSError(error.errno, cause) from error
        if isinstance(error, Exception) and _was_replaced(location, old):
            raise _overtaken_error(location) from error  # the winner clears our staging
        raise


def _version(manifest: Manifest | None) -> Any:
    """What stays the same from a commit to the next. Release 0.2.0 had no ID for the whole."""
    if manifest is None or not manifest["complete"]:
        return None
    return manifest.get("write") or (manifest["members"], manifest["content"])


def _was_replaced(location: Location, old: Manifest | None) -> bool:
    with suppress(OSError):
        return _version(location.manifest()) not in (None, _version(old))
    return False


def _overtaken_error(location: Location) -> FileExistsError:
    return FileExistsError(
        f"Another process wrote to {location} at the same time, and finished first. Its store is "
        "kept, and this write was discarded."
    )


def _publish(location: Location, old: Manifest | None, new: Manifest) -> bool:
    """Make `new` the manifest, unless another write has replaced `old`."""
    for _ in range(_MOST_SWAPS):
        metadata = location.parsed(seen := location.read(METADATA))
        present = location.manifest_in(metadata)
        # A swap may succeed and its answer be lost; another writer may have done this step too.
        if _version(present) == _version(new) and (new["pending"] or present == with_checksum(new)):
            return True
        if _version(present) != _version(old) or (metadata is not None and present is None):
            return False
        attributes = {**(metadata or {}).get("attributes", {}), "distmv": with_checksum(new)}
        group = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
        if swap_metadata(location, seen, json.dumps(group, indent=2).encode()):
            return True
    raise OSError(f"{location} refused {_MOST_SWAPS} attempts to replace its {METADATA}.")


def _finish_commit(location: Location, manifest: Manifest) -> None:
    """Move the staged arrays into place, and remove their folder. Safe to repeat."""
    if pending := manifest["pending"]:
        try:
            move_into_place(location, manifest)
        except OSError:
            if location.manifest() == manifest:  # else another writer has finished it
                raise
        _publish(location, manifest, {**manifest, "pending": None})
    folder = pending["folder"] if pending else f"{STAGING}{manifest.get('write')}"
    if _OUR_LEFTOVERS.fullmatch(folder):
        (location / folder).remove()


def _require_replaceable(
    location: Location, old: Manifest | None, kind: str, names: list[str], *, overwrite: bool
) -> None:
    """Check that all which the write would replace is ours."""
    if old is None:
        if location.holds_files(ignored=_OUR_LEFTOVERS):
            raise FileExistsError(
                f"{location} exists and was not written by distmv, so it is never overwritten. "
                "Choose another path."
            )
        return
    if old["complete"] and old["kind"] != kind:
        raise FileExistsError(f"{location} is a {old['kind']} store; a {kind} cannot replace it.")
    if old["complete"] and not overwrite:
        raise FileExistsError(f"{location} exists. Pass overwrite=True to replace it.")
    _finish_commit(location, old)
    for name in location.children():
        if name in old["members"]:
            _require_untouched(location / name)
        elif name in names and (location / name).holds_files():
            raise _not_ours_error(location / name)


def _require_untouched(member: Location) -> None:
    for name in member.file_tags():
        if not _OUR_FILES.fullmatch(name):
            raise _not_ours_error(member / name)
    with suppress(ValueError):  # damaged metadata is still ours to replace
        metadata = member.metadata()
        if metadata is not None and "distmv_write" not in metadata.get("attributes", {}):
            raise _not_ours_error(member)


def _not_ours_error(location: Location) -> FileExistsError:
    return FileExistsError(
        f"{location} was not written by distmv, and overwriting would delete it. Move it first."
    )
