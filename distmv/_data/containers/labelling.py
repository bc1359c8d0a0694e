"""Puts the names and coordinates of a view's columns on a result."""

from importlib.util import find_spec
from typing import Any

from distmv._data.containers.grids import COMPONENT
from distmv._data.views import View
from distmv._utils.arrays import Array
from distmv._utils.extras import require


def with_column_labels(view: View, values: Array) -> Any:
    """An array of shape (n_columns, n_components), in the form that best names those columns.

    That is a `DataArray` on a field's grid, a frame where the columns have names, or else itself.
    """
    if view.grid is not None:
        return view.grid.maps(values)
    if view.columns is None or find_spec("pandas") is None:  # a store has names without pandas
        return values
    return (
        require("pandas", "frames").DataFrame(values, view.columns).rename_axis(columns=COMPONENT)
    )
