"""scikit-learn's `set_output`, for lazy results and for several views."""

from typing import Any, Self

import dask.array as da
from sklearn import get_config

from distmv._blocks.sources import as_dask, is_lazy
from distmv._data.views import View
from distmv._extras import require
from distmv._parameters import choice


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
        index = next((view.index for view in given if view.index is not None), None)
        if not isinstance(values, da.Array):
            index = as_dask(index).compute() if is_lazy(index) else index
            return require("pandas", "frames").DataFrame(values, index, columns, copy=False)
        frames = require("dask.dataframe", "frames")
        if index is None:
            return frames.from_dask_array(values, columns)
        ids = as_dask(index if is_lazy(index) else index.to_numpy()).rechunk(values.chunks[:1])
        rows = frames.from_dask_array(ids, "index").to_frame().set_index("index", sort=False).index
        name = None if is_lazy(index) else index.name
        return frames.from_dask_array(values, columns, rows.rename(name))
