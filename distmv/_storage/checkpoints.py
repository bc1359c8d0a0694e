"""The state of an unfinished job, tied to the data and the settings that it belongs to."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from operator import add
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import Source
from distmv._storage.commit import write_store
from distmv._storage.location import Location, PathLike
from distmv._storage.trees import Decoder, Encoder
from distmv._utils.arrays import Array, Rows
from distmv._utils.fingerprints import fingerprints


class Checkpoint:
    def __init__(self, path: PathLike, sources: Sequence[Source], settings: Any) -> None:
        self._location = Location.of(path, None)
        self._identity = {
            "data": reduce_rows(_block_digest, add, sources).tolist(),
            "parameters": hashlib.sha256(repr(_described(settings)).encode()).hexdigest(),
        }

    def load(self) -> Any:
        """The saved state, or None. A path that could not take one is refused now, not later."""
        manifest = self._location.manifest()
        if manifest is None or not manifest["complete"]:
            self.save(None)
            return None
        content = (self._location.whole_manifest("checkpoint") or {})["content"]
        for name, value in self._identity.items():
            if content[name] != value:
                raise ValueError(
                    f"The checkpoint at {self._location} is from other {name}. Remove it, or "
                    "choose another path."
                )
        return Decoder(self._location, manifest)(content["state"])

    def save(self, state: Any) -> None:
        encoder = Encoder()
        content = {**self._identity, "state": encoder(state)}
        write_store(self._location, "checkpoint", content, encoder.members, overwrite=True)


def _block_digest(_: None, blocks: list[Rows], rows: slice) -> Array:
    """A sum for each source that depends on every value and its row, but not on the blocks."""
    numbers, digests = np.arange(rows.start, rows.stop, dtype=np.uint64), []
    for block in blocks:
        if block.dtype.kind not in "biuf":  # text, by its characters
            block = np.array(block.tolist(), dtype=str)[:, None].view(np.uint32)
        marks = fingerprints(block if block.ndim == 2 else block[:, None])
        digests.append(marks[None] @ (2 * numbers + 1))
    return np.concatenate(digests)


def _described(value: Any) -> Any:
    """The same plain value in every process. A function is known by its code and what it binds."""
    if hasattr(value, "get_params"):
        params = value.get_params(deep=False)
        kept = {
            name: param for name, param in params.items() if name not in ("callback", "verbose")
        }
        return type(value).__name__, _described(kept)
    if isinstance(value, Mapping):
        return sorted((str(name), _described(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            return value.tolist()
        return value.shape, hashlib.sha256(np.ascontiguousarray(value, np.float64).data).hexdigest()
    if isinstance(value, partial):
        return _described([value.func, value.args, value.keywords])
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _described(value.co_consts)
    if isinstance(value, FunctionType):
        bound = [cell.cell_contents for cell in value.__closure__ or ()]
        bound = [item for item in bound if item is not value]
        return _described([value.__code__, value.__defaults__, value.__kwdefaults__, bound])
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    text = repr(value)
    return type(value).__name__ if " at 0x" in text else text
