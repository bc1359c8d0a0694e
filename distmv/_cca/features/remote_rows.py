"""Finds small clusters of rows that no landmark is near, so that they can be given landmarks.

A pass notes the rows whose largest kernel value is lowest, which costs it almost nothing. Only for
those is the share that the landmarks leave unexplained then worked out.
"""

import math
from typing import Any

import numpy as np

from distmv._cca.features.landmarks import LandmarkFeatures
from distmv._linalg.blas import matmul
from distmv._utils.arrays import Array, Rows, stack_tables

# Lists of [largest kernel values, row numbers, rows]: plain, so that a checkpoint can keep them.
RemoteRows = list[Any]

_MOST_ROWS, _MOST_BYTES = 400, 2**20
# A row joins the landmarks if they miss this share of it, and if it explains as much as this many
# whole rows. A lone outlier explains only itself, and can carry nothing that the views share.
_LEAST_UNEXPLAINED, _LEAST_GAIN = 0.8, 3
# Where landmarks miss this share of a typical row, a few more of them would change nothing.
MOST_TYPICALLY_UNEXPLAINED = 0.5


def remote_rows(nearest: list[Array], block: Rows, rows: slice | Array) -> RemoteRows:
    """From the largest kernel value of each row of a block, in tiles. Empty if none was noted."""
    if not nearest:
        return []
    numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
    return _most_remote(np.concatenate(nearest), numbers, block)


def merge_remote_rows(first: list[RemoteRows], second: list[RemoteRows]) -> list[RemoteRows]:
    """Both have one entry for each view."""
    pairs = zip(first, second, strict=True)
    return [_most_remote(*stack_tables([a, b])) if a and b else a or b for a, b in pairs]


def _most_remote(nearest: Array, numbers: Array, rows: Rows) -> RemoteRows:
    count = min(_MOST_ROWS, max(_MOST_BYTES // rows.shape[1], 50))
    # One landmark alone explains the square of its kernel value.
    ceiling = math.sqrt(1 - _LEAST_UNEXPLAINED)
    if len(nearest) > count:
        ceiling = min(ceiling, np.partition(nearest, count)[count])
    places = np.flatnonzero(nearest <= ceiling)
    # Rows too far for any kernel value tie at 0, and must not be taken from one end of a file.
    scrambled = numbers[places].astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    places = places[np.lexsort((scrambled, nearest[places]))[:count]]
    return [nearest[places], numbers[places], rows[places]]


def missed_clusters(features: LandmarkFeatures, remote: RemoteRows, most: int) -> list[int]:
    """The numbers of the rows that would explain most of what the landmarks leave out."""
    if not remote or len(remote[1]) < _LEAST_GAIN:
        return []
    _, numbers, rows = remote
    explained = features.transform(features.kernel.against(features.landmarks)(rows))
    residual = features.kernel.against(rows)(rows) - matmul(explained.T, explained)
    chosen: list[int] = []
    while len(chosen) < most:  # a pivoted Cholesky factorisation, which pivots on the gain
        left = np.maximum(residual.diagonal(), 1e-9)
        gains = np.einsum("ij,ij->i", residual, residual) / left * (left >= _LEAST_UNEXPLAINED)
        if gains[best := int(gains.argmax())] < _LEAST_GAIN:
            break
        chosen.append(int(numbers[best]))
        residual -= np.outer(residual[best], residual[best] / left[best])
    return chosen


def isolated_landmarks(features: LandmarkFeatures, most: int) -> Array:
    """The features of the landmarks that the others explain far worse than is usual.

    A small cluster with one landmark has too few rows in a sample to show what it shares.
    """
    unexplained = 1 / np.einsum("ij,ij->j", features.whitener, features.whitener)
    places = np.argsort(-unexplained, kind="stable")[:most]
    places = places[unexplained[places] > max(0.5, 3 * np.median(unexplained))]
    if not len(places):
        return np.empty((features.size, 0))
    return features.transform(
        features.kernel.against(features.landmarks)(features.landmarks[places])
    )
