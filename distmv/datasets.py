"""Data to try the estimators on: lazy generators of any size, and halves of digits.

A generator's values depend on its seed and the row number alone, never on the chunks, and a
longer data set begins with the shorter one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from distmv._blocks.sources import Reader
from distmv._linalg.blas import matmul
from distmv._utils.arrays import Array
from distmv._utils.parameters import integer, number, per_view

__all__ = ["load_digit_halves", "make_hidden_classes", "make_shared_signal", "make_swiss_rolls"]

# Rows are drawn in groups of this many, each from its own random stream.
_GROUP = 1024

Draw = Callable[[np.random.Generator], Array]


@dataclass
class _Generated(Reader):
    """`observe(hidden, rng)` of the hidden variables that every array of a data set shares."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    seed: int
    stream: int
    hidden: Draw
    observe: Callable[[Array, np.random.Generator], Array]
    chunk_rows: int = _GROUP

    def read(self, rows: slice) -> Array:
        out = np.empty((rows.stop - rows.start, *self.shape[1:]), self.dtype)
        for first in range(rows.start - rows.start % _GROUP, rows.stop, _GROUP):
            hidden = self.hidden(np.random.default_rng([self.seed, first, 1]))
            rng = np.random.default_rng([self.seed, first, 2 + self.stream])
            low, high = max(first, rows.start), min(first + _GROUP, rows.stop)
            group = self.observe(hidden, rng)
            out[low - rows.start : high - rows.start] = group[low - first : high - first]
        return out


def _generate(
    n_rows: int, seed: int, chunk_rows: int | None, hidden: Draw, observers: Sequence[Any]
) -> list[da.Array]:
    n_rows, seed = integer("n_rows", n_rows), integer("random_state", seed, 0)
    if chunk_rows is not None:
        integer("chunk_rows", chunk_rows)
    arrays = []
    for stream, observe in enumerate(observers):
        example = observe(hidden(np.random.default_rng(0)), np.random.default_rng(0))
        shape = (n_rows, *example.shape[1:])
        reader = _Generated(shape, example.dtype, seed, stream, hidden, observe)
        arrays.append(reader.to_dask(chunk_rows))
    return arrays


def _hidden_itself(hidden: Array, rng: np.random.Generator) -> Array:
    return hidden


def _with_noise(values: Array, noise: float | Array, rng: np.random.Generator) -> Array:
    return values.astype(np.float32) + noise * rng.standard_normal(values.shape, np.float32)


def make_shared_signal(
    n_rows: int,
    n_columns: int | Sequence[int] = 20,
    *,
    n_views: int = 2,
    latent_dimensions: int = 2,
    noise: float = 0.3,
    chunk_rows: int | None = None,
    random_state: int = 0,
) -> tuple[list[da.Array], da.Array]:
    """Views whose columns are noisy sine waves of one hidden signal.

    The signal is skewed, so that models of odd-order moments can see it too.

    Returns
    -------
    views : list of lazy float32 arrays of shape (n_rows, n_columns)
    signal : lazy array of shape (n_rows, latent_dimensions)
    """
    n_dimensions, noise = integer("latent_dimensions", latent_dimensions), number("noise", noise, 0)
    rng = np.random.default_rng(integer("random_state", random_state, 0))
    observers = [
        partial(_waves, rng.standard_normal((n_dimensions, width)), rng.uniform(0, 7, width), noise)
        for width in per_view("n_columns", n_columns, integer("n_views", n_views), integer)
    ]
    hidden = partial(_skewed_signal, n_dimensions)
    *views, signal = _generate(
        n_rows, random_state, chunk_rows, hidden, [*observers, _hidden_itself]
    )
    return views, signal


def _skewed_signal(n_dimensions: int, rng: np.random.Generator) -> Array:
    return rng.triangular(-1.5, -1.5, 3, (_GROUP, n_dimensions))


def _waves(
    frequencies: Array, phases: Array, noise: float, hidden: Array, rng: np.random.Generator
) -> Array:
    angles = (matmul(hidden, frequencies) + phases).astype(np.float32)
    return _with_noise(np.sin(angles), noise, rng)


def make_swiss_rolls(
    n_rows: int, *, noise: float = 0.0, chunk_rows: int | None = None, random_state: int = 0
) -> tuple[list[da.Array], da.Array]:
    """Two rolled-up sheets that share the position along the roll, and nothing else.

    Returns
    -------
    views : two lazy float32 arrays of shape (n_rows, 3)
    position : lazy array of shape (n_rows,), in [0, 1)
    """
    noise = number("noise", noise, 0)
    observers = [partial(_roll, 1.5, noise), partial(_roll, -1.25, noise), _hidden_itself]
    *views, position = _generate(n_rows, random_state, chunk_rows, _position, observers)
    return views, position


def _position(rng: np.random.Generator) -> Array:
    return rng.random(_GROUP)


def _roll(turns: float, noise: float, hidden: Array, rng: np.random.Generator) -> Array:
    angle, radius = 2 * np.pi * turns * hidden, 5 + 10 * hidden
    sheet = [radius * np.cos(angle), 20 * rng.random(_GROUP), radius * np.sin(angle)]
    return _with_noise(np.column_stack(sheet), noise, rng)


def make_hidden_classes(
    n_rows: int,
    n_columns: int = 20,
    *,
    n_informative: int = 5,
    n_classes: int = 5,
    noise: float = 0.5,
    chunk_rows: int | None = None,
    random_state: int = 0,
) -> tuple[da.Array, da.Array]:
    """Classes of four clusters each in a quiet subspace, rotated in among louder noise.

    Returns
    -------
    X : lazy float32 array of shape (n_rows, n_columns)
    y : lazy integer array of shape (n_rows,)
    """
    n_dimensions, n_classes = (
        integer("n_informative", n_informative),
        integer("n_classes", n_classes, 2),
    )
    width, noise = integer("n_columns", n_columns, n_dimensions), number("noise", noise, 0)
    rng = np.random.default_rng(integer("random_state", random_state, 0))
    centres = np.zeros((4 * n_classes, width))
    centres[:, :n_dimensions] = rng.standard_normal((len(centres), n_dimensions))
    spreads = np.where(np.arange(width) < n_dimensions, noise, 2).astype(np.float32)
    rotation = np.linalg.qr(rng.standard_normal((width, width)))[0].astype(np.float32)
    observers = [partial(_around, centres, spreads, rotation), _class_of_cluster]
    X, y = _generate(n_rows, random_state, chunk_rows, partial(_clusters, len(centres)), observers)
    return X, y


def _clusters(count: int, rng: np.random.Generator) -> Array:
    return rng.integers(count, size=_GROUP)


def _class_of_cluster(hidden: Array, rng: np.random.Generator) -> Array:
    return hidden // 4


def _around(
    centres: Array, spreads: Array, rotation: Array, hidden: Array, rng: np.random.Generator
) -> Array:
    return matmul(_with_noise(centres[hidden], spreads, rng), rotation)


def load_digit_halves() -> tuple[list[Array], Array]:
    """The left and right halves of scikit-learn's 8 × 8 digits (Alpaydin and Kaynak, UCI).

    Returns
    -------
    views : two arrays of shape (1797, 32), with values in [0, 1]
    labels : array of shape (1797,)
    """
    from sklearn.datasets import load_digits  # slow to import, and the workers never need it

    digits = load_digits()
    halves = np.split(digits.images / 16, 2, axis=2)
    return [half.reshape(len(half), -1) for half in halves], digits.target
