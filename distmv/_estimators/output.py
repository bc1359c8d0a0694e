"""scikit-learn's `set_output`, for lazy results and for several views."""

from typing import Any, Self

import dask.array as da
from sklearn import get_config

from distmv._blocks.execution import computed
from distmv._blocks.ordering.frames import as_lazy_frame
from distmv._blocks.sources import as_array, is_lazy
from distmv._data.row_ids import readable
from distmv._data.views import View, best_identified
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
            leaves the setting as it is.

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

    def _as_output(self, values: Any, given: list[View], columns: Any) -> Any:
        view = best_identified(given)
        if not self._gives_frames:
            return view.with_ids(values)
        if view.origin.has_chance_order and not view.has_unique_ids:
            raise ValueError(
                f"{view.name} comes from a Dask frame that was merged, sorted or shuffled, and has "
                "no unique IDs, so a frame of results would join back onto the wrong rows. Set a "
                "unique ID as its index, or persist it."
            )
        index = readable(view.index)
        if isinstance(values, da.Array):
            return as_lazy_frame(values, index, view.partitions, columns)
        if view.partitions is not None:
            index = view.partitions.index()
        elif is_lazy(index):
            index = computed(as_array(index))[0]
        return require("pandas", "frames").DataFrame(values, index, columns, copy=False)
