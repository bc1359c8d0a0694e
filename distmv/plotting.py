"""Figures. Each draws on `ax`, or on a new figure, and returns the axes.

Long and lazy inputs are sampled, by a fixed seed. Names and labels are drawn as plain text.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distmv import metrics
from distmv._blocks.runner import gather_rows
from distmv._data.study import Study
from distmv._data.summary import sample_row_numbers
from distmv._data.views import as_view
from distmv._utils.arrays import Array
from distmv._utils.extras import require

__all__ = [
    "plot_correlations",
    "plot_embedding",
    "plot_loadings",
    "plot_objective",
    "plot_scores",
    "plot_search",
]

_MOST_POINTS, _MOST_BINNED_ROWS, _MOST_NAMED_CLASSES = 20_000, 500_000, 60
_OTHERS = (0.8, 0.8, 0.8)


def _axes(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def _sampled(sources: list[Any], most: int) -> list[Any]:
    return gather_rows(sources, sample_row_numbers(sources[0].shape[0], most, 0))


def _dots(count: int) -> dict[str, Any]:
    return {"s": float(np.clip(20_000 / count, 2, 25)), "linewidths": 0, "alpha": 0.7}


def _require_component(component: int, width: int) -> None:
    if not 0 <= component < width:
        raise ValueError(f"There is no component {component}: they run from 0 to {width - 1}.")


def plot_scores(
    scores: Sequence[Any], component: int = 0, *, views: tuple[int, int] = (0, 1), ax: Any = None
) -> Any:
    """One component's scores in one view against another's: points, or a density if many."""
    pair = Study.of_views([scores[view] for view in views]).views
    _require_component(component, pair[0].width)
    x, y = (rows[:, component] for rows in _sampled([v.source for v in pair], _MOST_BINNED_ROWS))
    ax = _axes(ax)
    if len(x) <= _MOST_POINTS:
        ax.scatter(x, y, **_dots(len(x)))
    else:
        ax.figure.colorbar(ax.hexbin(x, y, bins="log", mincnt=1), ax=ax, label="Sampled rows")
    correlation = metrics.correlations([x[:, None], y[:, None]])[0]
    ax.set(xlabel=f"View {views[0]}", ylabel=f"View {views[1]}")
    ax.set_title(f"Component {component}: correlation {correlation:.3f}")
    return ax


def plot_correlations(model: Any, held_out: Sequence[Any], *, ax: Any = None) -> Any:
    """Each component's training correlation beside its correlation on the views `held_out`."""
    model = getattr(model, "best_estimator_", model)
    tested, ax = metrics.correlations(model.transform(held_out)), _axes(ax)
    ax.plot(model.correlations_, "o-", label="Training")
    ax.plot(tested, "s-", label="Held out")
    ax.set(xlabel="Component", ylabel="Correlation", ylim=(min(0, tested.min() - 0.05), 1.03))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


def plot_embedding(
    embedding: Any, labels: Any = None, *, components: tuple[int, int] = (0, 1), ax: Any = None
) -> Any:
    """Two columns of an array of shape (n_rows, n_components), coloured by label."""
    study = Study.of({"embedding": embedding}, {"labels": labels})
    for component in components:
        _require_component(component, study.views[0].width)
    points, *sampled = _sampled(study.sources, _MOST_POINTS)
    ax, (x, y) = _axes(ax), points[:, components].T
    ax.set(xlabel=f"Component {components[0]}", ylabel=f"Component {components[1]}")
    if not sampled:
        ax.scatter(x, y, **_dots(len(x)))
        return ax
    values = sampled[0].astype(str) if sampled[0].dtype.kind == "O" else sampled[0]
    classes, numbers = np.unique(values, return_inverse=True)
    most = _MOST_NAMED_CLASSES if values.dtype.kind in "iu" else 20  # more make a quantity
    if values.dtype.kind in "iufM" and len(classes) > most:
        _colour_by_quantity(ax, x, y, values)
        return ax
    if values.dtype.kind == "M":
        classes = np.datetime_as_string(classes, "auto")
    colours, named = _class_colours(np.bincount(numbers))
    ax.scatter(x, y, color=colours[numbers], **_dots(len(x)))
    names = {str(classes[number]): colours[number] for number in named}
    if unnamed := len(classes) - len(named):
        names[f"{unnamed:,} others"] = _OTHERS
    _colour_key(ax, names)
    return ax


def _colour_by_quantity(ax: Any, x: Array, y: Array, values: Array) -> None:
    """Rows with no value are grey."""
    dates, is_date = require("matplotlib.dates", "plot"), values.dtype.kind == "M"
    scale = require("matplotlib", "plot").colormaps["viridis"].with_extremes(bad=_OTHERS)
    levels = dates.date2num(values) if is_date else values
    dots = ax.scatter(x, y, c=levels, cmap=scale, plotnonfinite=True, **_dots(len(x)))
    bar = ax.figure.colorbar(dots, ax=ax, label="Label")
    if is_date:
        bar.ax.yaxis_date()


def _class_colours(sizes: Array) -> tuple[Array, Array]:
    """Each class's colour, and the classes that have one of their own: all, or the largest."""
    maps = require("matplotlib", "plot").colormaps
    tables = ["tab10"] if len(sizes) <= 10 else ["tab20", "tab20b", "tab20c"]
    palette = np.vstack([maps[name].colors for name in tables])
    count = len(sizes) if len(sizes) <= _MOST_NAMED_CLASSES else 14  # tab20's greys come next
    named = np.sort(np.argsort(-sizes, kind="stable")[:count])
    colours = np.tile(_OTHERS, (len(sizes), 1))
    colours[named] = palette[:count]
    return colours, named


def _colour_key(ax: Any, colours: dict[str, Any]) -> None:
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
    )
    for text, name in zip(legend.get_texts(), colours, strict=True):
        text.set(text=name, parse_math=False)


def plot_objective(model: Any, *, ax: Any = None) -> Any:
    """NCA's objective at each iteration."""
    check_is_fitted(model := getattr(model, "best_estimator_", model))
    ax = _axes(ax)
    ax.plot(model.objective_curve_, ".-")
    ax.set(xlabel="Iteration", ylabel="Objective")
    ax.locator_params(axis="x", integer=True)
    return ax


def plot_search(
    search: Any,
    x: str | None = None,
    y: str | None = None,
    *,
    metric: str = "score",
    ax: Any = None,
) -> Any:
    """A heat map of the mean held-out score over two parameters, at the best of any others."""
    check_is_fitted(search)
    params, scores = search.cv_results_["params"], search.cv_results_[f"mean_test_{metric}"]
    names = sorted({name for candidate in params for name in candidate})
    if unknown := {x, y} - {None, *names}:
        raise ValueError(f"The search has no parameter {unknown.pop()!r}. It has {names}.")
    spare = iter(name for name in names if name not in (x, y))
    x, y = x or next(spare, ""), y or next(spare, "")
    (rows, row_names), (columns, column_names) = (_levels(params, name) for name in (y, x))
    table = np.full((len(row_names), len(column_names)), np.nan)
    np.fmax.at(table, (rows, columns), scores)

    ax = _axes(ax)
    image = ax.imshow(table, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=f"Mean held-out {metric}")
    turn = 90 if sum(len(name) + 2 for name in column_names) > 36 else 0
    for axis, names, rotation in ((ax.xaxis, column_names, turn), (ax.yaxis, row_names, 0)):
        step = math.ceil(len(names) / 16)
        axis.set_ticks(
            range(0, len(names), step), names[::step], rotation=rotation, parse_math=False
        )
    ax.set(xlabel=x, ylabel=y)
    for (row, column), score in np.ndenumerate(table if max(table.shape) <= 10 else []):
        if np.isfinite(score):
            colour = "black" if image.norm(score) > 0.6 else "white"
            ax.text(column, row, f"{score:.3f}", ha="center", va="center", color=colour)
    return ax


def _levels(params: list[dict[str, Any]], name: str) -> tuple[list[int], list[str]]:
    """Each candidate's place among the values of a parameter, and those values as text."""
    values = [candidate.get(name, "") for candidate in params]
    levels = list({str(value): value for value in values}.values())
    levels.sort(key=lambda value: value if isinstance(value, Real) else -math.inf)
    texts = list(map(str, levels))
    short = [f"{value:.3g}" if isinstance(value, float) else str(value) for value in levels]
    distinct = len(set(short)) == len(short)
    return [texts.index(str(value)) for value in values], short if distinct else texts


def plot_loadings(
    view: Any,
    scores: Any,
    component: int = 0,
    *,
    columns: Sequence[str] | None = None,
    top: int = 20,
    ax: Any = None,
) -> Any:
    """The `top` columns of one view that correlate most with a component of its scores.

    `columns` defaults to the names in the frame or the store.
    """
    checked = as_view(view, "view")
    names = list(columns if columns is not None else checked.columns or range(checked.width))
    if len(names) != checked.width:
        raise ValueError(f"There are {len(names)} names for {checked.width} columns.")
    loadings = np.asarray(metrics.loadings([checked], [scores])[0])
    _require_component(component, loadings.shape[1])
    values = loadings[:, component]
    shown = np.argsort(-np.abs(values), kind="stable")[:top]
    shown, ax = shown[np.argsort(values[shown])], _axes(ax)
    ax.barh(range(len(shown)), values[shown], color=np.where(values[shown] < 0, "C3", "C0"))
    ax.set_yticks(range(len(shown)), [str(names[column]) for column in shown], parse_math=False)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(f"Correlation with component {component}")
    return ax
