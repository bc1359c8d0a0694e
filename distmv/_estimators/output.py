"""scikit-learn's `set_output`, for lazy results and for several views."""

from dataclasses import replace
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn import get_config

from distmv._blocks.execution import computed
from distmv._blocks.ordering.frames import as_lazy_frame
from distmv._blocks.sources import as_array, is_lazy
from distmv._data.containers.grids import COMPONENT, Grid, labelled_array, row_coordinates
from distmv._data.row_ids import readable
from distmv._data.views import View, best_identified, is_row_count
from distmv._utils.extras import require
from distmv._utils.parameters import choice


class FrameOutput:
    """Comes before scikit-learn's classes among the bases."""

    _output: str | None = None

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose whether results are arrays or frames.

        Parameters
        ----------
        transform : {"default", "pandas"} or None, default=None
            "default" gives arrays, and "pandas" gives frames with the input's index. For lazy
            input, a multi-view model gives Dask frames, and NCA computes a pandas frame. None
            leaves the setting as it is. A multi-view model always gives frames for AnnData, and
            predicts a field on its grid.

        Returns
        -------
        self
            The estimator.
        """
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

    def _as_scores(self, values: Any, view: View, columns: Any) -> Any:
        if view.grid is None or self._gives_frames:
            return self._as_output(values, [view], columns)
        rows, numbers = view.grid.row_dimension, {COMPONENT: np.arange(len(columns))}
        return labelled_array(values, [rows, COMPONENT], row_coordinates(rows, view.index), numbers)

    def _as_output(
        self, values: Any, given: list[View], columns: Any, grid: Grid | None = None
    ) -> Any:
        """A table with the rows of the `given` views, and these columns or those of this grid."""
        view = best_identified(given)
        if grid is None and not self._gives_frames and not any(own.is_anndata for own in given):
            return view.with_ids(values)
        if view.origin.has_chance_order and not view.has_unique_ids:
            raise ValueError(
                f"{view.name} comes from a Dask frame that was merged, sorted or shuffled, and has "
                "no unique IDs, so a frame of results would join back onto the wrong rows. Set a "
                "unique ID as its index, or persist it."
            )
        if grid is not None:
            grid = replace(grid, row_dimension=(view.grid or grid).row_dimension)
            return grid.field(values, None if is_row_count(view.index) else _ids(view))
        if isinstance(values, da.Array):
            return as_lazy_frame(values, readable(view.index), view.partitions, columns)
        return require("pandas", "frames").DataFrame(values, _ids(view), columns, copy=False)


def _ids(view: View) -> Any:
    """The row IDs, in memory."""
    if view.partitions is not None:
        return view.partitions.index()
    return computed(as_array(ids))[0] if is_lazy(ids := readable(view.index)) else ids
