"""Saves and loads fitted estimators."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distmv._blocks.runner import gather_rows
from distmv._estimators.state import detached_kernel
from distmv._model_files.encoding import ESTIMATOR_NAMES, ModelDecoder, ModelEncoder
from distmv._model_files.migrations import migrated
from distmv._storage.commit import write_store
from distmv._storage.location import Location, PathLike


def save(
    model: Any,
    path: PathLike,
    *,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write a fitted estimator to a Zarr group.

    The file holds all parameters and fitted attributes, but no code. Many models hold training
    rows, so share the file as you would the data.

    Parameters
    ----------
    model : estimator
        One of distmv's estimators, fitted. From a search, pass its ``best_estimator_``.
    path : str or path-like
        A local path, or an fsspec URL such as ``"s3://bucket/model"``.
    overwrite : bool, default=False
        Whether to replace a model that distmv wrote there. The old model stays whole until the
        new one is, and nothing else is ever deleted.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    See Also
    --------
    load : Read the model back.

    Examples
    --------
    >>> import numpy as np
    >>> import distmv
    >>> from distmv.nonparametric import KCCA
    >>> x = np.random.default_rng(0).normal(size=(50, 3))
    >>> model = KCCA(2, kernel="rbf").fit([x, np.sin(x)])
    >>> distmv.save(model, "model.zarr", overwrite=True)
    >>> distmv.load("model.zarr").kernel
    'rbf'
    """
    if type(model) not in ESTIMATOR_NAMES:
        hint = " Save its best_estimator_." * hasattr(model, "best_estimator_")
        raise TypeError(f"save takes one of distmv's estimators, not {type(model).__name__}.{hint}")
    check_is_fitted(model)
    encoder = ModelEncoder()
    content = {"model": encoder(model), "kernel_values": encoder(_kernel_values(model))}
    location = Location.of(path, storage_options)
    write_store(location, "model", content, encoder.members, overwrite=overwrite)


def load(
    path: PathLike,
    *,
    kernel: Callable[..., Any] | Sequence[Any] | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Any:
    """Read an estimator that `save` wrote, in this release or an earlier one.

    Loading builds only distmv's own classes. It never unpickles, and takes no code from the file.
    The model does not need the file afterwards, unless it has an array of over 256 MiB that was
    lazy when it was saved. That is read as it is needed, and raises if the file has been replaced.

    Parameters
    ----------
    path : str or path-like
        A local path, or an fsspec URL such as ``"s3://bucket/model"``.
    kernel : callable, list or None, default=None
        The callable kernel that the model was fitted with, or a list with one entry for each
        view. It is checked against a few stored values. Views with a named kernel ignore it.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    Returns
    -------
    estimator
        The fitted model, with the parameters that it was saved with.

    See Also
    --------
    save : Write a model.

    Examples
    --------
    A callable kernel is not stored, so it is passed again.

    >>> import numpy as np
    >>> import distmv
    >>> from distmv.nonparametric import KCCA
    >>> def quadratic(X, Y):
    ...     return (X @ Y.T + 1) ** 2
    >>> x = np.random.default_rng(0).normal(size=(50, 3))
    >>> model = KCCA(2, kernel=quadratic).fit([x, x**2])
    >>> distmv.save(model, "quadratic.zarr", overwrite=True)
    >>> loaded = distmv.load("quadratic.zarr", kernel=quadratic)
    >>> np.allclose(loaded.transform([x, x**2]), model.transform([x, x**2]))
    True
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
    content = migrated(manifest["content"], manifest["format_version"])
    decode = ModelDecoder(location, manifest)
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
        projection.kernel = detached_kernel(replace(projection.kernel, function=function))
        if isinstance(model.kernel, list | tuple):
            model.kernel = [
                function if i == view else kernel for i, kernel in enumerate(model.kernel)
            ]
        else:
            model.kernel = function
