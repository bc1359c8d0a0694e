"""Zarr groups that other programs wrote."""

import re
from typing import Any

import dask.array as da
import zarr

from distmv._data.zarr_rows import ZarrRows
from distmv._storage.location import Location


class PlainGroup:
    """Its views are its two-dimensional arrays, in the natural order of their names."""

    def __init__(self, group: zarr.Group) -> None:
        self.group = group

    def view_names(self) -> list[str]:
        names = [name for name, array in self.group.arrays() if array.ndim == 2]
        return sorted(names, key=_natural_order)

    def array(self, name: str) -> da.Array | None:
        found = self.group.get(name)
        return ZarrRows(found).to_dask() if isinstance(found, zarr.Array) else None

    def labels(self, name: str) -> da.Array | None:
        return self.array(name)

    def columns(self, name: str) -> list[str] | None:
        return None

    def index(self) -> da.Array | None:
        return None


def open_foreign(location: Location) -> PlainGroup:
    try:
        group = zarr.open_group(location.store(read_only=True), mode="r")
    except (FileNotFoundError, ValueError) as error:
        raise ValueError(f"{location} is not a Zarr group.") from error
    # Our arrays without our manifest: absent chunks would be read as zeros.
    ours = any("distmv_write" in array.attrs for _, array in group.arrays())
    if ours and location.manifest() is None:
        raise ValueError(f"{location} is damaged: it has lost its manifest.")
    return PlainGroup(group)


def _natural_order(name: str) -> list[Any]:
    return [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", name)]
