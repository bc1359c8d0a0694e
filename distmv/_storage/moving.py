"""Moves a committed write's arrays from its staging folder to their places.

Any writer may do this for any other, at the same time, or again after a kill. A mover that stalls
cannot harm a later write: each step needs the staging folder, which that write removes first, or
is conditional on the file that it deletes.
"""

import re
from contextlib import suppress
from pathlib import Path

from distmv._storage.location import METADATA, DamagedStoreError, Location, Manifest
from distmv._storage.swapping import OVERTAKEN, delete_if_unchanged


def move_into_place(location: Location, manifest: Manifest) -> None:
    pending = manifest["pending"]
    names = [*pending["retired"], *manifest["members"], pending["folder"]]
    if not all(re.fullmatch(r"(?!\.+$)[\w. -]+", name) for name in names):
        raise DamagedStoreError(f"{location} is damaged: its manifest names paths outside it.")
    move = _rename if location.is_local else _copy
    for name in [*pending["retired"], *manifest["members"]]:
        move(location, manifest, name)


def _rename(location: Location, manifest: Manifest, name: str) -> None:
    staging, place = Path(location.url, manifest["pending"]["folder"]), Path(location.url, name)
    with suppress(OSError):
        place.rmdir()
    # In this order, what is in the place is old. Once set aside, it bars a second such rename.
    occupied, staged = place.exists(), (staging / name / METADATA).exists()
    if occupied and (staged or name not in manifest["members"]):
        _rename_unless_overtaken(place, staging / f".old-{name}")
    if staged:
        _rename_unless_overtaken(staging / name, place)
        if (staging / name).exists():
            raise FileExistsError(f"{place} is in the way of the array that was written for it.")


def _rename_unless_overtaken(source: Path, target: Path) -> None:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in OVERTAKEN:
            raise


def _copy(location: Location, manifest: Manifest, name: str) -> None:
    """The old metadata goes first and the new comes last, so that no reader takes a mixture."""
    source, place = location / manifest["pending"]["folder"] / name, location / name
    staged, present = source.file_tags(), place.file_tags()
    record = manifest["members"].get(name)
    if record is not None and METADATA not in staged:
        return
    old_metadata = [
        file for file in present if file.endswith(METADATA) and not _is_from(place, file, record)
    ]
    if location.manifest() != manifest:  # if it is unchanged, those listings were of this write
        return
    surplus = [file for file in present if file not in staged and file not in old_metadata]
    for file in old_metadata + surplus:
        delete_if_unchanged(place / file, present[file])
    metadata = [file for file in staged if file.endswith(METADATA)]
    with source.opened() as (files, old), place.opened() as (_, new):
        for batch in (sorted(staged.keys() - metadata), metadata):
            if batch:
                files.copy([f"{old}/{f}" for f in batch], [f"{new}/{f}" for f in batch])


def _is_from(place: Location, file: str, record: Manifest | None) -> bool:
    return record is not None and record["write"].encode() in (place.read(file) or b"")
