"""Where a store is, and the manifest that says what distmv put there."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec
from zarr.abc.store import Store
from zarr.storage import FsspecStore, LocalStore

from distmv._utils.extras import require

# The version in which each kind of store is written. All earlier ones are read too.
FORMAT_VERSIONS = {"views": 1, "model": 2, "checkpoint": 1}
METADATA = "zarr.json"

Manifest = dict[str, Any]
PathLike = str | os.PathLike[str]


class DamagedStoreError(OSError, ValueError):
    """A store is incomplete, altered, or not what it was when it was opened."""


@dataclass(frozen=True)
class Location:
    url: str = field(repr=False)  # an absolute path, or an fsspec URL
    options: dict[str, Any] = field(repr=False)  # may hold credentials

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: dict[str, Any] | None) -> "Location":
        url = os.fspath(path).removeprefix("file://").removeprefix("local://")
        if "://" not in url:  # workers may start in another folder
            return cls(str(Path(url).expanduser().resolve()), {})
        if "s3://" in url:
            require("s3fs", "s3")
        return cls(url.rstrip("/"), dict(options or {}))

    def __str__(self) -> str:
        return self.url if self.is_local else re.sub(r"(?<=://)[^/]*@|\?.*", "", self.url)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}", self.options)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def open(self) -> tuple[Any, str]:
        """The file system, with no stale listings, and this location's path in it."""
        if self.is_local:
            return fsspec.filesystem("file"), self.url
        files, path = fsspec.url_to_fs(self.url, **self.options)
        files.invalidate_cache()
        return files, path

    def store(self, *, read_only: bool) -> Store:
        if self.is_local:
            return LocalStore(self.url, read_only=read_only)
        return FsspecStore.from_url(self.url, self.options, read_only=read_only)

    def exists(self) -> bool:
        files, path = self.open()
        return bool(files.exists(path))

    def is_file(self) -> bool:
        files, path = self.open()
        return bool(files.isfile(path))

    def children(self) -> list[str]:
        files, path = self.open()
        found = files.ls(path, detail=False) if files.exists(path) else []
        return [name.rstrip("/").rpartition("/")[2] for name in found]

    def remove(self) -> None:
        """Remove a file or folder. Its name is never read as a pattern."""
        files, path = self.open()
        if self.is_local and files.exists(path):
            files.rm(path, recursive=True)
        elif not self.is_local:
            for name in files.find(path):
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
        files, path = self.open()
        paths = [f"{path}/{name}" for name in names]
        # Asked for a range, s3fs does not first ask for the size.
        for data in files.cat_ranges(paths, [0] * len(paths), [None] * len(paths)):
            if isinstance(data, Exception) and not isinstance(data, FileNotFoundError):
                raise data
            yield None if isinstance(data, Exception) else data

    def metadata(self) -> dict[str, Any] | None:
        """The Zarr v3 metadata here, as plain JSON."""
        files, path = self.open()
        try:
            document = json.loads(files.cat_file(f"{path}/{METADATA}"))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise DamagedStoreError(f"{self}/{METADATA} is damaged: it is not Zarr metadata.")
        return document

    def manifest(self) -> Manifest | None:
        """The checked manifest, or None where distmv wrote nothing."""
        manifest = (self.metadata() or {}).get("attributes", {}).get("distmv")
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
        manifest = self.manifest()
        if manifest is None and not self.exists():
            raise FileNotFoundError(f"There is no store at {self}.")
        if manifest is not None and not manifest["complete"]:
            raise DamagedStoreError(f"{self} is incomplete: its write did not finish.")
        if manifest is not None and manifest["kind"] != kind:
            raise ValueError(f"{self} is a {manifest['kind']} store, not a {kind} store.")
        return manifest


def natural_order(name: str) -> list[Any]:
    """A sort key that puts "part2" before "part10"."""
    return [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", name)]


def digest(document: dict[str, Any], *, without: str) -> str:
    rest = {key: value for key, value in document.items() if key != without}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def with_checksum(manifest: Manifest) -> Manifest:
    return {**manifest, "checksum": digest(manifest, without="checksum")}
