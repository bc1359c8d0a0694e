"""Checks a view's rows, and gives them as its graph takes them."""

from typing import Any

import numpy as np

from distmv._blocks.runner import map_rows
from distmv._blocks.sources import is_sparse
from distmv._data.containers.annotated import rows_or_absent
from distmv._data.views import View, is_instance, require_finite
from distmv._knn.metrics import unit_view
from distmv._manifold.given import AffinityProjection
from distmv._manifold.settings import PRECOMPUTED
from distmv._utils.arrays import Rows, float_type


def read_view(view: View, metric: str, allows_missing: bool, *, is_training: bool) -> View:
    """The rows as the graph takes them. One that it cannot place is an error, or else absent."""
    if metric == PRECOMPUTED:
        return _checked_graph(view, is_training=is_training, allows_missing=allows_missing)
    remedy = 'Drop it, or fit with missing="allow" to treat such a row as lacking this view.'
    return unit_view(view, metric, "absent" if allows_missing else remedy)


def metric_of(projection: Any) -> str:
    return PRECOMPUTED if isinstance(projection, AffinityProjection) else projection.rule.metric


def require_square(view: View) -> None:
    if view.width != view.n_rows:
        raise ValueError(
            f"{view.name} is a precomputed graph, so it must be square, with a column for each "
            f"training row. It has {view.n_rows} rows and {view.width} columns."
        )
    if view.columns is not None and is_instance(view.index, "pandas", "Index"):
        names = list(map(str, view.index))
        if names != view.columns and set(names) == set(view.columns):
            raise ValueError(
                f"{view.name} is a precomputed graph, but its columns name the samples in "
                "another order than its rows do. Put both in one order."
            )


def _checked_graph(view: View, *, is_training: bool, allows_missing: bool) -> View:
    """The view, with its values checked as they are read."""
    if is_training:
        require_square(view)
    dtype, state = float_type(view.source.dtype), (view.name, is_training, allows_missing)
    rows = map_rows(
        _checked_block,
        [view.source],
        state,
        row_shape=(view.width,),
        dtype=dtype,
        sparse=is_sparse(view.source),
    )
    return View(view.name, rows, view.columns)


def _checked_block(state: tuple[str, bool, bool], blocks: list[Rows], rows: slice) -> Rows:
    name, is_training, allows_missing = state
    block = blocks[0].astype(float_type(blocks[0].dtype), copy=False)
    if not allows_missing:
        require_finite(block, name, rows.start)
    if len((negative := (block < 0).nonzero())[0]):
        raise ValueError(
            f"{name} has a negative affinity at row {rows.start + negative[0][0]}, column "
            f"{negative[1][0]}. A precomputed graph holds weights of 0 or more."
        )
    counts = (block != 0).sum(axis=1)
    if is_training and len(counts):
        counts -= block.diagonal(rows.start) != 0
    if counts.all():
        return block
    if allows_missing:
        return rows_or_absent(block, np.where(counts > 0, np.arange(len(counts)), -1))
    others = "other row" if is_training else "training row"
    raise ValueError(
        f"Row {rows.start + np.argmin(counts)} of {name} has no neighbour: it has no affinity to "
        f'any {others}. Link it, drop it, or fit with missing="allow" to treat such a row as '
        "lacking this view."
    )
