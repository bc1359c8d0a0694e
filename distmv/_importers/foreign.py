"""Tells which program wrote a store that has no manifest of ours."""

from distmv._importers.annotated import AnnDataGroup, MuDataGroup, is_hdf5
from distmv._importers.stores import PlainGroup, XarrayGroup, has_named_dimensions, open_group
from distmv._storage.location import DamagedStoreError, Location


def open_foreign(location: Location, absent_chunks: str, join: str) -> PlainGroup:
    group = None if is_hdf5(location) else open_group(location)
    kind = location.url[-4:] if group is None else group.attrs.get("encoding-type")
    if kind in ("h5mu", "MuData"):
        return MuDataGroup(location, absent_chunks, join)
    if group is None or kind == "anndata":
        return AnnDataGroup(location, absent_chunks)
    if "distmv" in group.attrs:
        raise DamagedStoreError(f"{location} was written while it was being opened. Open it again.")
    arrays = dict(group.arrays())
    if any("distmv_write" in array.attrs for array in arrays.values()):
        raise DamagedStoreError(f"{location} is damaged: it has lost its manifest.")
    if any(map(has_named_dimensions, arrays.values())):
        return XarrayGroup(location, absent_chunks, arrays)
    return PlainGroup(location, absent_chunks)
