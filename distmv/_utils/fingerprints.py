"""Hashes of rows, by which exact copies are found without comparing the rows."""

import numpy as np
import scipy.sparse as sp

from distmv._utils.arrays import Array, Rows, tiles


def fingerprints(rows: Rows) -> Array:
    """64 bits for each row, the same for equal rows whether they are dense or sparse."""
    odd = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1
    if sp.issparse(rows):
        running = np.zeros(rows.nnz + 1, np.uint64)
        np.cumsum(_scrambled(rows.data) * odd[rows.indices], out=running[1:])
        return np.asarray(np.diff(running[rows.indptr]))
    parts = [_scrambled(rows[tile]) @ odd for tile in tiles(len(rows), 8 * len(odd), 2**17)]
    return np.concatenate(parts)


def _scrambled(values: Array) -> Array:
    """The bits of each value, spread so that round numbers differ in the low ones too."""
    bits: Array = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # adding 0 clears -0.0
    bits ^= bits >> 32
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> 29
    return bits
