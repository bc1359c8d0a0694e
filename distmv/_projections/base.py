"""What every fitted map from the rows of one view to its scores has."""

from abc import ABC, abstractmethod
from typing import Any

from distmv._blocks.progress import stage
from distmv._blocks.runner import map_rows
from distmv._data.views import View, require_finite
from distmv._utils.arrays import Array, Rows, float_type


class Projection(ABC):
    weights: Any  # (n_inputs, n_outputs)

    def __getstate__(self) -> dict[str, Any]:
        """What a subclass caches as `_prepared` is quicker to compute again than to send."""
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    @property
    def n_outputs(self) -> int:
        return int(self.weights.shape[1])

    @property
    @abstractmethod
    def row_work(self) -> float: ...

    @abstractmethod
    def __call__(self, rows: Rows) -> Array:
        """The outputs for finite rows, in `float_type(rows.dtype)`."""

    def checked(self, rows: Rows, name: str, first_row: int) -> Array:
        """The outputs for any rows of a view, or an error that names one that is not finite."""
        require_finite(rows, name, first_row)
        return self(rows)

    def apply(self, view: View) -> Any:
        """The outputs for a whole view: lazy if it is."""
        return map_rows(
            _project_block,
            [view.source],
            (self, view.name),
            row_shape=(self.n_outputs,),
            dtype=float_type(view.source.dtype),
            row_work=self.row_work,
        )


@stage("transforming")
def _project_block(state: tuple[Projection, str], blocks: list[Rows], rows: slice) -> Array:
    projection, name = state
    return projection.checked(blocks[0], name, rows.start)
