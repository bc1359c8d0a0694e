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
from distmv._estimators.docstrings import fill_docstring
from distmv._utils.arrays import Array
from distmv._utils.extras import require

__all__ = [
    "plot_correlations",
    "plot_embedding",
    "plot_importances",
    "plot_loadings",
    "plot_objective",
    "plot_scores",
    "plot_search",
]

_MOST_POINTS, _MOST_BINNED_ROWS, _MOST_NAMED_CLASSES = 20_000, 500_000, 60
_OTHERS = (0.8, 0.8, 0.8)

_AXES = """
    ax : matplotlib.axes.Axes or None, default=None
        The axes to draw on. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
"""


def _axes(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]


def _sampled(sources: list[Any], most: int) -> list[Any]:
    return gather_rows(sources, sample_row_numbers(sources[0].shape[0], most, 0))


def _dots(count: int) -> dict[str, Any]:
    return {"s": float(np.clip(20_000 / count, 2, 25)), "linewidths": 0, "alpha": 0.7}


def _require_component(component: int, width: int) -> None:
    if not 0 <= component < width:
        raise ValueError(f"There is no component {component}: they run from 0 to {width - 1}.")


@fill_docstring(ax_and_returns=_AXES)
def plot_scores(
    scores: Sequence[Any], component: int = 0, *, views: tuple[int, int] = (0, 1), ax: Any = None
) -> Any:
    """Plot one component's scores in one view against those in another.

    Up to 20,000 rows are drawn as points, and more as a density of at most 500,000 sampled rows.
    The title gives the correlation of the rows that are drawn.

    Parameters
    ----------
    scores : list of array-like of shape (n_rows, n_components)
        The scores of each view, as `transform` gives them, in memory or lazy.
    component : int, default=0
        The component to draw, counted from 0.
    views : tuple of two int, default=(0, 1)
        The positions in `scores` of the views on the horizontal and the vertical axis.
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


@fill_docstring(ax_and_returns=_AXES)
def plot_correlations(model: Any, held_out: Sequence[Any], *, ax: Any = None) -> Any:
    """Plot each component's training correlation beside its correlation on held-out rows.

    A wide gap between the two lines means that the model overfits.

    Parameters
    ----------
    model : multi-view estimator or search
        The fitted model, or a fitted search, whose best estimator is then used.
    held_out : list of array-like of shape (n_rows, n_columns)
        The views of rows that the fit did not see.
    $ax_and_returns

    Examples
    --------
    >>> from distmv.datasets import load_digit_halves
    >>> from distmv.nonparametric import KCCA
    >>> from distmv.plotting import plot_correlations
    >>> views, _ = load_digit_halves()
    >>> model = KCCA(3, c=None, scale=False).fit([view[:100] for view in views])
    >>> ax = plot_correlations(model, [view[100:] for view in views])
    >>> for line in ax.lines:
    ...     print(line.get_label(), line.get_ydata().round(2))
    Training [0.93 0.93 0.9 ]
    Held out [0.54 0.51 0.31]
    """
    model = getattr(model, "best_estimator_", model)
    tested, ax = metrics.correlations(model.transform(held_out)), _axes(ax)
    ax.plot(model.correlations_, "o-", label="Training")
    ax.plot(tested, "s-", label="Held out")
    ax.set(xlabel="Component", ylabel="Correlation", ylim=(min(0, tested.min() - 0.05), 1.03))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


@fill_docstring(ax_and_returns=_AXES)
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
        values get a colour bar. None draws all rows in one colour.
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


@fill_docstring(ax_and_returns=_AXES)
def plot_objective(model: Any, *, ax: Any = None) -> Any:
    """Plot NCA's objective at each iteration.

    A curve that is still rising at its end calls for a larger `max_iter`.

    Parameters
    ----------
    model : NeighborhoodComponentsAnalysis, NCAClassifier or search
        The fitted model, or a fitted search, whose best estimator is then used.
    $ax_and_returns

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from distmv.neighbors import NeighborhoodComponentsAnalysis
    >>> from distmv.plotting import plot_objective
    >>> model = NeighborhoodComponentsAnalysis(2).fit(*load_wine(return_X_y=True))
    >>> curve = plot_objective(model).lines[0].get_ydata()
    >>> print(curve[0].round(), curve[-1].round())
    68.0 169.0
    """
    check_is_fitted(model := getattr(model, "best_estimator_", model))
    ax = _axes(ax)
    ax.plot(model.objective_curve_, ".-")
    ax.set(xlabel="Iteration", ylabel="Objective")
    ax.locator_params(axis="x", integer=True)
    return ax


@fill_docstring(ax_and_returns=_AXES)
def plot_search(
    search: Any,
    x: str | None = None,
    y: str | None = None,
    *,
    metric: str = "score",
    ax: Any = None,
) -> Any:
    """Plot a search's mean held-out score over two parameters, as a heat map.

    If more parameters were searched, each cell shows the best score over the others.

    Parameters
    ----------
    search : GridSearchCV or RandomizedSearchCV
        The fitted search.
    x : str or None, default=None
        The parameter on the horizontal axis. None takes the first in alphabetical order that is not
        `y`.
    y : str or None, default=None
        The parameter on the vertical axis. None takes the next, if there is one.
    metric : str, default="score"
        The name of the score to show, if the search had several.
    $ax_and_returns

    Examples
    --------
    >>> from distmv.datasets import load_digit_halves
    >>> from distmv.model_selection import GridSearchCV
    >>> from distmv.nonparametric import KCCA
    >>> from distmv.plotting import plot_search
    >>> views, _ = load_digit_halves()
    >>> search = GridSearchCV(KCCA(), {"c": [0.1, 1], "latent_dimensions": [1, 4]}).fit(views)
    >>> ax = plot_search(search)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('c', 'latent_dimensions')
    """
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
    ax.figure.colorbar(image, ax=ax).set_label(f"Mean held-out {metric}", parse_math=False)
    turn = 90 if sum(len(name) + 2 for name in column_names) > 36 else 0
    for axis, names, rotation in ((ax.xaxis, column_names, turn), (ax.yaxis, row_names, 0)):
        step = math.ceil(len(names) / 16)
        axis.set_ticks(
            range(0, len(names), step), names[::step], rotation=rotation, parse_math=False
        )
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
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


@fill_docstring(ax_and_returns=_AXES)
def plot_loadings(
    view: Any,
    scores: Any,
    component: int = 0,
    *,
    columns: Sequence[str] | None = None,
    top: int = 20,
    ax: Any = None,
) -> Any:
    """Plot the columns of one view that correlate most with a component, as bars.

    Parameters
    ----------
    view : array-like of shape (n_rows, n_columns)
        One view, in memory or lazy. All its rows are used.
    scores : array-like of shape (n_rows, n_components)
        The scores of the same rows.
    component : int, default=0
        The component to draw, counted from 0.
    columns : list of str, of length n_columns, default=None
        The names of the columns. None takes those of the frame or the store, or else their numbers.
    top : int, default=20
        How many columns to show, by the size of their correlation, whatever its sign.
    $ax_and_returns

    Examples
    --------
    The score is weight less age, so height is left out.

    >>> import numpy as np
    >>> from distmv.plotting import plot_loadings
    >>> view = np.random.default_rng(0).standard_normal((100, 3))
    >>> scores = view[:, [2]] - view[:, [0]]
    >>> ax = plot_loadings(view, scores, columns=["age", "height", "weight"], top=2)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['age', 'weight']
    """
    checked = as_view(view, "view")
    names = _column_names(checked.columns if columns is None else columns, checked.width)
    loadings = np.asarray(metrics.loadings([checked], [scores])[0])
    _require_component(component, loadings.shape[1])
    ax = _bars(_axes(ax), loadings[:, component], names, top)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(f"Correlation with component {component}")
    return ax


@fill_docstring(ax_and_returns=_AXES)
def plot_importances(
    model: Any, *, columns: Sequence[str] | None = None, top: int = 20, ax: Any = None
) -> Any:
    """Plot the columns that count most in NCA's distance, as bars.

    Parameters
    ----------
    model : NeighborhoodComponentsAnalysis, NCAClassifier or search
        The fitted model, or a fitted search, whose best estimator is then used.
    columns : list of str, of length n_columns, default=None
        The names of the columns. None takes those that the fit saw, or else their numbers.
    top : int, default=20
        How many columns to show, by their `feature_importances_`.
    $ax_and_returns

    Examples
    --------
    The class depends on age alone, whatever the units of the other columns.

    >>> import numpy as np
    >>> from distmv.neighbors import NeighborhoodComponentsAnalysis
    >>> from distmv.plotting import plot_importances
    >>> X = np.random.default_rng(0).standard_normal((100, 3)) * [1, 10, 100]
    >>> model = NeighborhoodComponentsAnalysis().fit(X, X[:, 0] > 0)
    >>> ax = plot_importances(model, columns=["age", "height", "weight"], top=1)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['age']
    """
    check_is_fitted(model := getattr(model, "best_estimator_", model))
    shares = model.feature_importances_
    given = getattr(model, "feature_names_in_", None) if columns is None else columns
    ax = _bars(_axes(ax), shares, _column_names(given, len(shares)), top)
    ax.set_xlabel("Share of the learned distance")
    return ax


def _column_names(given: Sequence[str] | None, width: int) -> list[Any]:
    names = list(range(width) if given is None else given)
    if len(names) != width:
        raise ValueError(f"There are {len(names)} names for {width} columns.")
    return names


def _bars(ax: Any, values: Array, names: list[Any], top: int) -> Any:
    """The `top` largest values, whatever their sign."""
    shown = np.argsort(-np.abs(values), kind="stable")[:top]
    shown = shown[np.argsort(values[shown])]
    ax.barh(range(len(shown)), values[shown], color=np.where(values[shown] < 0, "C3", "C0"))
    ax.set_yticks(range(len(shown)), [str(names[column]) for column in shown], parse_math=False)
    return ax
