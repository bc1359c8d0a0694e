"""The pass that regresses every column on the confounds, over the cells that are observed."""

from dataclasses import dataclass

import numpy as np

from distmv._blocks.progress import stage
from distmv._data.outliers import Bulk
from distmv._preparation.blocks import BlockReader
from distmv._preparation.observed import ObservedSums, observed_sums
from distmv._utils.arrays import Array, Rows, stack_rows
from distmv._utils.fingerprints import mixed


@dataclass(frozen=True)
class Request:
    reader: BlockReader
    origins: list[Array]  # near each column's values, so that no sum squares an offset
    sample_size: int
    seed: int
    # The columns whose gaps this pass accounts for. Many categories and columns take several.
    columns: slice
    bulks: list[Bulk] | None  # rows outside these are left out


@dataclass(frozen=True)
class Sample:
    """The rows of lowest hash among those that count. Their values are as they came."""

    hashes: Array
    rows: Rows
    expanded: Rows
    weights: Array

    def lowest(self, size: int, other: "Sample") -> "Sample":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        joined = [stack_rows(list(pair)) for pair in pairs]
        kept = _lowest(joined[0], size)
        return Sample(*[part[kept] for part in joined])


@dataclass(frozen=True)
class ViewSums:
    observed: ObservedSums
    most_gaps: float
    sample: Sample


@dataclass(frozen=True)
class StudySums:
    views: list[ViewSums]
    overlaps: (
        Array  # the weight of the rows that each pair of views has, or one view with any other
    )
    n_idle: int  # cells of rows × views that count for nothing
    has_complete_rows: bool
    weight: float  # of all the rows
    sample_size: int

    def __add__(self, other: "StudySums") -> "StudySums":
        views = [
            ViewSums(
                a.observed + b.observed,
                max(a.most_gaps, b.most_gaps),
                a.sample.lowest(self.sample_size, b.sample),
            )
            for a, b in zip(self.views, other.views, strict=True)
        ]
        overlaps, n_idle = self.overlaps + other.overlaps, self.n_idle + other.n_idle
        return StudySums(
            views,
            overlaps,
            n_idle,
            self.has_complete_rows or other.has_complete_rows,
            self.weight + other.weight,
            self.sample_size,
        )


@stage("checking the data")
def study_sums(request: Request, blocks: list[Rows], rows: slice) -> StudySums:
    block = request.reader(blocks, rows.start)
    paired = block.paired_weights
    hashes = mixed(np.arange(rows.start, rows.stop, dtype=np.uint64) + np.uint64(request.seed))
    views = []
    for view, gaps in enumerate(block.gaps):
        is_usual = request.bulks[view].holds(blocks[view]) if request.bulks else True
        weights = block.weights[:, view] * is_usual
        counted = np.flatnonzero(paired[:, view] * is_usual)
        kept = counted[_lowest(hashes[counted], request.sample_size)]
        sample = Sample(hashes[kept], blocks[view][kept], block.expanded[kept], weights[kept])
        terms = block.regressors, block.expanded
        sums = observed_sums(gaps, request.origins[view], weights, *terms, request.columns)
        views.append(ViewSums(sums, float(gaps.shares[counted].max(initial=0)), sample))
    overlaps = paired.T @ (1.0 * (paired > 0))
    return StudySums(
        views,
        overlaps,
        int((paired == 0).sum()),
        bool(paired.all(axis=1).any()),
        float(block.weights.max(axis=1).sum()),
        request.sample_size,
    )


def _lowest(hashes: Array, count: int) -> Array:
    """Their places, in rising order."""
    places = (
        np.argpartition(hashes, count)[:count] if count < len(hashes) else np.arange(len(hashes))
    )
    return places[np.argsort(hashes[places])]
