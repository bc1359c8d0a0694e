"""Figures of how well each component holds out."""

from typing import Any

import numpy as np

from distmv import metrics
from distmv._estimators.docstrings import fill_docstring
from distmv.plotting._axes import AXES, given_or_new, legend_above

_LEVEL, _MOST_LEVEL_LABELS = 0.05, 6


@fill_docstring(ax_and_returns=AXES)
def plot_correlations(model: Any, held_out: Any, *, confounds: Any = None, ax: Any = None) -> Any:
    """Plot each component's training correlation beside its correlation on held-out rows.

    A wide gap between the two lines means that the model overfits.

    Parameters
    ----------
    model : multi-view estimator or search
        The fitted model, or a fitted search, whose best estimator is then used.
    held_out : list or dict of array-like of shape (n_rows, n_columns)
        The views of rows that the fit did not see.
    confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
        The confounds of those rows, if the model was fitted with any.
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
    options = {} if confounds is None else {"confounds": confounds}
    tested, ax = metrics.correlations(model.transform(held_out, **options)), given_or_new(ax)
    ax.plot(model.correlations_, "o-", label="Training")
    ax.plot(tested, "s-", label="Held out")
    ax.set(xlabel="Component", ylabel="Correlation", ylim=(min(0, tested.min() - 0.05), 1.03))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


@fill_docstring(ax_and_returns=AXES)
def plot_significance(result: Any, *, ax: Any = None) -> Any:
    """Plot each component's held-out correlation, with its p-value and the band of chance.

    A point is filled if its p-value is at most 0.05. The test weighs more evidence than the
    held-out correlation, so a point near the edge of the band may be filled or not on either side.

    Parameters
    ----------
    result : PermutationResult
        What `distmv.model_selection.permutation_test` gave.
    $ax_and_returns

    Examples
    --------
    >>> import numpy as np
    >>> from distmv.model_selection import permutation_test
    >>> from distmv.nonparametric import KCCA
    >>> from distmv.plotting import plot_significance
    >>> rng = np.random.default_rng(0)
    >>> views = list(rng.standard_normal((300, 1)) + rng.standard_normal((2, 300, 4)))
    >>> ax = plot_significance(permutation_test(KCCA(2), views))
    >>> ax.texts[0].get_text()
    'p = 0.001'
    """
    ax, correlations, bound = given_or_new(ax), result.correlations, result.null_bound
    components, is_real = np.arange(count := len(correlations)), result.pvalues <= _LEVEL
    if bound is not None:
        edges, label = np.arange(count + 1) - 0.5, "95% of unrelated views"
        ax.stairs(bound, edges, baseline=-bound, fill=True, color="0.88", label=label)
    ax.axhline(0, color="black", linewidth=0.8)
    kinds = {f"p ≤ {_LEVEL}": (is_real, "C0"), f"p > {_LEVEL}": (~is_real, "white")}
    for label, (chosen, face) in kinds.items():
        if chosen.any():
            points = components[chosen], correlations[chosen]
            ax.plot(*points, "o", color="C0", markerfacecolor=face, markersize=7, label=label)
    is_crowded = count > _MOST_LEVEL_LABELS
    for component, correlation, pvalue in zip(
        components, correlations, result.pvalues, strict=True
    ):
        ax.annotate(
            f"p = {pvalue:.2g}",
            (component, correlation),
            xytext=(0, 8),
            textcoords="offset points",
            ha="center",
            va="bottom",
            fontsize="small",
            rotation=90 * is_crowded,
        )
    low = min(correlations.min(), 0 if bound is None else -bound.max())
    high = max(correlations.max(), 0 if bound is None else bound.max(), 0.01)
    limits = low - 0.05 * (high - low), high + (0.38 if is_crowded else 0.15) * (high - low)
    ax.set(xlabel="Component", ylabel="Held-out correlation", xlim=(-0.5, count - 0.5), ylim=limits)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    legend_above(ax)
    return ax
