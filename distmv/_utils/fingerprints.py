"""Hashes of rows, by which exact copies are found without comparing the rows."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from distmv._utils.arrays import Array, Rows, tiles
from distmv._utils.jit import compiled

_WORTH_COMPILING = 2**20


def fingerprints(rows: Rows) -> Array:
    """64 bits for each row, the same for equal rows whether they are dense or sparse."""
    odd = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1
    if sp.issparse(rows):
        running = np.zeros(rows.nnz + 1, np.uint64)
        np.cumsum(_scrambled(rows.data) * odd[rows.indices], out=running[1:])
        return np.asarray(np.diff(running[rows.indptr]))
    if rows.size >= _WORTH_COMPILING and rows.dtype in (np.float32, np.float64):
        return _dense_fingerprints(rows, odd)
    parts = [_scrambled(rows[tile]) @ odd for tile in tiles(len(rows), 8 * len(odd), 2**17)]
    return np.concatenate(parts) if parts else np.empty(0, np.uint64)


@compiled
def _dense_fingerprints(rows: Array, odd: Array) -> Array:
    """As `_scrambled`, in one sweep."""
    marks, row = np.empty(len(rows), np.uint64), np.empty(len(odd))
    words = row.view(np.uint64)
    for i in range(len(rows)):
        for j in range(len(odd)):
            row[j] = rows[i, j]
        total = np.uint64(0)
        for j in range(len(odd)):
            bits = words[j] if words[j] << np.uint64(1) else np.uint64(0)
            bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
            total += (bits ^ bits >> np.uint64(29)) * odd[j]
        marks[i] = total
    return marks


def _scrambled(values: Array) -> Array:
    """The bits of each value, spread so that round numbers differ in the low ones too."""
    bits: Array = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # adding 0 clears -0.0
    bits ^= bits >> 32
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> 29
    return bits


def row_hashes(tables: Sequence[Rows], seed: int) -> Array:
    """One for each row of all the tables together."""
    hashes = np.full(tables[0].shape[0], seed, np.uint64)
    for table in tables:
        hashes = mixed(hashes + fingerprints(table), rounds=1)
    return hashes


def mixed(numbers: Array, rounds: int = 2) -> Array:
    """Unsigned integers in an order that looks random."""
    for _ in range(rounds):
        numbers = numbers * np.uint64(0x9E3779B97F4A7C15)
        numbers ^= numbers >> np.uint64(32)
    return numbers
