"""What every kernel has. The kernels themselves are in `catalogue.py`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from distmv._linalg.columns import ColumnStats, Scaling
from distmv._utils.arrays import Array, Rows, spans


@dataclass(frozen=True)
class Kernel(ABC):
    """A kernel on scaled rows. A subclass's further fields are its parameters."""

    name: ClassVar[str]
    # k(x, x) = 1, and the values fall towards 0 with distance.
    decays: ClassVar[bool] = False
    # The features are the view's own columns.
    is_linear: ClassVar[bool] = False
    # The view holds the kernel's values, and a reference is some of its column numbers.
    is_precomputed: ClassVar[bool] = False
    # It has a meaning only for values as they came, such as counts, and not for residuals.
    keeps_values: ClassVar[bool] = False
    # What a user supplies is checked for symmetry, never assumed to have it.
    surely_symmetric: ClassVar[bool] = True

    scaling: Scaling
    view_name: str  # as errors name it

    @classmethod
    def parameter_names(cls) -> list[str]:
        return [field.name for field in fields(cls)[len(fields(Kernel)) :]]

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.parameter_names()}

    @classmethod
    def column_scaling(cls, stats: ColumnStats, sample: Rows, center: bool, scale: bool) -> Scaling:
        """How a fit shifts and scales the columns before this kernel sees them."""
        factor = 1 / stats.deviation if scale else np.ones(len(stats.mean))
        return Scaling(cls.origin(stats, sample, center), factor)

    @classmethod
    def origin(cls, stats: ColumnStats, sample: Rows, center: bool) -> Array:
        return stats.mean if center else np.zeros(len(stats.mean))

    @classmethod
    def default_gamma(cls, n_columns: int) -> float:
        """The gamma of `pairwise_kernels`, which is scikit-learn's."""
        return 1 / n_columns

    def gamma_from(self, sample: Rows) -> float:
        """The gamma of a fit that was given none. Only a kernel that has a gamma is asked."""
        return self.default_gamma(sample.shape[1])

    @property
    def surely_semidefinite(self) -> bool:
        return self.decays

    @abstractmethod
    def pair_work(self, reference: Rows) -> float:
        """Operations for one kernel value."""

    @abstractmethod
    def against(self, reference: Rows, dtype: Any = np.float64) -> "KernelAgainst":
        """Prepare k(reference, ·)."""

    def accurate_near(self, rows: Rows, dtype: Any) -> Self:
        """The same kernel, computed in the way that keeps most digits around these rows."""
        return self

    def suits_float32(self, reference: Rows) -> bool:
        """Whether float32 gives values near 1e-6 of the truth, around these rows."""
        return self.decays and self.against(reference, np.float32).is_accurate

    def reference(self, rows: Rows, positions: Array | slice) -> Rows:
        """Some of the training rows, in the form that `against` takes."""
        everyone = isinstance(positions, slice) and positions == slice(None)
        return rows if everyone else rows[positions]  # the same object marks a symmetric matrix

    def diagonal(self, rows: Rows) -> Array:
        """k(x, x) for each training row."""
        if self.decays:
            return np.ones(rows.shape[0])
        return np.concatenate(
            [
                self.against(self.reference(rows, span))(rows[span]).diagonal()
                for span in spans(rows.shape[0], 64)
            ]
        )


@dataclass(frozen=True)
class KernelAgainst:
    """k(reference, ·), with the work that depends on the reference alone done once."""

    n_reference: int
    dtype: Any
    fill: Callable[[Rows, Array], object]  # (rows, out)
    is_accurate: bool = True  # whether `dtype` suffices around the reference

    def __call__(self, rows: Rows, out: Array | None = None) -> Array:
        """The kernel values, of shape (n_reference, n_rows). `out` must be C-contiguous."""
        if out is None:
            out = np.empty((self.n_reference, rows.shape[0]), self.dtype)
        self.fill(rows, out)
        return out
