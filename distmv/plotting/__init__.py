"""Figures. Each draws on `ax`, or on a new figure, and returns the axes.

Long and lazy inputs are sampled, by a fixed seed. Names and labels are drawn as plain text.
"""

from distmv.plotting._columns import plot_importances, plot_intervals, plot_loadings
from distmv.plotting._correlations import plot_correlations, plot_significance
from distmv.plotting._fitting import plot_objective, plot_search
from distmv.plotting._rows import plot_embedding, plot_scores

__all__ = [
    "plot_correlations",
    "plot_embedding",
    "plot_importances",
    "plot_intervals",
    "plot_loadings",
    "plot_objective",
    "plot_scores",
    "plot_search",
    "plot_significance",
]
