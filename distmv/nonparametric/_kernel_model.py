"""The parameters and the fit that the kernel models share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distmv._data.views import View
from distmv._methods.kernel_choice import KernelSettings
from distmv._methods.kernel_fit import FitSettings, build_problem, sample_kernels
from distmv._methods.kernel_plan import KernelPlan
from distmv._methods.problem import Problem, Solution
from distmv._methods.streamed import StreamedProblem
from distmv._numerics.arrays import Array
from distmv._numerics.kernels import GAMMA_KERNELS, KERNEL_NAMES
from distmv._parameters import choice, flag, integer, number, per_view, positive, seed_of, unless
from distmv.nonparametric._base import MultiViewEstimator

KernelChoice = str | Callable[..., Any]
SOLVERS = ("auto", "exact", "nystroem", "randomized")


class KernelModel(MultiViewEstimator):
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
    ) -> None:
        self.latent_dimensions = latent_dimensions
        self.c = c
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.center = center
        self.scale = scale
        self.solver = solver
        self.rank = rank
        self.landmarks = landmarks
        self.random_state = random_state

    def _c(self, n_views: int) -> list[float | None]:
        return per_view("c", self.c, n_views, unless(None, number, 0, 1))

    def _settings(self, views: Sequence[View]) -> FitSettings:
        n_views = len(views)
        kernels = per_view("kernel", self.kernel, n_views, _kernel)
        params = per_view("kernel_params", self.kernel_params, n_views, _mapping)
        if any(params) and not any(map(callable, kernels)):
            raise ValueError(
                "kernel_params is for callable kernels. Give a named kernel its gamma, degree "
                "and coef0 directly."
            )
        fields = zip(
            kernels,
            per_view("gamma", self.gamma, n_views, unless(None, positive)),
            per_view("degree", self.degree, n_views, positive),
            per_view("coef0", self.coef0, n_views, number),
            params,
            per_view("center", self.center, n_views, flag),
            per_view("scale", self.scale, n_views, flag),
            per_view("rank", self.rank, n_views, unless("auto", integer)),
            strict=True,
        )
        return FitSettings(
            [KernelSettings(*own) for own in fields],
            choice("solver", self.solver, SOLVERS),
            None if self.landmarks is None else _row_numbers(self.landmarks, views[0].n_rows),
            seed_of(self.random_state),
        )

    def _plan(self, views: Sequence[View]) -> KernelPlan:
        return self._settings(views).plan(views)

    def _problem(self, views: Sequence[View], plan: KernelPlan) -> Problem:
        return build_problem(views, sample_kernels(views, self._settings(views), plan), plan)

    def _keep(self, views: list[View], problem: Any, solution: Solution) -> None:
        kernels = [getattr(projection, "kernel", None) for projection in self.projections_]
        self.gamma_ = [k.gamma if k and k.name in GAMMA_KERNELS else None for k in kernels]
        self.kernel_residual_ = np.zeros(len(views))
        self.landmarks_: list[Array | None] = [None] * len(views)
        if isinstance(problem, StreamedProblem):
            self.kernel_residual_ = problem.residuals()
            self.landmarks_ = [lift.numbers for lift in problem.lifts]


def _kernel(name: str, value: Any) -> KernelChoice:
    return value if callable(value) else choice(name, value, KERNEL_NAMES)


def _mapping(name: str, value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{name} must be a dict, not {value!r}.")
    return dict(value or {})


def _row_numbers(landmarks: Any, n_rows: int) -> Array:
    numbers = np.asarray(landmarks)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.size == 0:
        raise ValueError("landmarks must be a flat list of row numbers.")
    if (outside := numbers[(numbers < 0) | (numbers >= n_rows)]).size:
        raise ValueError(f"landmarks names row {outside[0]}, but the views have {n_rows} rows.")
    first_mentions = np.sort(np.unique(numbers, return_index=True)[1])
    return numbers[first_mentions].astype(np.int64)
