"""Classification by stochastic neighbours."""

import re
from operator import add
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from distmv._blocks.runner import map_rows, reduce_rows
from distmv._data.study import Study
from distmv._data.views import View
from distmv._linalg.columns import Scaling
from distmv._nca.votes import Voters
from distmv._utils.arrays import Array
from distmv.neighbors._nca import NeighborhoodComponentsAnalysis


class NCAClassifier(ClassifierMixin, NeighborhoodComponentsAnalysis):  # type: ignore[misc]
    """NCA that also classifies: each training row votes with weight exp(-‖A x - A xⱼ‖²).

    It has the parameters and attributes of `NeighborhoodComponentsAnalysis`, and `classes_`. It
    holds the embedded training rows, lazily if they were given lazily.
    """

    def _keep_rows(self, view: View, labels: View, classes: Array, mean: Array) -> None:
        self.classes_ = classes
        self.voters_ = Voters.of(
            self._projection(Scaling(mean, np.ones(len(mean)))), view, labels, classes
        )

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the vote, of shape (n_rows, n_classes)."""
        view = self._new_view(X)
        return self.voters_.probabilities(view)

    def predict(self, X: Any) -> Any:
        """The class with the most votes, of shape (n_rows,)."""
        view = self._new_view(X)
        winners, classes = self.voters_.winners(view), self.classes_
        return map_rows(_named, [winners], classes, row_shape=(), dtype=classes.dtype)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are classified correctly."""
        study = Study.of_labelled(X, y, sample_weight=sample_weight)
        sources = [self.predict(study.views[0]), *study.sources[1:]]
        right, total = reduce_rows(_count_right, add, sources, self.classes_)
        return float(right / total)


def _named(classes: Array, blocks: list[Array], rows: slice) -> Array:
    return np.asarray(classes[blocks[0]])


def _count_right(classes: Array, blocks: list[Array], rows: slice) -> Array:
    predicted, truth, *given = blocks
    if len(truth) and isinstance(truth[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            f"y has labels such as {truth[:1].tolist()[0]!r}, but the classes are such as "
            f"{predicted[:1].tolist()[0]!r}. Both must be text, or both numbers."
        )
    if len(truth) and isinstance(truth[0], str):
        truth = _respelled(truth, classes)
    weights = given[0] if given else np.ones(len(truth))
    return np.array([weights[truth == predicted].sum(), weights.sum()])


def _respelled(labels: Array, classes: Array) -> Array:
    """Text labels, where "1.0" stands for a class "1", or the reverse: tables have both."""

    def plain(label: str) -> str:
        return re.sub(r"^(-?\d+)\.0+$", r"\1", label)

    names = classes.tolist()
    spellings = {plain(name): name for name in names} | {name: name for name in names}
    found, places = np.unique(np.array(labels.tolist()), return_inverse=True)
    known = [spellings.get(label) or spellings.get(plain(label), label) for label in found.tolist()]
    return np.asarray(np.array(known)[places])
