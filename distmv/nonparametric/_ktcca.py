"""Kernel tensor canonical correlation analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from distmv._cca.criteria.tensor import TensorCCA
from distmv._cca.problem import Criterion, Solution
from distmv._data.views import View
from distmv._utils.notices import warn
from distmv._utils.parameters import integer, number
from distmv.nonparametric._kernel_model import KernelChoice, KernelModel


class KTCCA(KernelModel):
    """Kernel tensor CCA: a CP decomposition of the cross-moment tensor of the whitened views.

    The tensor is never formed. With an odd number of views its moments cannot see a symmetric
    signal. With two views it is a matrix, and the result is KCCA's. The other parameters and
    attributes are those of `KCCA`.

    Parameters
    ----------
    max_iter : int
        The most sweeps of alternating least squares.
    tol : float
        Stop once a sweep raises the fit by less than this share of it.

    Attributes
    ----------
    n_iter_ : int
    converged_ : bool
    cp_fit_ : float
        The squared norm of the fitted tensor, by which it lowers the squared error.
    """

    _solve_parameters = (*KernelModel._solve_parameters, "max_iter", "tol")
    _criterion_reads_rows = True

    def __init__(
        self,
        latent_dimensions: int = 1,
        *,
        c: float | Sequence[float | None] | None = None,
        kernel: KernelChoice | Sequence[KernelChoice] = "linear",
        gamma: float | Sequence[float | None] | None = None,
        degree: float | Sequence[float] = 3,
        coef0: float | Sequence[float] = 1,
        kernel_params: Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None = None,
        center: bool | Sequence[bool] = True,
        scale: bool | Sequence[bool] = False,
        solver: str = "auto",
        rank: int | str | Sequence[int | str] = "auto",
        landmarks: Sequence[int] | None = None,
        random_state: Any = 0,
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
        )
        self.max_iter = max_iter
        self.tol = tol

    def _criterion(self, n_views: int, seed: int) -> Criterion:
        return TensorCCA(seed, integer("max_iter", self.max_iter), number("tol", self.tol, 0))

    def _set_fitted(self, views: list[View], problem: Any, solution: Solution) -> None:
        super()._set_fitted(views, problem, solution)
        found = solution.report
        self.n_iter_, self.converged_, self.cp_fit_ = found.n_iter, found.converged, found.fit
        if not found.converged:
            warn(
                f"KTCCA did not converge in max_iter={self.max_iter} sweeps. Raise it or tol, or "
                "ask for fewer components.",
                ConvergenceWarning,
            )
