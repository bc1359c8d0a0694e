"""How a search fits and scores NCA."""

from typing import Any

import numpy as np

from distmv._blocks.execution import computed
from distmv._blocks.runner import in_memory
from distmv._data.folds import RowSelection
from distmv._data.labels import as_labels, find_classes
from distmv._estimators.searching import SearchSupport
from distmv.neighbors._kneighbors import kneighbors


class NCASupport(SearchSupport):
    learns_classes = True
    needs_frames = False

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self.needs_finite_values = estimator.missing != "allow"

    def for_fold(self, train: RowSelection) -> Any:
        from distmv import neighbors  # whose estimators import this module

        if type(self.estimator) is not neighbors.NeighborhoodComponentsAnalysis:
            return super().for_fold(train)
        return neighbors.NCAClassifier(**self.estimator.get_params())  # a map's score is its vote

    def call(self, method: str, /, *data: Any, **offered: Any) -> Any:
        """No vote can name a class that was held out whole, so its rows must find each other."""
        if method == "score" and self.keeps("score"):
            labels = as_labels(data[1], "y")
            if not np.isin(find_classes(labels)[0], self.estimator.classes_).any():
                return self._recall(data[0], in_memory(labels.source), offered.get("sample_weight"))
        return super().call(method, *data, **offered)

    def _recall(self, X: Any, labels: Any, weights: Any) -> float:
        """Of the rows that have a classmate, the share whose nearest row is one."""
        _, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        if sizes.max() < 2 or len(sizes) < 2:
            raise ValueError(
                "The held-out classes are all new, so the score is retrieval among their rows. "
                "That needs two classes in each fold, and a class with two rows."
            )
        (nearest,) = computed(kneighbors(self.estimator.transform(X), 1)[1])
        counts = (sizes[numbers] > 1) * (1 if weights is None else np.asarray(weights))
        return float(np.average(numbers[nearest[:, 0]] == numbers, weights=counts))
