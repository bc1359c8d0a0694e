"""From a user's settings and a sample of rows to the kernel of each view."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._data.summary import ViewSummary
from distmv._data.views import View
from distmv._kernels.base import Kernel
from distmv._linalg.factorisations import is_semidefinite, positive_part
from distmv._utils.arrays import Array, Rows, dense
from distmv._utils.notices import warn

_GAMMA_ROWS, _MIXED_UNITS = 1000, 100
# Below this share of the spectrum, negative eigenvalues are rounding and go without a warning.
_NEGLIGIBLE_NEGATIVE_SHARE = 1e-4


@dataclass(frozen=True)
class KernelSettings:
    """What the user asked of one view's kernel."""

    kind: type[Kernel]
    # The values of at least its `parameter_names`. A gamma of None comes from the data.
    parameters: dict[str, Any]
    center: bool
    scale: bool | None  # None until the fit has chosen
    rank: int | None = None
    # The argument, if any, whose units kept the fit from choosing `scale`.
    has_units: str | None = None

    @property
    def ignores_the_rows(self) -> bool:
        """Whether the kernel and its regulariser are the same whichever rows are trained on."""
        fixed_width = self.kind.decays and self.parameters["gamma"] is not None
        return (self.kind.is_linear or fixed_width) and self.scale is False


@dataclass(frozen=True)
class SampledKernel:
    """A view's kernel, with the sample of rows that it was chosen on."""

    kernel: Kernel
    summary: ViewSummary
    numbers: Array  # the sample's global row numbers

    @property
    def sample(self) -> Rows:
        return self.summary.sample

    @property
    def columns(self) -> ViewSummary | None:
        """The summary, unless the view is a Gram matrix."""
        return None if self.kernel.is_precomputed else self.summary

    def reference(self, positions: Array | slice) -> Rows:
        """Sampled rows, as a reference for rows of the whole view."""
        return (self.numbers if self.kernel.is_precomputed else self.sample)[positions]

    def against_sample(self, positions: slice, dtype: Any = np.float64) -> Array:
        """The kernel between some of the sampled rows and all of them."""
        reference = self.kernel.reference(self.sample, positions)
        values = self.kernel.against(reference, dtype)(self.sample)
        if self.kernel.decays:
            np.fill_diagonal(values, 1)
        return values

    @property
    def rounding(self) -> float:
        """The relative error of the kernel's values."""
        narrow = self.kernel.is_precomputed and self.sample.dtype == np.float32
        return float(np.finfo(np.float32 if narrow else np.float64).eps)

    def check(self, gram: Array) -> None:
        """Refuse a square block of the kernel that is not symmetric; warn if it is useless."""
        kernel = self.kernel
        if not kernel.surely_symmetric:
            probe = np.random.default_rng(0).standard_normal((len(gram), 2))
            one_way, other_way = gram @ probe, gram.T @ probe
            if np.linalg.norm(one_way - other_way) > 1e-5 * np.linalg.norm(one_way):
                raise ValueError(f"The kernel matrix of {kernel.view_name} is not symmetric.")
        elif kernel.decays and len(gram) > 10:
            some = gram[:: 1 + len(gram) // 200]
            others = np.median(some.sum(axis=1, where=some < 1 - 1e-9))  # copies do not count
            if others < 0.5 and (some < 1e-2).mean() > 0.5:
                gamma = kernel.parameters["gamma"]
                warn(
                    f"With gamma={gamma:.3g} the kernel of {kernel.view_name} is nearly the "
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
                f"The kernel of {self.kernel.view_name} is indefinite: {negative:.1%} of its "
                "spectrum is negative. Only the positive part is used."
            )
        return values, vectors


def choose_kernel(
    settings: KernelSettings, view: View, summary: ViewSummary, numbers: Array
) -> SampledKernel:
    if not summary.stats.varies.any():
        raise ValueError(f"Every row of {view.name} is the same, so it has rank 0.")
    kind = settings.kind
    if settings.has_units and summary.has_mixed_units(_MIXED_UNITS):
        warn(
            f"The columns of {view.name} differ 100-fold or more in spread, so the widest will "
            f"dominate. They were not scaled, since {settings.has_units} was given in their units. "
            "Pass scale=True if they have different units, or scale=False to keep them as they are."
        )
    center, scale = settings.center, bool(settings.scale)
    scaling = kind.column_scaling(summary.stats, summary.sample, center, scale)
    parameters = {name: settings.parameters[name] for name in kind.parameter_names()}
    if parameters.get("gamma", 1) is None:
        subset = _order_free_subset(summary.sample, scaling.factor)
        parameters["gamma"] = kind(scaling, view.name, **parameters).gamma_from(subset)
    return SampledKernel(kind(scaling, view.name, **parameters), summary, numbers)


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
