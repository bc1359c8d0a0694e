"""From a user's settings and a sample of rows to the kernel of each view."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmv._data.survey import Survey
from distmv._data.views import View
from distmv._numerics.arrays import Array, Rows, dense
from distmv._numerics.columns import Scaling, robust_origin
from distmv._numerics.kernels import (
    CHI_SQUARED_KERNELS,
    DECAYING_KERNELS,
    GAMMA_KERNELS,
    Kernel,
)
from distmv._numerics.linalg import is_semidefinite, positive_part
from distmv._numerics.notices import warn

_GAMMA_ROWS = 1000
# Below this share of the spectrum, negative eigenvalues are rounding and go without a warning.
_NEGLIGIBLE_NEGATIVE_SHARE = 1e-4


@dataclass(frozen=True)
class KernelSettings:
    """What the user asked of one view's kernel. A `gamma` of None comes from the data."""

    kernel: str | Callable[..., Any]
    gamma: float | None
    degree: float
    coef0: float
    params: dict[str, Any]
    center: bool
    scale: bool
    rank: int | None

    @property
    def name(self) -> str:
        return self.kernel if isinstance(self.kernel, str) else "callable"

    @property
    def ignores_the_rows(self) -> bool:
        """Whether the kernel and its regulariser are the same whichever rows are trained on."""
        fixed_width = self.name in DECAYING_KERNELS and self.gamma is not None
        return (self.name == "linear" or fixed_width) and not self.scale


@dataclass(frozen=True)
class SampledKernel:
    """A view's kernel, with the sample of rows that it was chosen on."""

    kernel: Kernel
    survey: Survey
    numbers: Array  # the sample's global row numbers

    @property
    def sample(self) -> Rows:
        return self.survey.sample

    @property
    def columns(self) -> Survey | None:
        """The survey, unless the view is a Gram matrix."""
        return None if self.kernel.name == "precomputed" else self.survey

    def reference(self, positions: Array | slice) -> Rows:
        """Sampled rows, as a reference for rows of the whole view."""
        return (self.numbers if self.kernel.name == "precomputed" else self.sample)[positions]

    def against_sample(self, positions: slice) -> Array:
        """The kernel between some of the sampled rows and all of them."""
        values = self.kernel.against(self.kernel.reference(self.sample, positions))(self.sample)
        if self.kernel.name in DECAYING_KERNELS:
            np.fill_diagonal(values, 1)
        return values

    @property
    def rounding(self) -> float:
        """The relative error of the kernel's values."""
        narrow = self.kernel.name == "precomputed" and self.sample.dtype == np.float32
        return float(np.finfo(np.float32 if narrow else np.float64).eps)

    def check(self, gram: Array) -> None:
        """Refuse a square block of the kernel that is not symmetric; warn if it is useless."""
        kernel = self.kernel
        if kernel.name in ("precomputed", "callable"):
            probe = np.random.default_rng(0).standard_normal((len(gram), 2))
            one_way, other_way = gram @ probe, gram.T @ probe
            if np.linalg.norm(one_way - other_way) > 1e-5 * np.linalg.norm(one_way):
                raise ValueError(f"The kernel matrix of {kernel.owner} is not symmetric.")
        elif kernel.name in DECAYING_KERNELS and len(gram) > 10:
            some = gram[:: 1 + len(gram) // 200]
            others = np.median(some.sum(axis=1, where=some < 1 - 1e-9))  # copies do not count
            if others < 0.5 and (some < 1e-2).mean() > 0.5:
                warn(
                    f"With gamma={kernel.gamma:.3g} the kernel of {kernel.owner} is nearly the "
                    f"identity: a typical row's similarities to {len(gram) - 1} others sum to "
                    f"{others:.2g}, so the fit will not carry over to new rows. Lower gamma, "
                    "or leave it at None."
                )

    def is_semidefinite(self, gram: Array) -> bool:
        slack = 10 * self.rounding * np.abs(gram.diagonal()).sum()
        return self.kernel.surely_semidefinite or is_semidefinite(gram, slack)

    def positive_part(self, centred: Array, diagonal: float) -> tuple[Array, Array]:
        """The eigenpairs of a centred Gram matrix that are clear of zero."""
        size = max(abs(diagonal) * len(centred), np.abs(centred.diagonal()).sum())
        values, vectors, negative = positive_part(centred, 4 * self.rounding * size)
        if negative > _NEGLIGIBLE_NEGATIVE_SHARE and not self.kernel.surely_semidefinite:
            warn(
                f"The kernel of {self.kernel.owner} is indefinite: {negative:.1%} of its "
                "spectrum is negative. Only the positive part is used."
            )
        return values, vectors


def choose_kernel(
    settings: KernelSettings, view: View, survey: Survey, numbers: Array
) -> SampledKernel:
    name, stats = settings.name, survey.stats
    if not stats.varies.any():
        raise ValueError(f"Every row of {view.name} is the same, so it has rank 0.")
    shift = np.zeros(view.width)
    if name in ("rbf", "laplacian"):
        shift = robust_origin(survey.sample)
    elif name == "linear" or (settings.center and name not in CHI_SQUARED_KERNELS):
        shift = stats.mean
    factor = 1 / stats.deviation if settings.scale else np.ones(view.width)
    if name == "linear":
        factor = factor * stats.varies
    elif name == "precomputed":
        shift = factor = np.empty(0)
    kernel = Kernel(name, Scaling(shift, factor), view.name)
    if not isinstance(settings.kernel, str):
        kernel = replace(kernel, function=settings.kernel, params=settings.params)
    elif name in GAMMA_KERNELS:
        kernel = replace(kernel, degree=settings.degree, coef0=settings.coef0)
        if settings.gamma is None:
            kernel = kernel.with_gamma_from(_order_free_subset(survey.sample, factor))
        else:
            kernel = replace(kernel, gamma=settings.gamma)
    return SampledKernel(kernel, survey, numbers)


def _order_free_subset(rows: Rows, factor: Array) -> Rows:
    """Rows spaced evenly along a fixed direction: the same ones however they are ordered."""
    if rows.shape[0] <= _GAMMA_ROWS:
        return rows
    direction = np.random.default_rng(0).standard_normal(len(factor)) * factor
    if isinstance(rows, np.ndarray):  # einsum, to leave NumPy's BLAS threads asleep
        positions = np.einsum("ij,j->i", rows, direction)
    else:
        positions = dense(rows @ direction)
    picks = (np.arange(_GAMMA_ROWS) + 0.5) * rows.shape[0] / _GAMMA_ROWS
    return rows[np.argsort(positions)[picks.astype(int)]]
