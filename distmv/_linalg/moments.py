"""Second moments of several views' features, as sums that add across blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack

from distmv._linalg.blas import add_gram, matmul, mirror
from distmv._utils.arrays import Array, Rows, slices_of, spans

_FEATURE_TILE_BYTES = 16 * 2**20
# Summing in runs of this many rows keeps the error of a float32 block near 1e-7.
_ROWS_PER_FLUSH = 2**14


class FeatureMap(Protocol):
    """Rows to features whose mean is near zero."""

    @property
    def size(self) -> int: ...

    @property
    def precision(self) -> str:
        """The narrowest float type in which the features are accurate."""

    def write(self, rows: Rows, out: Array) -> None:
        """Fill `out`, of shape (size, n_rows)."""


def moment_precision(maps: Sequence[FeatureMap]) -> np.dtype[Any]:
    return np.result_type(*[feature_map.precision for feature_map in maps])


def feature_tile(feature_map: FeatureMap, rows: Rows) -> Array:
    """The features of these rows, one to a column."""
    features = np.empty((feature_map.size, rows.shape[0]), feature_map.precision)
    feature_map.write(rows, features)
    return features


def moment_sums(maps: Sequence[FeatureMap], views: Sequence[Rows]) -> Array:
    """Σ f fᵀ over the rows, as a packed triangle, for f = (φ₁, ..., φₘ, ‖φ₁‖², ..., ‖φₘ‖², 1)."""
    parts = slices_of([feature_map.size for feature_map in maps])
    width, dtype = parts[-1].stop + len(maps) + 1, moment_precision(maps)
    n_rows = views[0].shape[0]
    tile_rows = min(max(_FEATURE_TILE_BYTES // (width * dtype.itemsize), 512), 4096)
    buffer = np.empty(width * min(tile_rows, n_rows), dtype)
    pack = lapack.get_lapack_funcs("trttp", dtype=dtype)
    gram, total = np.empty((width, width), dtype, order="F"), None
    run_rows = _ROWS_PER_FLUSH // tile_rows * tile_rows if dtype == np.float32 else n_rows
    for run in spans(n_rows, max(run_rows, 1)):
        gram[:] = 0
        for start in range(run.start, run.stop, tile_rows):
            stop = min(start + tile_rows, run.stop)
            features = buffer[: width * (stop - start)].reshape(width, -1)
            for view, part in enumerate(parts):
                view_features = features[part]
                maps[view].write(views[view][start:stop], view_features)
                np.einsum(
                    "ij,ij->j", view_features, view_features, out=features[parts[-1].stop + view]
                )
            features[-1] = 1
            add_gram(features, gram)
        packed = pack(gram, uplo="L")[0]
        total = packed if total is None else np.add(total, packed, out=total)
    return np.zeros(width * (width + 1) // 2, dtype) if total is None else total


def add_sums(first: Array, second: Array) -> Array:
    """Blocks may be float32, but their total never is."""
    return np.asarray(np.add(first, second, dtype=np.float64))


@dataclass(frozen=True)
class Moments:
    """Centred moments of the features of each view."""

    count: int
    means: list[Array]
    # products[i][j] = Σ (φᵢ - μᵢ)(φⱼ - μⱼ)ᵀ
    products: list[list[Array]]
    # Σ (φ - μ) ‖φ - μ‖² / Σ ‖φ - μ‖², which orients components whatever the order of the rows
    skews: list[Array]

    @classmethod
    def from_sums(cls, sums: Array, sizes: list[int]) -> "Moments":
        width = sum(sizes) + len(sizes) + 1
        gram = lapack.dtpttr(width, sums, uplo="L")[0]
        count = round(gram[-1, -1])
        mean = gram[-1, :-1] / count
        gram = gram[:-1, :-1]
        matmul(mean[:, None], mean[None], gram, scale=-count, add=True)
        mirror(gram)
        parts = slices_of(sizes)
        products = [[gram[row, column] for column in parts] for row in parts]
        skews = []
        for view, part in enumerate(parts):
            covariance, with_norm = products[view][view], gram[part, parts[-1].stop + view]
            skews.append(
                (with_norm - 2 * np.einsum("ij,j->i", covariance, mean[part]))
                / (covariance.trace() or 1)
            )
        return cls(count, [mean[part] for part in parts], products, skews)
