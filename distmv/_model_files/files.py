"""Saves and loads fitted estimators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from distmv._blocks.runner import gather_rows
from distmv._kernels.base import Kernel
from distmv._linalg.columns import Scaling
from distmv._manifold.extension import GraphProjection
from distmv._manifold.spectra import GraphRule
from distmv._nca.votes import Voters
from distmv._projections.kernel import KernelProjection
from distmv._projections.linear import LinearProjection
from distmv._projections.regression import Regression
from distmv._storage.commit import write_store
from distmv._storage.location import Location, PathLike
from distmv._storage.records import Decoder, Encoder
from distmv.neighbors import NCAClassifier, NeighborhoodComponentsAnalysis
from distmv.nonparametric import KCCA, KGCCA, KTCCA, ManifoldCCA

# These names, and the fields of these classes, are part of the file format.
_CLASSES: dict[str, type] = {
    "KCCA": KCCA,
    "KGCCA": KGCCA,
    "KTCCA": KTCCA,
    "ManifoldCCA": ManifoldCCA,
    "NCAClassifier": NCAClassifier,
    "NeighborhoodComponentsAnalysis": NeighborhoodComponentsAnalysis,
    "graph_projection": GraphProjection,
    "graph_rule": GraphRule,
    "kernel": Kernel,
    "kernel_projection": KernelProjection,
    "linear_projection": LinearProjection,
    "regression": Regression,
    "scaling": Scaling,
    "sketch_projection": KernelProjection,
    "voters": Voters,
}


class _ModelEncoder(Encoder):
    def fields(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, BaseEstimator):
            return super().fields(value)
        params = value.get_params(deep=False)
        fitted = {name: state for name, state in vars(value).items() if _is_fitted_name(name)}
        return {
            "fields": {name: self(value) for name, value in params.items()},
            "fitted": {name: self(value) for name, value in fitted.items()},
            "output": value._output,
        }


class _ModelDecoder(Decoder):
    def build(self, kind: type, node: dict[str, Any]) -> Any:
        built = super().build(kind, node)
        for name, state in node.get("fitted", {}).items():
            if _is_fitted_name(name):
                vars(built)[name] = self(state)
        return built.set_output(transform=node["output"]) if node.get("output") else built


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def save(
    model: Any,
    path: PathLike,
    *,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write a fitted estimator as a Zarr group. Callables are not stored.

    Parameters
    ----------
    model : any of distmv's estimators, fitted
    path : a local path or an fsspec URL
    overwrite : bool
        Replace a model that distmv wrote, which stays whole until the new one is.
    storage_options : dict
        Passed to fsspec, and never stored.
    """
    if type(model) not in _CLASSES.values() or not isinstance(model, BaseEstimator):
        hint = " Save its best_estimator_." * hasattr(model, "best_estimator_")
        raise TypeError(f"save takes one of distmv's estimators, not {type(model).__name__}.{hint}")
    check_is_fitted(model)
    encoder = _ModelEncoder({kind: tag for tag, kind in _CLASSES.items()})
    content = {"model": encoder(model), "kernel_values": encoder(_kernel_values(model))}
    location = Location.of(path, storage_options)
    write_store(location, "model", content, encoder.members, overwrite=overwrite)


def load(
    path: PathLike,
    *,
    kernel: Callable[..., Any] | Sequence[Any] | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Any:
    """Read an estimator that `save` wrote. No code is taken from the file.

    Parameters
    ----------
    path : a local path or an fsspec URL
    kernel : callable, or a list with one entry for each view
        The callable kernel that the model was fitted with, if any.
    storage_options : dict
        Passed to fsspec.
    """
    location = Location.of(path, storage_options)
    model, kernel_values = read_model(location)
    _restore_kernels(model, kernel, location)
    for view, values in kernel_values.items():
        if not np.allclose(_kernel_values(model)[view], values, 1e-5, 1e-5 * np.abs(values).max()):
            raise ValueError(f"The kernel given for view {view} is not the one it was fitted with.")
    return model


def read_model(location: Location) -> tuple[Any, dict[int, Any]]:
    """The model without its callables, and the values by which its kernels are known."""
    manifest = location.whole_manifest("model")
    if manifest is None:
        raise ValueError(f"{location} is not a distmv model: it has no manifest.")
    decode, content = _ModelDecoder(location, manifest, _CLASSES), manifest["content"]
    return decode(content["model"]), decode(content["kernel_values"])


def _kernel_values(model: Any) -> dict[int, Any]:
    """A few values of each callable kernel, by which `load` knows it again."""
    values = {}
    for view, projection in enumerate(getattr(model, "projections_", [])):
        if hasattr(projection, "kernel") and projection.kernel.name == "callable":
            (rows,) = gather_rows(
                [projection.reference], np.arange(min(4, len(projection.weights)))
            )
            values[view] = projection.kernel.against(rows)(rows)
    return values


def _restore_kernels(model: Any, given: Any, location: Location) -> None:
    projections = getattr(model, "projections_", [])
    by_view = list(given) if isinstance(given, Sequence) else [given] * len(projections)
    if len(by_view) != len(projections):
        raise ValueError(f"kernel has {len(by_view)} entries for {len(projections)} views.")
    for view, (projection, function) in enumerate(zip(projections, by_view, strict=True)):
        if not hasattr(projection, "kernel") or projection.kernel.name != "callable":
            continue
        if not callable(function):
            raise ValueError(
                f"view {view} of the model at {location} has a custom kernel, and code is never "
                "stored. Pass the same function again: load(path, kernel=function)."
            )
        projection.kernel = replace(projection.kernel, function=function)
        if isinstance(model.kernel, list | tuple):
            model.kernel = [
                function if i == view else kernel for i, kernel in enumerate(model.kernel)
            ]
        else:
            model.kernel = function
