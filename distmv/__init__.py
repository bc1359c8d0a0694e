"""Metric learning and nonlinear CCA on Dask and Zarr, at any size."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distmv._models import load, save
    from distmv._storage.importing import import_files
    from distmv._storage.views import describe, open_labels, open_views, write_views

__version__ = "0.2.0"
__all__ = ["describe", "import_files", "load", "open_labels", "open_views", "save", "write_views"]

_HOMES = {"import_files": "_storage.importing", "load": "_models", "save": "_models"}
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
        return getattr(import_module(f"distmv.{_HOMES.get(name, '_storage.views')}"), name)
    raise AttributeError(f"module 'distmv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
