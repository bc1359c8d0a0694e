"""The state of an unfinished job, tied to the data and the settings that it belongs to."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import add, itemgetter
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from distmv._blocks.runner import reduce_rows
from distmv._blocks.sources import Source
from distmv._storage.commit import write_store
from distmv._storage.fields import ADDED_PARAMETERS, Field, Fields, from_stored, to_stored
from distmv._storage.identity import Identity, closure_values
from distmv._storage.location import Location, PathLike
from distmv._storage.trees import Decoder, Encoder
from distmv._utils.arrays import Array, Rows
from distmv._utils.fingerprints import fingerprints
from distmv._utils.notices import warn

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
        "alpha": Field("alpha", default=None),
        "kept_columns": Field("kept", default=None),
        "anchor": Field("anchor", default=None),
    },
    "scored_fold": {
        "candidate": Field("candidate"),
        "fold": Field("fold"),
        "scores": Field("scores"),
        "fit_time": Field("fit_time"),
        "score_time": Field("score_time"),
        "error": Field("error"),
        "warnings": Field("warnings"),
        "correlations": Field("correlations", default=None),
    },
    "passes": {
        "inputs": Field("inputs"),
        "n_blocks": Field("n_blocks"),
        "result": Field("result"),
    },
}


class Checkpoint:
    """Keeps a state: the attributes of `STATES[kind]` as a dict, or a list of such dicts.

    Other data or parameters are refused. If only the code or objects behind the parameters differ,
    or cannot be identified, the job starts afresh: they may differ in no more than a cache.
    """

    def __init__(self, path: PathLike, kind: str, sources: Sequence[Source], settings: Any) -> None:
        self._location, self._kind = Location.of(path, None), kind
        self._digests = {
            "data": reduce_rows(_block_digest, add, sources).tolist(),
            "parameters": hashlib.sha256(repr(_described(settings)).encode()).hexdigest(),
        }
        self._code = Identity(_as_unfitted(settings))

    def load(self) -> Any:
        """The saved state, or None. A path that could not take one is refused now, not later."""
        if self._code.digest is None:
            warn(
                f"The checkpoint at {self._location} cannot be resumed: the parameters depend on "
                f"{self._code.obstacle}, which cannot be compared between runs."
            )
        manifest = self._location.manifest()
        if manifest is None or not manifest["complete"]:
            self.save(None)
            return None
        manifest = self._location.whole_manifest("checkpoint") or {}  # one version, arrays and all
        content = manifest["content"]
        for name, value in self._digests.items():
            if content[name] != value:
                raise ValueError(
                    f"The checkpoint at {self._location} is from other {name}. Remove it, or "
                    "choose another path."
                )
        if self._code.digest is None or content["state"] is None:
            return None
        # Without a digest of the code, the parameters' own must tell all.
        if not (content["code"] == self._code.digest if "code" in content else self._code.is_plain):
            warn(
                f"The checkpoint at {self._location} may be from other code: a function or object "
                "among the parameters, or a value that it reads, has changed. Starting afresh."
            )
            return None
        state = Decoder(self._location, manifest)(content["state"])
        return self._renamed(from_stored, state, f"The checkpoint at {self._location}")

    def save(self, state: Any) -> None:
        encoder = Encoder()
        stored = encoder(self._renamed(to_stored, state, f"The {self._kind}"))
        content = {**self._digests, "code": self._code.digest, "state": stored}
        write_store(self._location, "checkpoint", content, encoder.members, overwrite=True)

    def _renamed(self, rename: Callable[..., Any], state: Any, holder: str) -> Any:
        if isinstance(state, Mapping):
            return rename(STATES[self._kind], state, holder)
        return state and [rename(STATES[self._kind], item, holder) for item in state]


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


def _as_unfitted(settings: Any) -> Any:
    """A job's estimators by their classes and parameters, since it discards their earlier fits."""
    if isinstance(settings, list):
        return list(map(_as_unfitted, settings))
    if any(kind.__module__.startswith("distmv.") for kind in type(settings).__mro__) and hasattr(
        settings, "get_params"
    ):
        return type(settings), _deciding_parameters(settings)
    return settings


def _described(value: Any, within: tuple[Any, ...] = ()) -> Any:
    """The parameters as a plain value. Its digest is in every checkpoint, so it never changes."""
    if any(value is outer for outer in within):
        return None
    described = partial(_described, within=(*within, value))
    if hasattr(value, "get_params") and not isinstance(value, type):
        return type(value).__name__, described(_deciding_parameters(value))
    if isinstance(value, Mapping):
        pairs = [(str(name), described(item)) for name, item in value.items()]
        return sorted(pairs, key=itemgetter(0))
    if isinstance(value, list | tuple):
        return list(map(described, value))
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            return value.tolist()
        return value.shape, hashlib.sha256(np.ascontiguousarray(value, np.float64).data).hexdigest()
    if isinstance(value, partial):
        return described([value.func, value.args, value.keywords])
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, described(value.co_consts)
    if isinstance(value, FunctionType):
        bound = [item for item in closure_values(value) if item is not value]
        return described([value.__code__, value.__defaults__, value.__kwdefaults__, bound])
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    text = repr(value)
    return type(value).__name__ if " at 0x" in text else text
