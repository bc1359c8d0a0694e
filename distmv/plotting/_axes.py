"""What all the figures share."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from distmv._data.views import is_instance
from distmv._utils.extras import require

# For what has no value, no name or no evidence.
GREY = (0.8, 0.8, 0.8)

AXES = """
    ax : matplotlib.axes.Axes or None, default=None
        The axes to draw on. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
"""


def given_or_new(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def require_component(component: int, width: int) -> None:
    if not 0 <= component < width:
        raise ValueError(f"There is no component {component}: they run from 0 to {width - 1}.")


def label_axes(ax: Any, x: str | None = None, y: str | None = None) -> None:
    for axis, text in ((ax.xaxis, x), (ax.yaxis, y)):
        if text is not None:
            axis.set_label_text(text, parse_math=False)


def legend_above(ax: Any, *entries: Any) -> None:
    """Outside the axes, where it can hide no data."""
    style = {"frameon": False, "fontsize": "small", "columnspacing": 1, "handletextpad": 0.4}
    ax.legend(
        *entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, borderaxespad=0, **style
    )


def name_of(data: Any) -> str | None:
    """What a Series or a `DataArray` calls itself, with its units."""
    is_labelled = is_instance(data, "xarray", "DataArray")
    if not is_labelled and not is_instance(data, "pandas", "Series", "Index"):
        return None
    attributes = data.attrs if is_labelled else {}
    if (name := attributes.get("long_name", data.name)) is None:
        return None
    return f"{name} ({attributes['units']})" if attributes.get("units") else str(name)


def pick_view(by_view: Any, view: Any) -> tuple[Any, str]:
    """The key of a view in a list or a dict, given its name or its position, and its title."""
    is_named = isinstance(by_view, Mapping)
    keys = list(by_view if is_named else range(len(by_view)))
    if view not in keys:
        if not isinstance(view, Integral) or not -len(keys) <= int(view) < len(keys):
            raise ValueError(f"There is no view {view!r}. The views are {keys}.")
        view = keys[view]
    if by_view[view] is None:
        raise ValueError(f"There is nothing to draw for view {view!r}.")
    return view, str(view) if is_named else f"View {view}"
