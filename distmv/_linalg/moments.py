"""Second moments of several views' features, as sums that add across blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack

from distmv._linalg.blas import add_gram, matmul, mirror
from distmv._linalg.partialling import RowDesign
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


def moment_sums(
    maps: Sequence[FeatureMap], views: Sequence[Rows], design: RowDesign | None = None
) -> Array:
    """Σ f fᵀ over the rows, as a packed triangle, for f = (φ₁, ..., φₘ, ‖φ₁‖², ..., ‖φₘ‖², 1).

    A `design` reads the last of `views`. It scales the rows, and its regressors replace the 1.
    """
    parts = slices_of([feature_map.size for feature_map in maps])
    width, dtype = (
        parts[-1].stop + len(maps) + (design.n_columns if design else 1),
        moment_precision(maps),
    )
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
            if design is not None:
                roots, regressors = design.scaled(views[-1][start:stop])
                features[-design.n_columns :] = regressors.T
                for view, part in enumerate(parts):
                    features[part] *= (root := roots[:, view].astype(dtype))
                    features[parts[-1].stop + view] *= root
            add_gram(features, gram)
        packed = pack(gram, uplo="L")[0]
        total = packed if total is None else np.add(total, packed, out=total)
    return np.zeros(width * (width + 1) // 2, dtype) if total is None else total


def add_sums(first: Array, second: Array) -> Array:
    """Blocks may be float32, but their total never is."""
    return np.asarray(np.add(first, second, dtype=np.float64))


@dataclass(frozen=True)
class Centring:
    """What was removed from each view's features."""

    counts: list[float]  # the total weight of the rows that have the view
    means: list[Array]
    effects: list[Array]  # of each regressor but the constant

    @classmethod
    def of(cls, design: RowDesign, gram: Array, fits: Sequence[Array]) -> "Centring":
        pairs = list(zip(design.places, fits, strict=True))
        return cls(
            [float(gram[places[0], places[0]]) for places, _ in pairs],
            [fit[places[0]] for places, fit in pairs],
            [fit[places[1:]] for places, fit in pairs],
        )

    @classmethod
    def plain(cls, count: float, means: list[Array]) -> "Centring":
        return cls([count] * len(means), means, [np.empty((0, len(mean))) for mean in means])

    def along(self, bases: Sequence[Array]) -> "Centring":
        """Of the centred features' scores along these vectors."""
        means = [np.zeros(basis.shape[1]) for basis in bases]
        return Centring(self.counts, means, list(map(np.matmul, self.effects, bases)))


@dataclass(frozen=True)
class Moments:
    """Centred moments of the features of each view."""

    centring: Centring
    # products[i][j] = Σ (φᵢ - μᵢ)(φⱼ - μⱼ)ᵀ
    products: list[list[Array]]
    # Σ (φ - μ) ‖φ - μ‖² / Σ ‖φ - μ‖², which orients components whatever the order of the rows
    skews: list[Array]

    @property
    def count(self) -> float:
        return max(self.centring.counts)

    @property
    def means(self) -> list[Array]:
        return self.centring.means

    @classmethod
    def from_sums(cls, sums: Array, sizes: list[int], design: RowDesign | None = None) -> "Moments":
        parts, n_own = slices_of(sizes), sum(sizes) + len(sizes)
        gram = lapack.dtpttr(n_own + (design.n_columns if design else 1), sums, uplo="L")[0]
        own, crossed, regressors = gram[:n_own, :n_own], gram[n_own:, :n_own], gram[n_own:, n_own:]
        if design is None:
            mean = crossed / (count := round(regressors[0, 0]))
            matmul(mean.T, mean, own, scale=-count, add=True)
            centring = Centring.plain(count, [mean[0, part] for part in parts])
        else:
            mirror(regressors)
            columns = [np.r_[part, parts[-1].stop + view] for view, part in enumerate(parts)]
            fits, fit = design.fits(regressors, [crossed[:, c] for c in columns]), 0 * crossed
            fit[:, np.concatenate(columns)] = np.hstack(fits)
            half = crossed - regressors @ fit / 2
            matmul(np.vstack([fit, half]).T, np.vstack([half, fit]), own, scale=-1, add=True)
            centring = Centring.of(design, regressors, [fit[:, part] for part in parts])
        mirror(gram := own)
        products = [[gram[row, column] for column in parts] for row in parts]
        skews = []
        for view, part in enumerate(parts):
            covariance, with_norm = products[view][view], gram[part, parts[-1].stop + view]
            skews.append(
                (with_norm - 2 * np.einsum("ij,j->i", covariance, centring.means[view]))
                / (covariance.trace() or 1)
            )
        return cls(centring, products, skews)
