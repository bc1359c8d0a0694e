"""cca-zoo, set up to solve the same problems as distmv."""

import numpy as np


def zoo():
    """cca-zoo, without the feature importances that it adds to each fit."""
    import cca_zoo.linear
    import cca_zoo.model_selection
    import cca_zoo.nonparametric

    def no_importances(self, views, *arguments, **options):
        return [np.zeros(view.shape[1]) for view in views]

    for module in (cca_zoo.linear, cca_zoo.nonparametric):
        for model in vars(module).values():
            if hasattr(model, "_feature_importances"):
                model._feature_importances = no_importances
    return cca_zoo


def shrinkage(c: float, n_rows: int) -> float:
    """cca-zoo's s, from s / (1 - s) = c / ((1 - c)(n - 1))."""
    return c / (c + (1 - c) * (n_rows - 1))
