"""Metric learning and nonlinear CCA on Dask and Zarr, at any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distmv._importers.files import import_files
    from distmv._importers.metadata import open_metadata
    from distmv._importers.opening import describe, open_labels, open_views
    from distmv._importers.results import write_table
    from distmv._model_files.files import load, save
    from distmv._storage.views import write_views

__version__ = "0.3.0"
__all__ = [
    "describe",
    "import_files",
    "load",
    "open_labels",
    "open_metadata",
    "open_views",
    "save",
    "write_table",
    "write_views",
]

_MODULE_OF = {
    "describe": "_importers.opening",
    "import_files": "_importers.files",
    "load": "_model_files.files",
    "open_labels": "_importers.opening",
    "open_metadata": "_importers.metadata",
    "open_views": "_importers.opening",
    "save": "_model_files.files",
    "write_table": "_importers.results",
    "write_views": "_storage.views",
}
_SUBMODULES = (
    "datasets",
    "kernels",
    "metrics",
    "model_selection",
    "neighbors",
    "nonparametric",
    "plotting",
)


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line and the workers load only what they need."""
    if name in _SUBMODULES:
        return import_module(f"distmv.{name}")
    if name in __all__:
        return getattr(import_module(f"distmv.{_MODULE_OF[name]}"), name)
    raise AttributeError(f"module 'distmv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
