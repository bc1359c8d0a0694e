"""The parameters and the fit that the kernel models share."""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, ClassVar

import numpy as np

from distmv._cca.fit import build_problem
from distmv._cca.plan import FitSettings, KernelPlan
from distmv._cca.problem import Goal, Problem, Solution
from distmv._cca.solvers.exact import ExactProblem
from distmv._cca.solvers.subspace import block_size
from distmv._cca.tuning.choice import Tuning
from distmv._cca.tuning.kernels import proxies_in_order, tune_kernels
from distmv._cca.tuning.proxies import Proxy
from distmv._data.study import Study
from distmv._data.views import View
from distmv._estimators.searching import SearchSupport
from distmv._kernels.base import Kernel
from distmv._kernels.catalogue import CallableKernel, kernel_class
from distmv._kernels.sampled import KernelSettings
from distmv._preparation.columns import Treatment
from distmv._utils.arrays import Array
from distmv._utils.parameters import (
    choice,
    flag,
    integer,
    number,
    per_view,
    positive,
    seed_of,
    unless,
)
from distmv.nonparametric._base import MISSING, MULTI_VIEW_ATTRIBUTES, MultiViewEstimator
from distmv.nonparametric._searching import KernelSupport

KernelChoice = str | Callable[..., Any]
SOLVERS = ("auto", "exact", "nystroem", "iterative", "randomized")

_PARAMETERS = """
    latent_dimensions : int, default=1
        The number of components, and so of columns in each view's scores.
    c : "auto", float, None or list of those, default="auto"
        The regularisation, from 0 to 1. At 0 the model maximises correlation, which overfits any
        rich kernel, and at 1 it maximises covariance. "auto" chooses it by the correlation on
        held-out rows. None is the untuned choice: 0.1 on the kernel scaled to a mean diagonal of 1.
        Here and below, a list gives one value for each view, and a single value serves them all.
    kernel : str, callable or list of those, default="linear"
        How the similarity of two rows is measured. The names are scikit-learn's: "linear", "rbf",
        "laplacian", "poly" (or "polynomial"), "sigmoid", "cosine", "chi2" and "additive_chi2". Try
        "rbf" first for a nonlinear relation. With "precomputed", the view is itself a kernel
        matrix, of shape (n_rows, n_training_rows). A callable `k(X, Y, **kernel_params)` takes
        blocks of shapes (a, n_columns) and (b, n_columns), and returns shape (a, b).
    gamma : float, None or list of those, default=None
        The kernel's coefficient: a larger one gives a more flexible model. None takes it from the
        data, as one over the median squared distance between rows for "rbf", the median distance
        for "laplacian" and "chi2", and the mean squared norm for "poly" and "sigmoid". The other
        kernels ignore it.
    degree : float or list of float, default=3
        The power of the "poly" kernel, `(gamma x·y + coef0) ** degree`.
    coef0 : float or list of float, default=1
        The constant term of the "poly" and "sigmoid" kernels.
    kernel_params : dict, None or list of those, default=None
        The keyword arguments of a callable kernel.
    center : bool or list of bool, default=True
        Whether to subtract each column's mean before the kernel is applied. Callable and
        chi-squared kernels always see the values as they are. The kernel matrix itself is always
        centred.
    scale : "auto", bool or list of those, default="auto"
        Whether to divide each column by its standard deviation. "auto" chooses by the correlation
        on held-out rows. It is False for a view that is given anything in the columns' own units: a
        number for `c`, a `gamma`, or a callable or precomputed kernel.
    solver : {"auto", "exact", "nystroem", "iterative", "randomized"}, default="auto"
        How the problem is solved. "exact" makes no approximation, and for a nonlinear kernel its
        time grows with the cube of the rows. "nystroem" approximates the kernel from `rank` sampled
        rows, called landmarks, in time that is linear in the rows. "iterative" solves that same
        problem, or the exact one for a linear kernel of any width, in a few far cheaper passes.
        "randomized" sketches the whole kernel, which is more accurate at the same rank, but takes
        quadratic time. "auto" is exact for small or narrow linear problems, such as 6,000 rows of
        two views, and else takes the faster of "nystroem" and "iterative".
    rank : int, "auto" or list of those, default="auto"
        The number of landmarks, or of columns in the sketch. More are slower and more accurate.
        "auto" is 2,000 for two views, and less for more views or very wide ones. The iterative
        solver takes 10,000 or more.
    landmarks : array-like of int, of shape (n_landmarks,), default=None
        The numbers of the rows to use as landmarks in every view, in which case `rank` is ignored.
        None draws them at random, and adds some for any small cluster that those miss.
    random_state : int, RandomState, Generator or None, default=0
        The seed of every random choice, such as the landmarks. An integer makes fits repeatable.
"""

_ATTRIBUTES = """
    gamma_ : list of length n_views
        The gamma that each view's kernel used, or None for a kernel that has no gamma.
    kernel_residual_ : ndarray of shape (n_views,)
        An estimate of the share of each centred kernel's trace that the approximation leaves out.
        It is 0 for the exact solver. If it is large, raise `rank`.
    landmarks_ : list of ndarray of shape (n_kept_rows,)
        For each view, the numbers of the landmark rows, to which `weights` refers, or None if it
        has no landmarks. Those that the others already explain are dropped.
    n_passes_ : int
        How many times the solver read all the rows.
"""

KERNEL_SECTIONS = {
    "parameters": _PARAMETERS.rstrip() + MISSING,
    "attributes": MULTI_VIEW_ATTRIBUTES,
    "kernel_attributes": _ATTRIBUTES,
}


class KernelModel(MultiViewEstimator):
    # About how many passes the criterion makes, if it needs more of the rows than their moments.
    _criterion_passes: ClassVar[int] = 0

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
        self.missing = missing

    def _regularisation(self, n_views: int) -> list[float | str | None]:
        return per_view("c", self.c, n_views, _penalty)

    def _settings(self, views: Sequence[View]) -> FitSettings:
        def each(name: str, *check: Any) -> list[Any]:
            return per_view(name, getattr(self, name), len(views), *check)

        kinds = each("kernel", kernel_class)
        parameters = {
            "function": each("kernel", lambda name, value: value),
            "keywords": each("kernel_params", _mapping),
            "gamma": each("gamma", unless(None, positive)),
            "degree": each("degree", positive),
            "coef0": each("coef0", number),
        }
        if any(parameters["keywords"]) and CallableKernel not in kinds:
            raise ValueError(
                "kernel_params is for callable kernels. Give a named kernel its gamma, degree "
                "and coef0 directly."
            )
        kernels = map(
            _kernel_settings,
            kinds,
            [{name: parameters[name][i] for name in parameters} for i in range(len(views))],
            each("center", flag),
            each("scale", unless("auto", flag)),
            each("rank", unless("auto", integer)),
            self._regularisation(len(views)),
        )
        return FitSettings(
            list(kernels),
            choice("solver", self.solver, SOLVERS),
            None if self.landmarks is None else _row_numbers(self.landmarks, views[0].n_rows),
            seed_of(self.random_state),
            block_size(self._goal(len(views))),
            self._criterion_passes if len(views) > 2 else 0,
        )

    def _plan(self, views: Sequence[View]) -> KernelPlan:
        return self._settings(views).plan(views)

    def _treatments(self, n_views: int) -> list[Treatment]:
        kinds = per_view("kernel", self.kernel, n_views, kernel_class)
        return [Treatment(k.is_linear, k.keeps_values, k.is_precomputed) for k in kinds]

    def _tune(self, study: Study, goal: Goal, serial: bool | str) -> Tuning:
        return tune_kernels(study, self._settings(study.views), goal, serial)

    def _proxies(self, views: Sequence[View]) -> list[list[Proxy]]:
        return proxies_in_order(views, self._settings(views), self._goal(len(views)))

    def _problem(self, views: Sequence[View], plan: KernelPlan, scale: Sequence[bool]) -> Problem:
        return build_problem(views, self._settings(views).scaled(scale), plan)

    def _search_support(self) -> SearchSupport:
        return KernelSupport(self)

    def _set_fitted(self, study: Study, problem: Any, solution: Solution) -> None:
        kernels = [getattr(projection, "kernel", None) for projection in self.projections_]
        self.gamma_ = [kernel and kernel.parameters.get("gamma") for kernel in kernels]
        self.kernel_residual_ = np.zeros(len(kernels))
        self.landmarks_: list[Array | None] = [None] * len(kernels)
        self.n_passes_ = problem.n_passes
        if not isinstance(problem, ExactProblem):
            self.kernel_residual_ = problem.residuals()
            self.landmarks_ = [space.numbers for space in problem.spaces]


def _penalty(name: str, value: Any) -> float | str | None:
    if value is None or (isinstance(value, str) and value == "auto"):
        return value
    return number(name, value, 0, 1)


def _kernel_settings(
    kind: type[Kernel],
    parameters: dict[str, Any],
    center: bool,
    scale: bool | None,
    rank: int | None,
    c: float | str | None,
) -> KernelSettings:
    """Scaling the columns would change the meaning of whatever was given in their units."""
    given = {
        "a callable kernel": kind is CallableKernel,
        "gamma": parameters["gamma"] is not None,
        "c": isinstance(c, float),
    }
    units = next(compress(given, given.values()), None)
    if scale is not None or kind.is_precomputed:
        return KernelSettings(kind, parameters, center, bool(scale), rank)
    return KernelSettings(kind, parameters, center, False if units else None, rank, units)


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
