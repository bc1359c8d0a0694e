"""Between Dask frames and row sources."""

from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from distmv._blocks.sources import as_dask, is_lazy
from distmv._utils.arrays import slices_of
from distmv._utils.extras import require


def as_lazy_frame(values: da.Array, ids: Any, frame_index: Any, columns: Any) -> Any:
    """`ids` are a pandas index, a source or None. `frame_index` is the Dask index behind them."""
    frames, pandas = require("dask.dataframe", "frames"), require("pandas", "frames")
    if ids is None:
        return frames.from_dask_array(values, columns)
    if frame_index is not None:
        like_input = values.rechunk({0: ids.chunks[0]})
        return frames.from_dask_array(like_input, columns, frame_index)
    if is_lazy(ids):
        ids = as_dask(ids).rechunk(values.chunks[:1])
        id_blocks, no_ids = list(ids.to_delayed()), np.empty(0, ids.dtype)
    else:
        id_blocks = [ids[rows] for rows in slices_of(list(values.chunks[0]))]
        no_ids = ids[:0]
    parts = [
        delayed(pandas.DataFrame)(block, block_ids, columns)
        for block, block_ids in zip(values.to_delayed().ravel(), id_blocks, strict=True)
    ]
    empty = pandas.DataFrame(np.empty((0, values.shape[1]), values.dtype), no_ids, columns)
    return frames.from_delayed(parts, empty, verify_meta=False)
