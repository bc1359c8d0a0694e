"""Makes a fitted model independent of what it was given, and keeps credentials out of pickles."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from distmv._blocks.snapshots import snapshot
from distmv._blocks.sources import is_lazy
from distmv._data.views import is_instance
from distmv._estimators.credentials import may_hold_credentials
from distmv._kernels.catalogue import CallableKernel


class DetachedState:
    """Comes before scikit-learn's classes among the bases."""

    def _detach(self) -> None:
        """The last step of `fit`. A fit that a search only scores can do without it."""
        fitted = {name: value for name, value in vars(self).items() if _is_fitted(name)}
        vars(self).update(_mapped(_detached, fitted))

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {
            name: _mapped(_refuse_credentials if _is_fitted(name) else _without_credentials, value)
            for name, value in state.items()
        }


def detached_kernel(kernel: CallableKernel) -> CallableKernel:
    """With copies of the user's function, which may be an object, and of its keywords."""
    function, keywords = _mapped(_copied, [kernel.function, kernel.keywords])
    return dataclasses.replace(kernel, function=function, keywords=keywords)


def _is_fitted(attribute: str) -> bool:
    return attribute.endswith("_") and not attribute.startswith("_")


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`change` of each part, within containers and distmv's dataclasses. The rest is shared."""
    kind = type(value)
    if kind in (list, tuple):
        if value and isinstance(value[0], str) and all(type(item) is str for item in value):
            return kind(value)  # column names, of which there may be millions
        return kind(_mapped(change, item) for item in value)
    if kind is dict:
        return {name: _mapped(change, item) for name, item in value.items()}
    if dataclasses.is_dataclass(kind) and kind.__module__.startswith("distmv."):
        if kind is CallableKernel:
            return change(value)
        parts = {f.name: getattr(value, f.name) for f in dataclasses.fields(kind) if f.init}
        changed = _mapped(change, parts)
        if any(changed[name] is not part for name, part in parts.items()):
            return dataclasses.replace(value, **changed)
        return value
    return change(value)


def _detached(value: Any) -> Any:
    if type(value) is np.ndarray:  # fits make their own
        return value
    if isinstance(value, CallableKernel):
        return detached_kernel(value)
    return snapshot(value) if is_lazy(value) else value


def _copied(value: Any) -> Any:
    if isinstance(value, da.Array):
        return snapshot(value)
    if is_instance(value, "zarr", "Array"):
        return np.asarray(value)
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # it holds a lock or a connection
        return value


def _without_credentials(value: Any) -> Any:
    """An array among the parameters is small, so its values can stand in for its address."""
    if not isinstance(value, da.Array) and not is_instance(value, "zarr", "Array"):
        return value
    return _copied(value) if may_hold_credentials(value) else value


def _refuse_credentials(value: Any) -> Any:
    if isinstance(value, da.Array) and may_hold_credentials(value):
        raise TypeError(
            "This model cannot be pickled: it is too large to hold a copy of its rows, and the "
            "pickle could hold the credentials of their remote storage. Use distmv.save."
        )
    return value
