"""What a search may assume of an estimator, and what work its candidates can share."""

from collections.abc import Callable, Hashable, Sequence
from inspect import signature
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone, is_classifier

from distmv._blocks.memory import Plan
from distmv._data.folds import RowFolds, RowSelection
from distmv._data.study import Study
from distmv._data.summary import summarise_views
from distmv._data.views import View, is_instance
from distmv._preparation.columns import Treatment
from distmv._utils.arrays import Array

# These only tell a fit how to make its own folds, so one that does not take them can do without.
_HINTS = ("groups", "serial")


class FoldScores(Protocol):
    """All the folds of a family of candidates, from passes over the data that they share."""

    solve_work: float  # operations for each fold

    def scorer(self, fold: int) -> Callable[[Any], tuple[float, float, Array]]:
        """From a candidate to its held-out score, training score and held-out correlations."""


# From the folds and the candidates.
SharedPasses = Callable[[RowFolds, list[Any]], FoldScores]


class SearchSupport:
    """This base assumes only scikit-learn's interface. An estimator may offer a subclass."""

    # Whether it refuses NaN, so that a search can do so first, and name the row truly.
    needs_finite_values = False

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
    def allows_missing(self) -> bool:
        """Whether the model itself takes NaN for a gap."""
        inner = self._wrapped
        return inner.allows_missing if inner else getattr(self.estimator, "missing", 0) == "allow"

    def check_values(self, views: Sequence[View]) -> None:
        """Refuse now what a fit would, since within a fold a row's number would mislead."""
        if self.needs_finite_values:
            summarise_views(views, np.empty(0, np.int64))

    def treatments(self, n_views: int) -> list[Treatment]:
        """What may be done to each view, before the estimator sees it."""
        return self._wrapped.treatments(n_views) if self._wrapped else []

    @property
    def needs_frames(self) -> bool:
        """Whether it may pick columns by name, and so must be given a frame as a frame."""
        return self._wrapped is not None or not self.keeps("fit", "transform", "score")

    @property
    def scores_by_correlation(self) -> bool:
        """Whether its `score` is the mean correlation of its components."""
        inner = self._wrapped
        own = self.takes_views and self.keeps("score")
        return own and (inner is None or inner.scores_by_correlation)

    def keeps(self, *methods: str) -> bool:
        """Whether these are distmv's own. A subclass's versions must not be passed over."""
        found = (getattr(type(self.estimator), name, None) for name in methods)
        return all(method is None or method.__module__.startswith("distmv.") for method in found)

    def keywords(self, method: str, offered: dict[str, Any]) -> dict[str, Any]:
        """The offered arguments as the method takes them. Only hints are ever left out."""
        if not offered:
            return {}
        hints = ("sample_weight",) if method == "score" else _HINTS
        return {
            name: value
            for name, value in offered.items()
            if name not in hints or self.takes(method, name)
        }

    def takes(self, method: str, keyword: str) -> bool:
        named = signature(getattr(self.estimator, method)).parameters
        # A subclass's `**kwargs` go to our method. Those of scikit-learn's wrappers go anywhere.
        takes_any = self.takes_views and any(p.kind is p.VAR_KEYWORD for p in named.values())
        return keyword in named or takes_any

    def call(self, method: str, /, *data: Any, **offered: Any) -> Any:
        """The estimator's own method, on X and any y, with the `keywords` that it takes."""
        return getattr(self.estimator, method)(*data, **self.keywords(method, offered))

    @property
    def learns_classes(self) -> bool:
        return bool(is_classifier(self.estimator))

    def precomputed(self, n_views: int) -> list[bool]:
        """Which views are kernel matrices, whose columns must be cut as their rows are."""
        return [False] * n_views if self._wrapped is None else self._wrapped.precomputed(n_views)

    def for_fold(self, train: RowSelection) -> Any:
        """A new estimator to fit to these rows, and then to score."""
        model = clone(self.estimator)
        if self.takes_views and hasattr(model, "estimator"):
            model.estimator = search_support(model.estimator).for_fold(train)
        return model

    def plan(self, views: Sequence[View]) -> Plan | None:
        """The plan of a fit, if it can tell."""
        return None

    def family(self) -> Hashable | None:
        """Candidates of the same family share the work below. None shares nothing."""
        return None

    def shared_fit(self, train: Study, **settings: Any) -> Callable[[Any], object] | None:
        """A function that fits any of the family to these rows, doing their common work once.

        `settings` are the keywords of `fit` that are not among the study's annotations.
        """
        return None

    def shared_passes(self, study: Study, plan: Plan) -> SharedPasses | None:
        """If the same passes can serve all folds and candidates, the function that makes them.

        `plan` is that of one fold's fit.
        """
        return None


class _PipelineSupport(SearchSupport):
    """The last step says what a pipeline is, and gets the keywords. The first sees the input."""

    needs_frames = True

    @property
    def _wrapped(self) -> SearchSupport:
        return search_support(self.estimator[-1])

    @property
    def scores_by_correlation(self) -> bool:
        return self._wrapped.scores_by_correlation

    def keywords(self, method: str, offered: dict[str, Any]) -> dict[str, Any]:
        step = self.estimator.steps[-1][0]
        return {f"{step}__{k}": v for k, v in self._wrapped.keywords(method, offered).items()}

    def call(self, method: str, /, *data: Any, **offered: Any) -> Any:
        if method == "fit" or not offered:
            return super().call(method, *data, **offered)
        # A pipeline hands a step's keywords to no other method.
        X = self.estimator[:-1].transform(data[0]) if len(self.estimator) > 1 else data[0]
        return self._wrapped.call(method, X, *data[1:], **offered)

    def precomputed(self, n_views: int) -> list[bool]:
        steps = (step for _, step in self.estimator.steps if step not in (None, "passthrough"))
        return search_support(next(steps, None)).precomputed(n_views)

    def treatments(self, n_views: int) -> list[Treatment]:
        """A step such as a logarithm needs the values as they came."""
        return [Treatment(False, True, is_gram) for is_gram in self.precomputed(n_views)]

    def for_fold(self, train: RowSelection) -> Any:
        pipeline = super().for_fold(train)
        if self.takes_views:
            pipeline.steps[-1] = (pipeline.steps[-1][0], self._wrapped.for_fold(train))
        return pipeline


def search_support(estimator: Any) -> SearchSupport:
    if is_instance(estimator, "sklearn.pipeline", "Pipeline"):
        return _PipelineSupport(estimator)
    offered = getattr(estimator, "_search_support", None)
    support: SearchSupport = offered() if offered else SearchSupport(estimator)
    return support
