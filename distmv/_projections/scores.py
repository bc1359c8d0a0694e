"""Statistics of the views' scores, summed block by block."""

from collections.abc import Sequence
from operator import add

from distmv._blocks.progress import stage
from distmv._blocks.runner import reduce_rows
from distmv._data.views import View, require_finite
from distmv._linalg.covariance import PairedStats
from distmv._utils.arrays import Rows


def paired_stats(scores: Sequence[View]) -> PairedStats:
    """The means and products of the views' scores, in one pass."""
    names = [view.name for view in scores]
    return reduce_rows(_paired_block, add, [view.source for view in scores], names)


@stage("scoring")
def _paired_block(names: list[str], blocks: list[Rows], rows: slice) -> PairedStats:
    for block, name in zip(blocks, names, strict=True):
        require_finite(block, name, rows.start)
    return PairedStats.of(blocks)
