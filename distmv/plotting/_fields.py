"""Draws values on a field's grid."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from distmv._data.views import is_instance
from distmv._utils.extras import require
from distmv.plotting._axes import label_axes, legend_above, name_of

# More dots than this along an axis would hide the colours, so a finer grid is dotted at intervals.
_MOST_DOTS = 50


def is_map(loadings: Any) -> bool:
    """Whether they lie on a grid of two dimensions, each of numbers or dates."""
    if not is_instance(loadings, "xarray", "DataArray") or loadings.ndim != 3:
        return False
    return all(loadings[own].dtype.kind in "iufM" for own in loadings.dims[:2])


def point_names(field: Any) -> list[str]:
    """Each point's coordinates, in the order of the flattened values."""
    axes = [
        [
            value if isinstance(value, str) else f"{name} {format(value, 'g' * _is_float(value))}"
            for value in field[name].values
        ]
        for name in field.dims
    ]
    return [", ".join(point) for point in product(*axes)]


def _is_float(value: Any) -> bool:
    return isinstance(value, np.floating)


def draw_map(ax: Any, field: Any, title: str, marks: Mapping[str, Any] | None = None) -> None:
    """Correlations, on a scale that has 0 in its middle. Points with no value are grey."""
    y, x = field.dims
    if str(y).lower() in ("x", "lon", "longitude"):
        x, y = y, x

    def upright(values: Any) -> Any:
        return values.transpose(y, x).sortby([own for own in (y, x) if own in values.coords])

    field = upright(field)
    colours = require("matplotlib", "plot").colormaps["RdBu_r"].with_extremes(bad="0.6")
    limit = float(np.abs(field).max()) or 1
    style = {"cmap": colours, "vmin": -limit, "vmax": limit, "rasterized": True}
    mesh = ax.pcolormesh(field[x].values, field[y].values, field.values, shading="nearest", **style)
    ax.figure.colorbar(mesh, ax=ax).set_label(title, parse_math=False)
    label_axes(ax, name_of(field[x]), name_of(field[y]))
    for label, marked in (marks or {}).items():
        some = upright(marked)[tuple(slice(None, None, -(-n // _MOST_DOTS)) for n in field.shape)]
        rows, columns = np.nonzero(some.values)
        ax.scatter(some[x].values[columns], some[y].values[rows], 3, "black", lw=0, label=label)
        legend_above(ax)
