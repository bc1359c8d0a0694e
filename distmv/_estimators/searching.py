"""What a search may assume of an estimator, and what work its candidates can share."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from sklearn.base import clone, is_classifier

from distmv._blocks.memory import Plan
from distmv._data.folds import RowFolds, RowSelection
from distmv._data.study import Study
from distmv._data.views import View


class FoldScores(Protocol):
    """All the folds of a family of candidates, from passes over the data that they share."""

    solve_work: float  # operations for each fold

    def scorer(self, fold: int) -> Callable[[Any], tuple[float, float]]:
        """A function from a candidate to its held-out and its training score."""


# From the folds and the candidates.
SharedPasses = Callable[[RowFolds, list[Any]], FoldScores]


class SearchSupport:
    """This base assumes only scikit-learn's interface. An estimator may offer a subclass."""

    # Whether it refuses NaN, so that a search can do so first, and name the row truly.
    needs_finite_values = False
    # Whether it may pick columns by name, and so must be given a frame as a frame.
    needs_frames = True

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def _wrapped(self) -> "SearchSupport | None":
        """Of the model itself, where a search is cross-validated in its turn."""
        inner = getattr(self.estimator, "estimator", None)
        return None if inner is None else search_support(inner)

    @property
    def takes_views(self) -> bool:
        """Whether its input is a list of views, and not one table with labels."""
        return self._wrapped is not None and self._wrapped.takes_views

    @property
    def learns_classes(self) -> bool:
        return bool(is_classifier(self.estimator))

    def precomputed(self, n_views: int) -> list[bool]:
        """Which views are kernel matrices, whose columns must be cut as their rows are."""
        return [False] * n_views if self._wrapped is None else self._wrapped.precomputed(n_views)

    def for_fold(self, train: RowSelection) -> Any:
        """A new estimator to fit to these rows, and then to score."""
        return clone(self.estimator)

    def plan(self, views: Sequence[View]) -> Plan | None:
        """The plan of a fit, if it can tell."""
        return None

    def family(self) -> Hashable | None:
        """Candidates of the same family share the work below. None shares nothing."""
        return None

    def shared_fit(self, train: Study) -> Callable[[Any], object] | None:
        """A function that fits any of the family to these rows, doing their common work once."""
        return None

    def shared_passes(self, study: Study, plan: Plan) -> SharedPasses | None:
        """If the same passes can serve all folds and candidates, the function that makes them.

        `plan` is that of one fold's fit.
        """
        return None


def search_support(estimator: Any) -> SearchSupport:
    offered = getattr(estimator, "_search_support", None)
    support: SearchSupport = offered() if offered else SearchSupport(estimator)
    return support
