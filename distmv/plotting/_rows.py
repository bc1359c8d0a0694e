"""Figures with one point for each row."""

import math
from typing import Any

import numpy as np

from distmv import metrics
from distmv._blocks.runner import gather_rows
from distmv._data.study import Study
from distmv._data.summary import sample_row_numbers
from distmv._estimators.docstrings import fill_docstring
from distmv._utils.arrays import Array
from distmv._utils.extras import require
from distmv.plotting._axes import (
    AXES,
    GREY,
    given_or_new,
    label_axes,
    name_of,
    pick_view,
    require_component,
)

_MOST_POINTS, _MOST_BINNED_ROWS, _MOST_NAMED_CLASSES = 20_000, 500_000, 60


def _sampled(sources: list[Any], most: int) -> list[Any]:
    return gather_rows(sources, sample_row_numbers(sources[0].shape[0], most, 0))


def _dots(count: int) -> dict[str, Any]:
    return {"s": float(np.clip(20_000 / count, 2, 25)), "linewidths": 0, "alpha": 0.7}


@fill_docstring(ax_and_returns=AXES)
def plot_scores(
    scores: Any, component: int = 0, *, views: tuple[Any, Any] = (0, 1), ax: Any = None
) -> Any:
    """Plot one component's scores in one view against those in another.

    Up to 20,000 rows are drawn as points, and more as a density of at most 500,000 sampled rows.
    The title gives the correlation of the rows that are drawn, which are those with both views.

    Parameters
    ----------
    scores : list or dict of array-like of shape (n_rows, n_components)
        The scores of each view, as `transform` gives them, in memory or lazy.
    component : int, default=0
        The component to draw, counted from 0.
    views : tuple of two int or str, default=(0, 1)
        The names or positions in `scores` of the views on the horizontal and the vertical axis.
    $ax_and_returns

    Examples
    --------
    >>> from distmv.datasets import load_digit_halves
    >>> from distmv.nonparametric import KCCA
    >>> from distmv.plotting import plot_scores
    >>> views, _ = load_digit_halves()
    >>> plot_scores(KCCA(2).fit_transform(views)).get_title()
    'Component 0: correlation 0.815'
    """
    keys, titles = zip(*[pick_view(scores, view) for view in views], strict=True)
    pair = Study.of_views([scores[key] for key in keys]).views
    require_component(component, pair[0].width)
    x, y = (rows[:, component] for rows in _sampled([v.source for v in pair], _MOST_BINNED_ROWS))
    correlation = metrics.correlations([x[:, None], y[:, None]])[0]
    ax, has_both = given_or_new(ax), ~np.isnan(x + y)
    x, y = x[has_both], y[has_both]
    if len(x) <= _MOST_POINTS:
        ax.scatter(x, y, **_dots(len(x)))
    else:
        ax.figure.colorbar(ax.hexbin(x, y, bins="log", mincnt=1), ax=ax, label="Sampled rows")
    label_axes(ax, *titles)
    ax.set_title(f"Component {component}: correlation {correlation:.3f}")
    return ax


@fill_docstring(ax_and_returns=AXES)
def plot_embedding(
    embedding: Any, labels: Any = None, *, components: tuple[int, int] = (0, 1), ax: Any = None
) -> Any:
    """Plot two columns of an embedding as points, coloured by label.

    Of more than 20,000 rows, a sample of that size is drawn.

    Parameters
    ----------
    embedding : array-like of shape (n_rows, n_components)
        The rows to draw, such as NCA's output or one view's scores, in memory or lazy.
    labels : array-like of shape (n_rows,), default=None
        What to colour each row by. Classes get a legend, and numbers or dates with many distinct
        values get a colour bar, with the name of a Series. None draws all rows in one colour.
    components : tuple of two int, default=(0, 1)
        The columns on the horizontal and the vertical axis, counted from 0.
    $ax_and_returns

    Examples
    --------
    >>> import numpy as np
    >>> from distmv.plotting import plot_embedding
    >>> points = np.array([[0.0, 0.0], [0.1, 0.2], [2.0, 2.0]])
    >>> ax = plot_embedding(points, ["cat", "cat", "dog"])
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['cat', 'dog']
    """
    study = Study.of({"embedding": embedding}, {"labels": labels})
    for component in components:
        require_component(component, study.views[0].width)
    points, *sampled = _sampled(study.sources, _MOST_POINTS)
    ax, (x, y) = given_or_new(ax), points[:, components].T
    columns = study.views[0].columns
    label_axes(ax, *[columns[k] if columns else f"Component {k}" for k in components])
    if not sampled:
        ax.scatter(x, y, **_dots(len(x)))
        return ax
    values = sampled[0].astype(str) if sampled[0].dtype.kind == "O" else sampled[0]
    classes, numbers = np.unique(values, return_inverse=True)
    most = _MOST_NAMED_CLASSES if values.dtype.kind in "iu" else 20  # more make a quantity
    if values.dtype.kind in "iufM" and len(classes) > most:
        _colour_by_quantity(ax, x, y, values, name_of(labels) or "Label")
        return ax
    if values.dtype.kind == "M":
        classes = np.datetime_as_string(classes, "auto")
    colours, named = _class_colours(np.bincount(numbers))
    ax.scatter(x, y, color=colours[numbers], **_dots(len(x)))
    names = {str(classes[number]): colours[number] for number in named}
    if unnamed := len(classes) - len(named):
        names[f"{unnamed:,} others"] = GREY
    _colour_key(ax, names, name_of(labels))
    return ax


def _colour_by_quantity(ax: Any, x: Array, y: Array, values: Array, title: str) -> None:
    """Rows with no value are grey."""
    dates, is_date = require("matplotlib.dates", "plot"), values.dtype.kind == "M"
    scale = require("matplotlib", "plot").colormaps["viridis"].with_extremes(bad=GREY)
    levels = dates.date2num(values) if is_date else values
    dots = ax.scatter(x, y, c=levels, cmap=scale, plotnonfinite=True, **_dots(len(x)))
    (bar := ax.figure.colorbar(dots, ax=ax)).set_label(title, parse_math=False)
    if is_date:
        bar.ax.yaxis_date()


def _class_colours(sizes: Array) -> tuple[Array, Array]:
    """Each class's colour, and the classes that have one of their own: all, or the largest."""
    maps = require("matplotlib", "plot").colormaps
    tables = ["tab10"] if len(sizes) <= 10 else ["tab20", "tab20b", "tab20c"]
    palette = np.vstack([maps[name].colors for name in tables])
    count = len(sizes) if len(sizes) <= _MOST_NAMED_CLASSES else 14  # tab20's greys come next
    named = np.sort(np.argsort(-sizes, kind="stable")[:count])
    colours = np.tile(GREY, (len(sizes), 1))
    colours[named] = palette[:count]
    return colours, named


def _colour_key(ax: Any, colours: dict[str, Any], title: str | None) -> None:
    patch = require("matplotlib.patches", "plot").Patch
    legend = ax.legend(
        [patch(color=colour) for colour in colours.values()],
        [""] * len(colours),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=math.ceil(len(colours) / 20),
        fontsize="medium" if len(colours) <= 10 else "x-small",
        handlelength=1,
        columnspacing=1,
        title=title,
    )
    legend.get_title().set_parse_math(False)
    for text, name in zip(legend.get_texts(), colours, strict=True):
        text.set(text=name, parse_math=False)
