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
from distmv._estimators.docstrings import fill_docstring
from distmv._linalg.blas import matmul
from distmv._utils.arrays import Array
from distmv._utils.parameters import integer, number, per_view

__all__ = ["load_digit_halves", "make_hidden_classes", "make_shared_signal", "make_swiss_rolls"]

# Rows are drawn in groups of this many, each from its own random stream.
_GROUP = 1024

Draw = Callable[[np.random.Generator], Array]

_N_ROWS = """
    n_rows : int
        The number of rows. No row is generated until it is read, so any number is cheap.
"""

_CHUNKS_AND_SEED = """
    chunk_rows : int or None, default=None
        The number of rows in each Dask chunk. None chooses it from the size of a row. It does not
        affect the values.
    random_state : int, default=0
        The seed. With the same one, a longer data set begins with the shorter one.
"""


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


@fill_docstring(n_rows=_N_ROWS, chunks_and_seed=_CHUNKS_AND_SEED)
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
    """Generate views whose columns are noisy sine waves of one hidden signal.

    The signal is skewed, so that models of odd-order moments, such as `KTCCA`, can see it too.

    Parameters
    ----------
    $n_rows
    n_columns : int or list of int, default=20
        The number of columns in every view, or in each.
    n_views : int, default=2
        The number of views.
    latent_dimensions : int, default=2
        The number of dimensions of the hidden signal.
    noise : float, default=0.3
        The standard deviation of the Gaussian noise on each wave, whose amplitude is 1.
    $chunks_and_seed

    Returns
    -------
    views : list of Dask arrays of shape (n_rows, n_columns)
        The views, in float32.
    signal : Dask array of shape (n_rows, latent_dimensions)
        The hidden signal.

    Examples
    --------
    Of a million rows, only the chunks that are read are generated.

    >>> from distmv.datasets import make_shared_signal
    >>> views, signal = make_shared_signal(1_000_000, [5, 8], chunk_rows=10_000)
    >>> [view.shape for view in views], signal.shape
    ([(1000000, 5), (1000000, 8)], (1000000, 2))
    >>> views[0][:3].compute().shape
    (3, 5)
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


@fill_docstring(n_rows=_N_ROWS, chunks_and_seed=_CHUNKS_AND_SEED)
def make_swiss_rolls(
    n_rows: int, *, noise: float = 0.0, chunk_rows: int | None = None, random_state: int = 0
) -> tuple[list[da.Array], da.Array]:
    """Generate two rolled-up sheets that share the position along the roll, and nothing else.

    Parameters
    ----------
    $n_rows
    noise : float, default=0.0
        The standard deviation of the Gaussian noise on each coordinate. A roll's radius grows from
        5 to 15, and its height is 20.
    $chunks_and_seed

    Returns
    -------
    views : list of two Dask arrays of shape (n_rows, 3)
        The points on each sheet, in float32. The middle column is the height.
    position : Dask array of shape (n_rows,)
        How far along both rolls each row lies, from 0 up to 1.

    Examples
    --------
    The position sets a point's distance from the axis of its roll.

    >>> import numpy as np
    >>> from distmv.datasets import make_swiss_rolls
    >>> (first, second), position = make_swiss_rolls(100)
    >>> x, height, z = first.compute().T
    >>> np.allclose(np.hypot(x, z), 5 + 10 * position.compute())
    True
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


@fill_docstring(n_rows=_N_ROWS, chunks_and_seed=_CHUNKS_AND_SEED)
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
    """Generate classes that differ only in a few directions, hidden among louder noise.

    Each class is four clusters in a small subspace. The other directions are noise of standard
    deviation 2, and a random rotation mixes them all, so plain distances say little about the
    class.

    Parameters
    ----------
    $n_rows
    n_columns : int, default=20
        The number of columns, which must be at least `n_informative`.
    n_informative : int, default=5
        The number of directions in which the clusters differ.
    n_classes : int, default=5
        The number of classes, which are equally likely.
    noise : float, default=0.5
        The standard deviation of a cluster in those directions. That of the clusters' centres is 1.
    $chunks_and_seed

    Returns
    -------
    X : Dask array of shape (n_rows, n_columns)
        The rows, in float32.
    y : Dask array of shape (n_rows,)
        The class of each row, from 0 to `n_classes - 1`.

    Examples
    --------
    >>> import numpy as np
    >>> from distmv.datasets import make_hidden_classes
    >>> X, y = make_hidden_classes(900, n_classes=3)
    >>> X.shape, np.bincount(y.compute())
    ((900, 20), array([295, 275, 330]))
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
    """Load the left and right halves of handwritten digits, as two views.

    These are the 8 × 8 images that come with scikit-learn [1]_, so nothing is downloaded.

    Returns
    -------
    views : list of two ndarrays of shape (1797, 32)
        The pixels of the left and of the right halves, with values from 0 to 1.
    labels : ndarray of shape (1797,)
        The digit in each image, from 0 to 9.

    References
    ----------
    .. [1] E. Alpaydin and C. Kaynak (1998). Optical recognition of handwritten digits. UCI Machine
       Learning Repository.

    Examples
    --------
    >>> from distmv.datasets import load_digit_halves
    >>> (left, right), labels = load_digit_halves()
    >>> left.shape, right.shape, labels[:3]
    ((1797, 32), (1797, 32), array([0, 1, 2]))
    """
    from sklearn.datasets import load_digits  # slow to import, and the workers never need it

    digits = load_digits()
    halves = np.split(digits.images / 16, 2, axis=2)
    return [half.reshape(len(half), -1) for half in halves], digits.target
