"""Kernel generalised canonical correlation analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distmv._cca.criteria.eigen import GeneralisedCCA
from distmv._cca.problem import Criterion
from distmv._estimators.docstrings import fill_docstring
from distmv._utils.parameters import number, per_view
from distmv.nonparametric._kernel_model import KERNEL_SECTIONS, KernelChoice, KernelModel


@fill_docstring(**KERNEL_SECTIONS)
class KGCCA(KernelModel):
    """Kernel generalised canonical correlation analysis (CCA) of two or more views.

    A view is a table of measurements, and all views describe the same samples, row by row. The
    model finds one representation of the samples that every view can predict well, and for each
    view the function that predicts it. The values of those functions are the view's scores. It
    suits many views, or views that should not all count equally. The default kernel gives linear
    functions, and other kernels give nonlinear ones.

    Call `fit` with a list of views, then `transform` for the scores of any rows, `score` for their
    correlation, or `predict` to fill in an absent view. Views may be larger than memory if they are
    Dask or Zarr arrays.

    Parameters
    ----------
    $parameters
    view_weights : list of float, of length n_views, default=None
        How much each view counts in the shared representation. Only the ratios matter, and none
        may be negative. A view of weight 0 has no say, but still gets scores. None weights all
        views equally.

    Attributes
    ----------
    $attributes
    $kernel_attributes

    See Also
    --------
    KCCA : Maximises the correlations between pairs of views.
    distmv.model_selection.GridSearchCV : Chooses `c` and `gamma` by cross-validation.

    Notes
    -----
    This is Carroll's criterion [1]_, which [2]_ calls MAXVAR, with kernels. Let `Kᵢ` be the centred
    kernel matrix of view i, `μᵢ` its weight, and `Bᵢ = c Kᵢ + (1 - c) Kᵢ²`. The representation `T`
    holds the leading eigenvectors of `Σ μᵢ Kᵢ Bᵢ⁻¹ Kᵢ`, a matrix that is never formed. The scores
    are `Kᵢ Bᵢ⁻¹ Kᵢ T`, scaled so that on the training rows they have mean 0 and variance 1.

    References
    ----------
    .. [1] J. D. Carroll (1968). Generalization of canonical correlation analysis to three or more
       sets of variables. Proceedings of the 76th Annual Convention of the American Psychological
       Association, 227-228.
    .. [2] J. R. Kettenring (1971). Canonical analysis of several sets of variables. Biometrika
       58(3), 433-451.

    Examples
    --------
    Three views share a hidden signal. The third has no say in the fit, yet on held-out rows its
    scores agree with the first's.

    >>> from distmv.datasets import make_shared_signal
    >>> from distmv.nonparametric import KGCCA
    >>> views, _ = make_shared_signal(400, n_views=3)
    >>> train, test = [view[:200] for view in views], [view[200:] for view in views]
    >>> model = KGCCA(2, kernel="rbf", view_weights=[1, 1, 0]).fit(train)
    >>> [scores.shape for scores in model.transform(test)]
    [(200, 2), (200, 2), (200, 2)]
    >>> round(model.score([test[0], None, test[2]]), 2)
    0.96
    """

    _solve_parameters = (*KernelModel._solve_parameters, "view_weights")

    def __init__(
        self,
        latent_dimensions: int = 1,
        *,
        c: float | str | Sequence[float | str | None] | None = "auto",
        kernel: KernelChoice | Sequence[KernelChoice] = "linear",
        gamma: float | Sequence[float | None] | None = None,
        degree: float | Sequence[float] = 3,
        coef0: float | Sequence[float] = 1,
        kernel_params: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
        center: bool | Sequence[bool] = True,
        scale: bool | str | Sequence[bool | str] = "auto",
        solver: str = "auto",
        rank: int | str | Sequence[int | str] = "auto",
        landmarks: Sequence[int] | None = None,
        random_state: Any = 0,
        missing: str = "error",
        view_weights: Sequence[float] | None = None,
    ) -> None:
        super().__init__(
            latent_dimensions,
            c=c,
            kernel=kernel,
            gamma=gamma,
            degree=degree,
            coef0=coef0,
            kernel_params=kernel_params,
            center=center,
            scale=scale,
            solver=solver,
            rank=rank,
            landmarks=landmarks,
            random_state=random_state,
            missing=missing,
        )
        self.view_weights = view_weights

    def _criterion(self, n_views: int, seed: int) -> Criterion:
        given = 1 if self.view_weights is None else self.view_weights
        weights = np.array(per_view("view_weights", given, n_views, number, 0))
        if not weights.any():
            raise ValueError("view_weights are all 0. At least one view needs a positive weight.")
        return GeneralisedCCA(seed, weights / weights.max())
