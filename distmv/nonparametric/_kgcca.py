"""Kernel generalised canonical correlation analysis."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from distmv._cca.criteria.eigen import generalised_cca
from distmv._cca.problem import Criterion
from distmv._utils.parameters import number, per_view
from distmv.nonparametric._kernel_model import KernelChoice, KernelModel


class KGCCA(KernelModel):
    """Kernel generalised CCA: every view is fitted to one shared representation.

    That representation is the leading eigenvectors of `Q = Σ μᵢ Kᵢ Bᵢ⁻¹ Kᵢ`, which is never
    formed. The other parameters and the attributes are those of `KCCA`.

    Parameters
    ----------
    view_weights : list of float, or None for equal weights
        The μᵢ. A view of weight 0 gets scores, but has no say in the representation.
    """

    _solve_parameters = (*KernelModel._solve_parameters, "view_weights")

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
        )
        self.view_weights = view_weights

    def _criterion(self, n_views: int, seed: int) -> Criterion:
        given = 1 if self.view_weights is None else self.view_weights
        weights = np.array(per_view("view_weights", given, n_views, number, 0))
        if not weights.any():
            raise ValueError("view_weights are all 0. At least one view needs a positive weight.")
        return partial(generalised_cca, seed=seed, view_weights=weights / weights.max())
