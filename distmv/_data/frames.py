"""scikit-learn's `set_output`, for lazy results and for several views."""

from typing import Any, Self

import dask.array as da
import numpy as np
from dask.delayed import delayed
from sklearn import get_config

from distmv._blocks.sources import as_array, as_dask, is_lazy
from distmv._data.views import View
from distmv._utils.arrays import slices_of
from distmv._utils.extras import require
from distmv._utils.parameters import choice


class FrameOutput:
    """Comes before scikit-learn's classes among the bases."""

    _output: str | None = None

    def set_output(self, *, transform: str | None = None) -> Self:
        """With "pandas", results are frames with the input's index: Dask frames if it is lazy."""
        if inherited := getattr(super(), "set_output", None):
            inherited(transform=transform)
        elif transform is not None:
            choice("transform", transform, ("default", "pandas"))
        if transform is not None:
            self._output = transform
        return self

    def __sklearn_clone__(self) -> Any:
        return super().__sklearn_clone__().set_output(transform=self._output)  # type: ignore[misc]

    @property
    def _gives_frames(self) -> bool:
        return (self._output or get_config()["transform_output"]) == "pandas"

    def _as_output(self, values: Any, given: list[View], columns: Any) -> Any:
        if not self._gives_frames:
            return values
        view = next((view for view in given if view.index is not None), given[0])
        index = view.index if view.lazy_index is None else view.lazy_index
        if isinstance(values, da.Array):
            return _lazy_frame(values, view, columns)
        index = as_array(index).compute() if is_lazy(view.index) else index
        return require("pandas", "frames").DataFrame(values, index, columns, copy=False)


def _lazy_frame(values: da.Array, view: View, columns: Any) -> Any:
    frames, pandas = require("dask.dataframe", "frames"), require("pandas", "frames")
    if view.index is None:
        return frames.from_dask_array(values, columns)
    if view.lazy_index is not None:
        like_input = values.rechunk({0: view.index.chunks[0]})
        return frames.from_dask_array(like_input, columns, view.lazy_index)
    if is_lazy(view.index):
        ids = as_dask(view.index).rechunk(values.chunks[:1])
        id_blocks, no_ids = list(ids.to_delayed()), np.empty(0, ids.dtype)
    else:
        id_blocks = [view.index[rows] for rows in slices_of(list(values.chunks[0]))]
        no_ids = view.index[:0]
    parts = [
        delayed(pandas.DataFrame)(block, block_ids, columns)
        for block, block_ids in zip(values.to_delayed().ravel(), id_blocks, strict=True)
    ]
    empty = pandas.DataFrame(np.empty((0, values.shape[1]), values.dtype), no_ids, columns)
    return frames.from_delayed(parts, empty, verify_meta=False)
