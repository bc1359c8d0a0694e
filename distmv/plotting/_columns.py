"""Figures of the columns that carry a component."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distmv import metrics
from distmv._data.views import is_instance
from distmv._estimators.docstrings import fill_docstring
from distmv._utils.arrays import Array
from distmv._utils.parameters import integer
from distmv.plotting._axes import (
    AXES,
    given_or_new,
    label_axes,
    legend_above,
    name_of,
    pick_view,
    require_component,
)
from distmv.plotting._fields import draw_map, is_map, point_names


@fill_docstring(ax_and_returns=AXES)
def plot_loadings(
    view: Any,
    scores: Any,
    component: int = 0,
    *,
    confounds: Any = None,
    columns: Sequence[str] | None = None,
    top: int = 20,
    ax: Any = None,
) -> Any:
    """Plot the columns of one view that correlate most with a component, as bars.

    A field on a grid of two dimensions is drawn whole, as a map. Of a field with more, pass one
    level, as in `field.sel(depth=0)`.

    Parameters
    ----------
    view : array-like of shape (n_rows, n_columns)
        One view, which may be a field, in memory or lazy. All its rows are used.
    scores : array-like of shape (n_rows, n_components)
        The scores of the same rows.
    component : int, default=0
        The component to draw, counted from 0.
    confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
        Variables whose effects are to be removed from the columns, as they were in the fit.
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
    (loadings,) = metrics.loadings({"view": view}, {"view": scores}, confounds=confounds).values()
    require_component(component, loadings.shape[-1])
    ax, title = given_or_new(ax), f"Correlation with component {component}"
    if is_map(loadings):
        draw_map(ax, loadings[..., component], title)
    else:
        values, names = _by_column(loadings, component), _names_of(loadings, columns)
        _bars(ax, values, names, top).axvline(0, color="black", linewidth=0.8)
        label_axes(ax, title)
    ax.set_title(name_of(view) or ax.get_title(), parse_math=False)
    return ax


@fill_docstring(ax_and_returns=AXES)
def plot_intervals(
    result: Any, view: Any = 0, component: int = 0, *, top: int = 20, ax: Any = None
) -> Any:
    """Plot one view's largest loadings with their intervals.

    Those whose interval leaves out 0 are filled and coloured. A field on a grid of two dimensions
    is drawn whole, as a map, and is dotted where its interval leaves out 0.

    Parameters
    ----------
    result : BootstrapResult
        What `distmv.model_selection.bootstrap` gave.
    view : int or str, default=0
        The name or the position of the view to draw.
    component : int, default=0
        The component to draw, counted from 0.
    top : int, default=20
        How many columns to show, by the size of their loading, whatever its sign.
    $ax_and_returns

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from distmv.model_selection import bootstrap
    >>> from distmv.nonparametric import KCCA
    >>> from distmv.plotting import plot_intervals
    >>> rng = np.random.default_rng(0)
    >>> rna, protein = rng.standard_normal((300, 1)) * [0, 2, 0] + rng.standard_normal((2, 300, 3))
    >>> views = {"rna": pd.DataFrame(rna, columns=["CD4", "CD8A", "ACTB"]), "protein": protein}
    >>> ax = plot_intervals(bootstrap(KCCA(), views), "rna", top=1)
    >>> ax.get_ylabel(), ax.get_yticklabels()[0].get_text()
    ('rna', 'CD8A')
    """
    key, name = pick_view(result.loadings, view)
    loadings, low, high = (own[key] for own in (result.loadings, result.low, result.high))
    require_component(component, loadings.shape[-1])
    ax, level = given_or_new(ax), f"{100 * result.confidence:g}% interval"
    if is_map(loadings):
        is_stable = ((low > 0) | (high < 0))[..., component]
        title = f"Correlation of {name} with component {component}"
        draw_map(ax, loadings[..., component], title, {f"{level} leaves out 0": is_stable})
        return ax
    shown = _largest(_by_column(loadings, component), top)
    values, low, high = (_by_column(own, component)[shown] for own in (loadings, low, high))
    places, is_stable = np.arange(len(shown)), (low > 0) | (high < 0)
    ax.axvline(0, color="black", linewidth=0.8)
    kinds = {"leaves out 0": (is_stable, "C0", "C0"), "includes 0": (~is_stable, "0.5", "white")}
    for label, (chosen, colour, face) in kinds.items():
        if chosen.any():
            reach = np.array([values - low, high - values])[:, chosen]
            style = {"color": colour, "markerfacecolor": face, "label": f"{level} {label}"}
            ax.errorbar(values[chosen], places[chosen], xerr=reach, fmt="o", markersize=5, **style)
    _name_rows(ax, _names_of(loadings, None), shown)
    label_axes(ax, f"Correlation with component {component}", name)
    legend_above(ax)
    return ax


@fill_docstring(ax_and_returns=AXES)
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
    ax = _bars(given_or_new(ax), shares, _column_names(given, len(shares)), top)
    ax.set_xlabel("Share of the learned distance")
    return ax


def _column_names(given: Sequence[str] | None, width: int) -> list[Any]:
    names = list(range(width) if given is None else given)
    if len(names) != width:
        raise ValueError(f"There are {len(names)} names for {width} columns.")
    return names


def _names_of(loadings: Any, given: Sequence[str] | None) -> list[Any]:
    """One for each of `_by_column`."""
    if given is None and is_instance(loadings, "xarray", "DataArray"):
        return point_names(loadings[..., 0])
    labels = getattr(loadings, "index", None) if given is None else given
    return _column_names(labels, math.prod(loadings.shape[:-1]))


def _by_column(loadings: Any, component: int) -> Array:
    return np.asarray(loadings)[..., component].ravel()


def _largest(values: Array, top: int) -> Array:
    """The places of the `top` largest values whatever their sign, in rising order."""
    shown = np.argsort(-np.abs(values), kind="stable")[: integer("top", top)]
    shown = shown[~np.isnan(values[shown])]
    return np.asarray(shown[np.argsort(values[shown])])


def _name_rows(ax: Any, names: list[Any], shown: Array) -> None:
    ax.set_yticks(range(len(shown)), [str(names[column]) for column in shown], parse_math=False)
    ax.set_ylim(-0.7, len(shown) - 0.3)


def _bars(ax: Any, values: Array, names: list[Any], top: int) -> Any:
    shown = _largest(values, top)
    ax.barh(range(len(shown)), values[shown], color=np.where(values[shown] < 0, "C3", "C0"))
    _name_rows(ax, names, shown)
    return ax
