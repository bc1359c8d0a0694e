"""Where a store is, and the manifest that says what distmv put there."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from distmv._storage.faults import http_status, naming_faults, without_secrets
from distmv._utils.extras import require

# The version in which each kind of store is written. All earlier ones are read too.
FORMAT_VERSIONS = {"views": 1, "model": 2, "checkpoint": 1}
METADATA = "zarr.json"
STAGING = ".distmv-staging-"
_HADOOP_MARKER = "_$folder$"
_EMPTY_RANGE = 416

Manifest = dict[str, Any]
PathLike = str | os.PathLike[str]


class DamagedStoreError(OSError, ValueError):
    """A store is incomplete, altered, or not what it was when it was opened."""


@dataclass(frozen=True)
class Location:
    url: str = field(repr=False)  # an absolute path, or an fsspec URL
    options: dict[str, Any] = field(repr=False)  # may hold credentials

    @classmethod
    def of(cls, path: Any, options: dict[str, Any] | None) -> "Location":
        """`path` may bring its options with it, as an fsspec mapper does."""
        if isinstance(path, Location):
            return path
        if isinstance(path, fsspec.FSMap):
            options = {**path.fs.storage_options, **(options or {})}
            path = path.fs.unstrip_protocol(path.root)
        url = os.fspath(path).removeprefix("file://").removeprefix("local://")
        if "://" not in url:  # workers may start in another folder
            return cls(str(Path(url).expanduser().resolve()), {})
        if re.search(r"s3://(?!arn:)[^/]*[:@]", url):  # s3fs would quote them, as a bad bucket name
            raise ValueError("An S3 URL cannot hold credentials. Pass them in storage_options.")
        if "s3://" in url:
            require("s3fs", "s3")
        return cls(url.rstrip("/"), dict(options or {}))

    def __str__(self) -> str:
        return self.url if self.is_local else without_secrets(self.url, {})

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}", self.options)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def naming_faults(self) -> AbstractContextManager[None]:
        return nullcontext() if self.is_local else naming_faults(str(self), self.options)

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, str]]:
        """The file system, with no stale listings, and this location's path in it."""
        if self.is_local:
            yield fsspec.filesystem("file"), self.url
            return
        with self.naming_faults():
            files, path = fsspec.url_to_fs(self.url, **self.options)
            files.invalidate_cache()
            yield files, path

    def store(self, *, read_only: bool) -> Store:
        if self.is_local:
            return LocalStore(self.url, read_only=read_only)
        return FsspecStore.from_url(self.url, self.options, read_only=read_only)

    def exists(self) -> bool:
        """Unlike fsspec's `exists`, this does not take a refusal for absence."""
        with suppress(FileNotFoundError, NotADirectoryError), self.opened() as (files, path):
            files.info(path)
            return True
        return False

    def _entries(self) -> list[dict[str, Any]]:
        """What is in this folder, or else this file itself. Folder markers are no entries."""
        with suppress(FileNotFoundError, NotADirectoryError), self.opened() as (files, path):
            found = files.ls(path, detail=True, **({"refresh": True} if is_s3(files) else {}))
            markers = (f"{path}/", path) if any(e["name"] != path for e in found) else ()
            return [
                entry
                for entry in found
                if entry["name"] not in markers and not entry["name"].endswith(_HADOOP_MARKER)
            ]
        return []

    def children(self) -> list[str]:
        return [_last_name(entry) for entry in self._entries()]

    def holds_files(self, ignored: re.Pattern[str] | None = None) -> bool:
        """Whether this is a file, or has one below it, apart from `ignored` children."""
        return any(
            entry["type"] != "directory" or (self / _last_name(entry)).holds_files()
            for entry in self._entries()
            if not (ignored and ignored.fullmatch(_last_name(entry)))
        )

    def file_tags(self) -> dict[str, str | None]:
        """Each file below, by its relative name, with its ETag if it has one."""
        with self.opened() as (files, path):
            found = files.find(path, detail=True)
        return {
            name[len(path) + 1 :]: entry.get("ETag")
            for name, entry in found.items()
            if not name.endswith(("/", _HADOOP_MARKER)) and entry.get("type") != "directory"
        }

    def remove(self) -> None:
        """Remove one of our leftovers, as others may be doing too. On a disk it goes at once."""
        if self.is_local:
            path = Path(self.url)
            with suppress(FileNotFoundError):
                if path.is_dir():
                    gone = path.rename(path.with_name(STAGING + uuid.uuid4().hex))
                    shutil.rmtree(gone, ignore_errors=True)
                else:
                    path.unlink()
            return
        with self.opened() as (files, folder):
            for name in files.find(folder):  # `rm` would read the name as a pattern
                with suppress(FileNotFoundError):
                    files.rm_file(name)

    def read_each(self, names: list[str], buffer: Any = None) -> Iterator[Any]:
        """The bytes of each file here, or None. Local ones are read into `buffer` in turn."""
        if self.is_local:
            for name in names:
                try:
                    with Path(self.url, name).open("rb") as file:
                        data = file.read() if buffer is None else buffer[: file.readinto(buffer)]
                except (FileNotFoundError, NotADirectoryError):
                    data = None
                yield data
            return
        with self.opened() as (files, path):
            paths = [f"{path}/{name}" for name in names]
            # Asked for a range, s3fs does not first ask for the size.
            found = files.cat_ranges(paths, [0] * len(paths), [None] * len(paths))
            found = list(map(_content, found))
        yield from found

    def read(self, name: str) -> bytes | None:
        content: bytes | None = next(self.read_each([name]))
        return content

    def metadata(self) -> dict[str, Any] | None:
        """The Zarr v3 metadata here, as plain JSON."""
        return self.parsed(self.read(METADATA))

    def parsed(self, metadata: bytes | None) -> dict[str, Any] | None:
        if metadata is None:
            return None
        with suppress(ValueError):
            if isinstance(document := json.loads(metadata), dict):
                return document
        raise DamagedStoreError(f"{self}/{METADATA} is damaged: it is not Zarr metadata.")

    def manifest(self) -> Manifest | None:
        """The checked manifest, or None where distmv wrote nothing."""
        return self.manifest_in(self.metadata())

    def manifest_in(self, metadata: dict[str, Any] | None) -> Manifest | None:
        manifest = (metadata or {}).get("attributes", {}).get("distmv")
        if manifest is None:
            return None
        keys = manifest if isinstance(manifest, dict) else {}
        version, newest = keys.get("format_version"), FORMAT_VERSIONS.get(str(keys.get("kind")), 1)
        if isinstance(version, int) and version > newest:
            raise ValueError(
                f"{self} has format version {version}, which is newer than this distmv reads "
                f"({newest}). Upgrade distmv."
            )
        if version not in range(1, newest + 1) or manifest != with_checksum(manifest):
            raise DamagedStoreError(f"{self} is damaged: its manifest fails its checksum.")
        return dict(manifest)

    def whole_manifest(self, kind: str) -> Manifest | None:
        metadata, begun = self.metadata(), False
        if metadata is None:
            if not (names := self.children()) and not self.exists():
                raise FileNotFoundError(f"There is no store at {self}.")
            metadata = self.metadata()  # a first write may have finished just now
            begun = metadata is None and any(name.startswith(STAGING) for name in names)
        manifest = self.manifest_in(metadata)
        if begun or (manifest is not None and not manifest["complete"]):
            raise DamagedStoreError(
                f"{self} is incomplete: its write did not finish, or is still going on."
            )
        if manifest is not None and manifest["kind"] != kind:
            raise ValueError(f"{self} is a {manifest['kind']} store, not a {kind} store.")
        return manifest


def is_s3(files: Any) -> bool:
    return hasattr(type(files), "call_s3")


def _last_name(entry: dict[str, Any]) -> str:
    return str(entry["name"]).rstrip("/").rpartition("/")[2]


def _content(answer: Any) -> Any:
    if not isinstance(answer, Exception):
        return answer
    if http_status(answer) == _EMPTY_RANGE:
        return b""
    if isinstance(answer, FileNotFoundError | NotADirectoryError):
        return None
    raise answer


def natural_order(name: str) -> list[Any]:
    """A sort key that puts "part2" before "part10"."""
    return [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", name)]


def digest(document: dict[str, Any], *, without: str) -> str:
    rest = {key: value for key, value in document.items() if key != without}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def with_checksum(manifest: Manifest) -> Manifest:
    return {**manifest, "checksum": digest(manifest, without="checksum")}
