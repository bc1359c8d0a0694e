"""The rows that a fit learns from, with their classes and weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from distmv._blocks.runner import in_memory, map_rows, reduce_rows
from distmv._blocks.sources import Source
from distmv._data.folds import ListedRows
from distmv._data.labels import encode, find_classes
from distmv._data.study import Study
from distmv._data.views import View
from distmv._utils.arrays import Array
from distmv._utils.parameters import number


@dataclass(frozen=True)
class LabelledTable:
    """Rows of no weight are left out, but their classes are not."""

    view: View
    labels: View
    classes: Array
    sizes: Array
    weights: Source | None = None  # divided by their mean; None if there are none
    mean_weight: float = 1.0

    @classmethod
    def of(cls, study: Study, class_weight: Any) -> "LabelledTable":
        """From X, y and any sample_weight."""
        (classes, sizes), weights, mean = find_classes(study.labels), None, 1.0
        if class_weight is not None or len(study.sources) > 2:
            totals, n_zeros = reduce_rows(_sum_by_class, add, study.sources[1:], classes)
            factors = _class_weights(class_weight, classes, totals)
            if not (total := float(factors @ totals)) > 0:
                raise ValueError("Every row's weight is zero, so there is nothing to learn from.")
            if n_zeros.any() or not factors.all():
                kept = np.flatnonzero(in_memory(_weights(study, classes, factors)))
                study, sizes = study.take(ListedRows(kept)), (factors > 0) * (sizes - n_zeros)
            mean = total / study.n_rows
            weights = _weights(study, classes, factors / mean)
        if len(present := classes[sizes > 0]) < 2:
            raise ValueError(
                f"y has only one class, {present[0].item()!r}. NCA needs at least two."
            )
        if sizes.max() < 2:
            raise ValueError("Every label in y is different, so no row has a classmate to be near.")
        return cls(study.views[0], study.labels, classes, sizes.astype(np.int64), weights, mean)

    @property
    def sources(self) -> list[Source]:
        weights = [] if self.weights is None else [self.weights]
        return [self.view.source, self.labels.source, *weights]

    @property
    def numbers(self) -> Source:
        """Each row's position among the classes."""
        return map_rows(_encode, [self.labels.source], self.classes, row_shape=(), dtype=np.int32)


def _class_weights(given: Any, classes: Array, totals: Array) -> Array:
    if given is None:
        return np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        share = totals.sum() / max(np.count_nonzero(totals), 1)
        return np.asarray(share / np.where(totals > 0, totals, share or 1))
    if not isinstance(given, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {given!r}.")
    names = classes.tolist()
    # A fold may lack a class, so one that is unknown is a fault only where another goes unnamed.
    if (unknown := given.keys() - set(names)) and (unnamed := set(names) - given.keys()):
        raise ValueError(
            f"class_weight has {unknown.pop()!r}, which is no class of y, and no weight "
            f"for the class {min(unnamed)!r}."
        )
    return np.array([number(f"class_weight[{name!r}]", given.get(name, 1), 0) for name in names])


def _sum_by_class(classes: Array, blocks: list[Array], rows: slice) -> Array:
    """Each class's weight, and its number of rows that have none."""
    labels, *given = blocks
    if given and given[0].dtype.kind not in "biufO":
        raise ValueError(f"sample_weight must hold numbers, not {given[0].dtype}.")
    weights = given[0].astype(np.float64) if given else np.ones(len(labels))
    if (odd := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))).size:
        raise ValueError(
            f"sample_weight has {weights[odd[0]]} at row {rows.start + odd[0]}, but weights must "
            "be finite and not negative."
        )
    numbers = encode(classes, labels)
    return np.array([np.bincount(numbers, each, len(classes)) for each in (weights, weights == 0)])


def _weights(study: Study, classes: Array, factors: Array) -> Source:
    return map_rows(_weigh, study.sources[1:], (classes, factors), row_shape=(), dtype=np.float64)


def _weigh(state: tuple[Array, Array], blocks: list[Array], rows: slice) -> Array:
    (classes, factors), (labels, *given) = state, blocks
    return np.asarray(factors[encode(classes, labels)] * (given[0] if given else 1), np.float64)


def _encode(classes: Array, blocks: list[Array], rows: slice) -> Array:
    return encode(classes, blocks[0])
