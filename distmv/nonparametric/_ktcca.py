"""Kernel tensor canonical correlation analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from distmv._cca.criteria.tensor import TensorCCA
from distmv._cca.problem import Criterion, Solution
from distmv._data.study import Study
from distmv._estimators.docstrings import fill_docstring
from distmv._utils.notices import warn
from distmv._utils.parameters import integer, number
from distmv.nonparametric._kernel_model import KERNEL_SECTIONS, KernelChoice, KernelModel


@fill_docstring(**KERNEL_SECTIONS)
class KTCCA(KernelModel):
    """Kernel tensor canonical correlation analysis (CCA) of two or more views.

    A view is a table of measurements, and all views describe the same samples, row by row. The
    model finds a function of each view such that the product of all their values, called scores,
    has a large mean. It can therefore find structure that three or more views share only jointly,
    and that no pair of them shows. With two views it gives the result of `KCCA`.

    Parameters
    ----------
    $parameters
    max_iter : int, default=1000
        The most sweeps of alternating least squares. The fit warns if they are not enough.
    tol : float, default=1e-8
        The iteration stops once a sweep raises `cp_fit_` by less than this share of it.

    Attributes
    ----------
    $attributes
    $kernel_attributes
    n_iter_ : int
        The number of sweeps that were made.
    converged_ : bool
        Whether the iteration converged within `max_iter` sweeps.
    cp_fit_ : float
        The squared norm of the fitted tensor, which is how much it lowers the squared error.

    Notes
    -----
    The components are a CP decomposition of the cross-moment tensor of the whitened views [1]_,
    found without forming that tensor. The result is a local optimum. With an odd number of views,
    the moments cannot see a signal that is symmetric about its mean. Moments of high order also
    favour single unusual rows, so a `c` that you give must be strong enough to pass them over.

    References
    ----------
    .. [1] Y. Luo, D. Tao, K. Ramamohanarao, C. Xu and Y. Wen (2015). Tensor canonical correlation
       analysis for multi-view dimension reduction. IEEE Transactions on Knowledge and Data
       Engineering 27(11), 3111-3124.

    Examples
    --------
    Each view hides a sign among noise, and the third sign is the product of the other two. No two
    views are related, but the model finds the first column of each.

    >>> import numpy as np
    >>> from distmv.nonparametric import KTCCA
    >>> rng = np.random.default_rng(0)
    >>> a, b = rng.choice([-1.0, 1.0], (2, 500, 1))
    >>> views = [np.hstack([sign, rng.standard_normal((500, 2))]) for sign in (a, b, a * b)]
    >>> model = KTCCA().fit(views)
    >>> [abs(weights[:, 0]).round().tolist() for weights in model.weights]
    [[1.0, 0.0, 0.0], [1.0, 0.0, 0.0], [1.0, 0.0, 0.0]]
    """

    _solve_parameters = (*KernelModel._solve_parameters, "max_iter", "tol")
    _criterion_passes = 6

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
        max_iter: int = 1000,
        tol: float = 1e-8,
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
        self.max_iter = max_iter
        self.tol = tol

    def _criterion(self, n_views: int, seed: int) -> Criterion:
        return TensorCCA(seed, integer("max_iter", self.max_iter), number("tol", self.tol, 0))

    def _set_fitted(self, study: Study, problem: Any, solution: Solution) -> None:
        super()._set_fitted(study, problem, solution)
        found = solution.report
        self.n_iter_, self.converged_, self.cp_fit_ = found.n_iter, found.converged, found.fit
        if not found.converged:
            warn(
                f"KTCCA did not converge in max_iter={self.max_iter} sweeps. Raise it or tol, or "
                "ask for fewer components.",
                ConvergenceWarning,
            )
