"""Takes the views out of a list, a dict or a MuData, and makes tables of the fields among them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from distmv._data.containers.annotated import joined_ids, on_ids
from distmv._data.containers.grids import Grid, shared_dimension
from distmv._data.views import View, as_view, is_instance


def unpacked(
    views: Any, fitted_keys: Sequence[Any] | None
) -> tuple[list[Any] | None, dict[str, Any]]:
    """A dict's keys or None, and each view by the name that errors are to give it."""
    if type(views) is list or (isinstance(views, Sequence) and not isinstance(views, str)):
        return None, {f"view {position}": data for position, data in enumerate(views)}
    if is_instance(views, "mudata", "MuData"):
        views = _modalities(views)
    if not isinstance(views, Mapping):
        raise TypeError(
            f"views must be a list of arrays, a dict or a MuData, not {type(views).__name__}."
        )
    keys = list(views if fitted_keys is None else fitted_keys)
    if unknown := [key for key in views if key not in keys]:
        known = f"the views {keys}" if keys else "a list of views, and so needs a list"
        raise ValueError(f"There is a view {unknown[0]!r}, but the model was fitted on {known}.")
    return keys, {f"view {key!r}": views.get(key) for key in keys}


def _modalities(container: Any) -> dict[str, View]:
    if container.axis == 1:
        raise ValueError("This MuData has axis=1, so its modalities describe different samples.")
    views = {key: as_view(own, f"view {key!r}") for key, own in container.mod.items()}
    if not views:
        return views
    ids = joined_ids(container.obs_names, {key: own.index for key, own in views.items()}, "outer")
    return {
        key: replace(view, source=on_ids(view.source, view.index, ids), index=ids)
        for key, view in views.items()
    }


def with_flat_fields(
    named: dict[str, Any], fitted: Sequence[Grid | None] | None, row_dimension: str | None
) -> dict[str, Any]:
    """New rows take the `fitted` grids, so that their own gaps change no column."""
    fields = {
        name: data for name, data in named.items() if is_instance(data, "xarray", "DataArray")
    }
    if not fields:
        return named
    if fitted is not None:
        pairs = zip(named, fitted, strict=False)  # a wrong number of views has its own error
        grids = {n: grid.matched(fields[n], n) for n, grid in pairs if grid and n in fields}
    else:
        if not all(row_dimension in field.dims for field in fields.values()):
            row_dimension = shared_dimension(list(fields.values()), list(fields))
        if row_dimension is None:
            return named
        grids = {name: Grid.of(field, row_dimension, name) for name, field in fields.items()}
    return named | {name: _as_view(fields[name], grid, name) for name, grid in grids.items()}


def _as_view(field: Any, grid: Grid, name: str) -> View:
    view = as_view(grid.table(field), name)
    return replace(view, columns=None, index=field.indexes.get(grid.row_dimension), grid=grid)
