"""Figures of the course of a fit or of a search."""

import math
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from distmv._estimators.docstrings import fill_docstring
from distmv.plotting._axes import (
    AXES,
    given_or_new,
    label_axes,
)


@fill_docstring(ax_and_returns=AXES)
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
    >>> len(curve) == model.n_iter_ + 1, bool(curve[-1] > curve[0])
    (True, True)
    """
    check_is_fitted(model := getattr(model, "best_estimator_", model))
    ax = given_or_new(ax)
    ax.plot(model.objective_curve_, ".-")
    ax.set(xlabel="Iteration", ylabel="Objective")
    ax.locator_params(axis="x", integer=True)
    return ax


@fill_docstring(ax_and_returns=AXES)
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

    ax = given_or_new(ax)
    image = ax.imshow(table, origin="lower", aspect="auto")
    ax.figure.colorbar(image, ax=ax).set_label(f"Mean held-out {metric}", parse_math=False)
    turn = 90 if sum(len(name) + 2 for name in column_names) > 36 else 0
    for axis, names, rotation in ((ax.xaxis, column_names, turn), (ax.yaxis, row_names, 0)):
        step = math.ceil(len(names) / 16)
        axis.set_ticks(
            range(0, len(names), step), names[::step], rotation=rotation, parse_math=False
        )
    label_axes(ax, x, y)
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
