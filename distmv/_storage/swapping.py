"""Replaces a store's metadata only if it is still what the writer saw: a compare-and-swap.

Nothing here is a lock that must be given back, so a writer that dies or stalls holds up nobody.
"""

import errno
import random
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from distmv._storage.faults import http_status
from distmv._storage.location import METADATA, STAGING, Location, is_s3

TURN = STAGING + "turn"
# What a rename gives when another process was quicker.
OVERTAKEN = (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST, errno.ESTALE)
_CONDITION_FAILED = (404, 409, 412)
_NOT_IMPLEMENTED = 501
_PAUSE_SECONDS = 0.02


def swap_metadata(location: Location, expected: bytes | None, new: bytes) -> bool:
    """After False, read the metadata again: it may be another's, unchanged, or even `new`."""
    swapped = (_swap_on_disk if location.is_local else _swap_remotely)(location, expected, new)
    if not swapped:  # two writers must not keep interrupting each other
        time.sleep(random.SystemRandom().uniform(0, _PAUSE_SECONDS))
    return swapped


def _swap_on_disk(location: Location, expected: bytes | None, new: bytes) -> bool:
    """A folder can be renamed only onto an empty one, so `turn` holds one proposal at most.

    Anyone may delete that proposal, and its writer's last rename then fails.
    """
    name = uuid.uuid4().hex
    ticket, turn = Path(location.url, STAGING + name), Path(location.url, TURN)
    try:
        ticket.mkdir()
        (ticket / name).write_bytes(new)
        ticket.rename(turn)
        if location.read(METADATA) != expected:
            return False
        (turn / name).replace(Path(location.url, METADATA))
        return True
    except OSError as error:
        if error.errno not in OVERTAKEN:
            raise
        with suppress(FileNotFoundError):
            for proposal in turn.iterdir():
                proposal.unlink()
        return False
    finally:
        shutil.rmtree(ticket, ignore_errors=True)
        with suppress(OSError):
            (turn / name).unlink(missing_ok=True)
            turn.rmdir()


def _swap_remotely(location: Location, expected: bytes | None, new: bytes) -> bool:
    with (location / METADATA).opened() as (files, path):
        condition = {"IfNoneMatch": "*"} if is_s3(files) else {}
        if condition and expected is not None:
            with suppress(FileNotFoundError):  # the tag is taken first, so it is never too new
                condition = {"IfMatch": files.info(path, refresh=True).get("ETag", "")}
        if location.read(METADATA) != expected:
            return False
        return _conditionally(partial(files.pipe_file, path, new), condition)


def delete_if_unchanged(location: Location, tag: str | None) -> None:
    """Delete a remote file, unless it has been replaced since it was listed with this tag."""
    with location.opened() as (files, path), suppress(FileNotFoundError):
        if is_s3(files):
            bucket, key, _ = files.split_path(path)
            request = partial(files.call_s3, "delete_object", Bucket=bucket, Key=key)
            _conditionally(request, {"IfMatch": tag} if tag else {})
        else:
            files.rm_file(path)


def _conditionally(request: Callable[..., Any], condition: dict[str, str]) -> bool:
    try:
        request(**condition)
    except OSError as error:
        status = http_status(error)
        if condition and status in _CONDITION_FAILED:
            return False
        if not (condition and status == _NOT_IMPLEMENTED):
            raise
        request()  # some servers that speak S3 know no conditions
    return True
