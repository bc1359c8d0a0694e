"""The benchmarks' inputs. docs/benchmarks.md says where to get the files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.distance import pdist

# Peers and release 0.2.0 tune nothing, so the same job has these settings.
UNTUNED = {"c": None, "scale": False}


@dataclass(frozen=True)
class Inputs:
    folder: Path
    scratch: Path
    shrink: float
    baseline: Path | None = None  # a checkout of an earlier release

    def size(self, full: int, least: int = 120) -> int:
        return min(full, max(round(full * self.shrink), least))

    def load(self, name: str) -> dict[str, np.ndarray]:
        with np.load(self.folder / f"{name}.npz") as arrays:
            return dict(arrays)

    def mfeat(self, n_rows: int, n_views: int) -> list[np.ndarray]:
        """A seeded sample of the first views, with standardised columns."""
        arrays = self.load("mfeat")
        rows = np.random.default_rng(0).permutation(len(arrays["y"]))[:n_rows]
        views = [arrays[name].astype(float) for name in ("fou", "fac", "kar", "pix", "zer", "mor")]
        return [((view - view.mean(axis=0)) / view.std(axis=0))[rows] for view in views[:n_views]]

    def mnist_halves(self, n_rows: int, dtype: str = "float64") -> list[list[np.ndarray]]:
        """Training and test views: the left and right 14 columns of pixels / 255."""
        mnist = self.load("mnist")
        return [
            [
                (half / 255).reshape(len(half), -1).astype(dtype)
                for half in np.split(images.reshape(-1, 28, 28), 2, axis=2)
            ]
            for images in (mnist["X_train"][:n_rows], mnist["X_test"])
        ]


def median_gammas(views: list[np.ndarray]) -> list[float]:
    return [1 / float(np.median(pdist(view[:1000], "sqeuclidean"))) for view in views]


def head(views: list, n_rows: int = 300) -> list:
    return [view[:n_rows] for view in views]
