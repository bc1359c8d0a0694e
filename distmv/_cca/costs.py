"""The operations, bytes and tasks that each part of a kernel fit takes, from shapes alone."""

from dataclasses import dataclass

import numpy as np

from distmv._blocks.memory import LOOP_BYTES
from distmv._blocks.runner import count_tasks
from distmv._blocks.sources import BLOCK_BYTES, WORK_PER_BYTE, Source, is_sparse, row_bytes
from distmv._cca.solvers.moment_pass import least_block_rows
from distmv._cca.solvers.thin_pass import product_entries, thin_work
from distmv._kernels.base import Kernel

_MOST_WAITING_SUMS = 6
# Operations in the time that a byte takes to come from remote storage, at 100 MB/s for each core.
_REMOTE_WORK_PER_BYTE = 1000


@dataclass(frozen=True)
class Costs:
    sources: list[Source]
    kinds: list[type[Kernel]]
    ranks: list[int]
    on_columns: list[bool]  # where the columns themselves are the features

    @property
    def itemsize(self) -> int:
        return 4 if all(kind.decays for kind in self.kinds) else 8

    @property
    def landmark_ranks(self) -> list[int]:
        return [
            0 if columns else rank
            for rank, columns in zip(self.ranks, self.on_columns, strict=True)
        ]

    @property
    def read_work(self) -> float:
        """For one row."""
        rates = [
            _REMOTE_WORK_PER_BYTE if getattr(s, "is_remote", False) else WORK_PER_BYTE
            for s in self.sources
        ]
        return float(np.dot(rates, list(map(row_bytes, self.sources))))

    def _kernel_work(self) -> list[float]:
        parts = zip(self.landmark_ranks, self.kinds, self.sources, strict=True)
        return [
            rank * (100 if kind.is_precomputed else 50 + 2 * _entries(source))
            for rank, kind, source in parts
        ]

    @property
    def moment_work(self) -> float:
        """For one row: its kernel values, their whitening, and all their products."""
        squares = sum(rank**2 for rank in self.landmark_ranks) + sum(self.ranks) ** 2
        return (sum(self._kernel_work()) + squares) * self.itemsize / 4

    def thin_work(self, n_vectors: int) -> float:
        """For one row."""
        entries = map(product_entries, self.sources, self.ranks, self.on_columns)
        pairs = zip(self._kernel_work(), entries, strict=True)
        return sum(thin_work(*pair, n_vectors, len(self.ranks)) for pair in pairs)

    def moment_bytes(self, n_rows: int, sample_bytes: float) -> tuple[float, float]:
        """On the client and in a worker, for the moments of so many rows."""
        squares, total = sum(rank**2 for rank in self.ranks), sum(self.ranks)
        client = 14.0 * total**2 + 40.0 * squares + 3 * sample_bytes
        task = self.itemsize * (1.5 * total**2 + squares) + 2 * sample_bytes
        # Some blocks' sums wait to be merged. A worker that is short of room spills those.
        share = max(sum(map(row_bytes, self.sources)) / BLOCK_BYTES, 1 / least_block_rows(total))
        waiting = min(n_rows * share / 2, _MOST_WAITING_SUMS) * self.itemsize * total**2 / 2
        return client, task + waiting + 3 * BLOCK_BYTES + LOOP_BYTES

    def light_tasks(self, row_work: float) -> int:
        """Of a pass whose results are small."""
        return count_tasks(self.sources, row_work, small_results=True)

    def moment_tasks(self) -> int:
        return count_tasks(self.sources, self.moment_work, least_block_rows(sum(self.ranks)))


def _entries(source: Source) -> float:
    """The dense columns that would cost as much in a product."""
    return row_bytes(source) if is_sparse(source) else float(source.shape[1])
