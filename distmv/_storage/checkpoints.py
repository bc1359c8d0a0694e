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
from distmv._storage.fields import ADDED_PARAMETERS, Field, Fields, from_stored, to_stored
from distmv._storage.location import Location, PathLike
from distmv._storage.trees import Decoder, Encoder
from distmv._utils.arrays import Array, Rows
from distmv._utils.fingerprints import fingerprints

# The keys are the file format, and never change. A new field needs a default.
STATES: dict[str, Fields] = {
    "ascent": {
        "transformation": Field("transformation"),
        "weights": Field("weights"),
        "curve": Field("curve"),
        "perplexity": Field("perplexity"),
        "outcome": Field("outcome"),
        "n_swept": Field("n_swept"),
        "sweep_sums": Field("sweep_sums"),
    },
    "scored_fold": {
        "candidate": Field("candidate"),
        "fold": Field("fold"),
        "scores": Field("scores"),
        "fit_time": Field("fit_time"),
        "score_time": Field("score_time"),
        "error": Field("error"),
        "warnings": Field("warnings"),
    },
}


class Checkpoint:
    """Keeps a state: the attributes of one of the `STATES` as a dict, or a list of such dicts."""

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
        return self._with_attribute_names(Decoder(self._location, manifest)(content["state"]))

    def save(self, state: Any) -> None:
        encoder = Encoder()
        content = {**self._identity, "state": encoder(_with_stored_names(state))}
        write_store(self._location, "checkpoint", content, encoder.members, overwrite=True)

    def _with_attribute_names(self, state: Any) -> Any:
        if not isinstance(state, Mapping):
            return state and list(map(self._with_attribute_names, state))
        fields = max(STATES.values(), key=lambda fields: len(fields.keys() & state.keys()))
        return from_stored(fields, state, f"The checkpoint at {self._location}")


def _with_stored_names(state: Any) -> Any:
    if not isinstance(state, Mapping):
        return state and list(map(_with_stored_names, state))
    name = max(STATES, key=lambda name: sum(f.attribute in state for f in STATES[name].values()))
    return to_stored(STATES[name], state, f"The {name}")


def _block_digest(_: None, blocks: list[Rows], rows: slice) -> Array:
    """A sum for each source that depends on every value and its row, but not on the blocks."""
    numbers, digests = np.arange(rows.start, rows.stop, dtype=np.uint64), []
    for block in blocks:
        if block.dtype.kind not in "biuf":  # text, by its characters
            block = np.array(block.tolist(), dtype=str)[:, None].view(np.uint32)
        marks = fingerprints(block if block.ndim == 2 else block[:, None])
        digests.append(marks[None] @ (2 * numbers + 1))
    return np.concatenate(digests)


def _deciding_parameters(model: Any) -> dict[str, Any]:
    """Leaves out those that only report, and added ones that keep an earlier release's result."""
    ours = [kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("distmv.")]
    added = ADDED_PARAMETERS.get(ours[0], {}) if ours else {}
    return {
        name: value
        for name, value in model.get_params(deep=False).items()
        if name not in ("callback", "verbose")
        and not (name in added and _described(value) == _described(added[name]))
    }


def _described(value: Any) -> Any:
    """The same plain value in every process. A function is known by its code and what it binds."""
    if hasattr(value, "get_params"):
        return type(value).__name__, _described(_deciding_parameters(value))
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
