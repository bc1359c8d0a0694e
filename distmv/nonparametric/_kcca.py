"""Kernel canonical correlation analysis."""

from distmv.nonparametric._kernel_model import KernelModel


class KCCA(KernelModel):
    """Kernel CCA of two or more views.

    With each kernel K centred in feature space, it solves `A α = ρ B α`, where A holds the blocks
    `Kᵢ Kⱼ` for i ≠ j and B the blocks `c Kᵢ + (1 - c) Kᵢ²`. Every parameter from `c` to `scale`,
    and `rank`, takes one value or a list with one for each view.

    Parameters
    ----------
    latent_dimensions : int
        The number of components.
    c : float in [0, 1] or None
        Regularisation. None is 0.1 on the kernel scaled to a mean diagonal of 1.
    kernel : str or callable
        A kernel name of scikit-learn's, "precomputed", or `k(X, Y, **kernel_params)`, which maps
        blocks of shapes (a, n_columns) and (b, n_columns) to shape (a, b).
    gamma : float or None
        None comes from the data: one over the median distance (squared, for "rbf") for kernels
        that decay, and one over the mean squared norm for "poly" and "sigmoid".
    degree, coef0 : float
        As in scikit-learn's kernels.
    kernel_params : dict or None
        Keyword arguments of a callable kernel.
    center, scale : bool
        Subtract column means (never for chi-squared kernels); divide by column deviations.
    solver : {"auto", "exact", "nystroem", "randomized"}
        "auto" is exact for linear kernels, and for others while that takes seconds.
    rank : int or "auto"
        The number of landmarks, or of columns in the sketch.
    landmarks : array of shape (n_landmarks,) or None
        Row numbers to use in place of a random sample.
    random_state : int, RandomState or None

    Attributes
    ----------
    correlations_ : array of shape (latent_dimensions,)
        The mean pairwise training correlation of each component.
    solver_ : str
    gamma_ : list of float, with None for a kernel that has no gamma
    kernel_residual_ : array of shape (n_views,)
        The share of each centred kernel's trace that the approximation leaves out.
    landmarks_ : list of arrays of row numbers, with None for a view that has no landmarks
        The rows that `weights` refers to. Redundant landmarks are dropped.
    """
