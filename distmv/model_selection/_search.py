"""Parameter searches with scikit-learn's interface."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from distmv._estimators.searching import search_support
from distmv._storage.location import PathLike
from distmv._utils.arrays import Array
from distmv._utils.parameters import integer, seed_of
from distmv.model_selection._evaluate import Scorers
from distmv.model_selection._results import cross_validate, scorers_for, with_params

_PARAMETERS = """
    scoring : None, a scorer's name, `scorer(estimator, X[, y])`, or a list or dict of those
        None is the estimator's `score`, and for NCA the accuracy of its neighbours' vote.
    cv : int, splitter or iterable of (train, test)
        An integer shuffles by `random_state`, keeps `groups` whole, and balances classes.
    refit : bool, the name of a score, or a function from `cv_results_` to an index
    error_score : float or "raise"
        The score of a candidate that fails. The cause is in `cv_results_["error"]`.
    return_train_score : bool
    n_jobs : ignored, since Dask's scheduler decides
    verbose : int
    random_state : int, RandomState or None

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_, refit_time_
        As in scikit-learn.
"""


def _best_has(name: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(getattr(search, "best_estimator_", search.estimator), name)


class _Search(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    @abstractmethod
    def _candidates(self, seed: int) -> Iterable[dict[str, Any]]: ...

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    @available_if(_best_has("set_output"))  # type: ignore[untyped-decorator]
    def set_output(self, *, transform: str | None = None) -> Self:
        """Passed on to the estimator, and to the best one if there is one yet."""
        self.estimator.set_output(transform=transform)
        if hasattr(self, "best_estimator_"):
            self._best.set_output(transform=transform)
        return self

    def fit(
        self, X: Any, y: Any = None, *, groups: Any = None, checkpoint: PathLike | None = None
    ) -> Self:
        """Score every candidate on every fold, then refit the best on all the rows.

        Parameters
        ----------
        X : array of shape (n_rows, n_columns), or a list of those for a multi-view model
        y : array of shape (n_rows,), or None for a multi-view model
        groups : array of shape (n_rows,), or None
            Rows of one group stay in one fold.
        checkpoint : path or None
            Finished work is kept there, and the same call goes on from it.
        """
        seed, scorers = seed_of(self.random_state), scorers_for(self.scoring, self.estimator)
        metric = self._ranking_metric(scorers)
        candidates = list(self._candidates(seed))
        if not any(candidates):
            raise ValueError("The grid is empty: it has no parameter to search over.")
        scored = cross_validate(self, candidates, scorers, X, y, groups, seed, checkpoint)
        for stale in [name for name in vars(self) if name.startswith("best_")]:
            delattr(self, stale)
        self.cv_results_, self.n_splits_ = scored
        if callable(self.refit):
            self.best_index_ = int(self.refit(self.cv_results_))
        elif metric is not None:
            self.best_index_ = int(self.cv_results_[f"rank_test_{metric}"].argmin())
            self.best_score_ = float(self.cv_results_[f"mean_test_{metric}"][self.best_index_])
        else:
            return self
        self.best_params_ = candidates[self.best_index_]
        if self.refit:
            start, best = time.perf_counter(), with_params(self.estimator, self.best_params_)
            self.best_estimator_ = best.fit(X, y)
            self.refit_time_ = time.perf_counter() - start
        return self

    def _ranking_metric(self, scorers: Scorers | None) -> str | None:
        if not isinstance(self.scoring, list | tuple | Mapping):
            return "score"
        if self.refit is False or callable(self.refit):
            return None
        if self.refit not in (scorers or {}):
            raise ValueError(
                f"With several scores, refit must name one or be False: {self.refit!r}."
            )
        return str(self.refit)

    @property
    def _best(self) -> Any:
        check_is_fitted(
            self, "best_estimator_", msg="%(name)s must first be fitted, with refit on."
        )
        return self.best_estimator_

    @property
    def classes_(self) -> Any:
        return self._best.classes_

    def score(self, X: Any, y: Any = None) -> float:
        """The best estimator's score, by the measure that chose it."""
        best, scorers = self._best, scorers_for(self.scoring, self.estimator)
        if search_support(best).learns_classes and not hasattr(best, "score"):
            raise ValueError("A plain NCA map keeps no voters to score with. Search NCAClassifier.")
        scorer = (scorers or {}).get(self._ranking_metric(scorers) or "", None) or type(best).score
        return float(scorer(best, X) if y is None else scorer(best, X, y))

    @available_if(_best_has("transform"))  # type: ignore[untyped-decorator]
    def transform(self, X: Any) -> Any:
        return self._best.transform(X)

    @available_if(_best_has("inverse_transform"))  # type: ignore[untyped-decorator]
    def inverse_transform(self, X: Any) -> Any:
        return self._best.inverse_transform(X)

    @available_if(_best_has("predict"))  # type: ignore[untyped-decorator]
    def predict(self, X: Any) -> Any:
        return self._best.predict(X)

    @available_if(_best_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self._best.predict_proba(X)


class GridSearchCV(_Search):
    __doc__ = f"""Cross-validates every combination of the values in a grid.

    Parameters
    ----------
    estimator : any of distmv's, or one of scikit-learn's that takes a table and class labels
    param_grid : dict of lists, or a list of those
        A value that is itself a list gives one value for each view.{_PARAMETERS}"""

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        cv: Any = 5,
        refit: Any = True,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = 0,
    ) -> None:
        self.estimator, self.param_grid = estimator, param_grid
        self.scoring, self.cv, self.refit, self.error_score = scoring, cv, refit, error_score
        self.return_train_score, self.n_jobs = return_train_score, n_jobs
        self.verbose, self.random_state = verbose, random_state

    def _candidates(self, seed: int) -> Iterable[dict[str, Any]]:
        return list(ParameterGrid(self.param_grid))


class RandomizedSearchCV(_Search):
    __doc__ = f"""Cross-validates `n_iter` candidates, drawn from lists or SciPy distributions.

    Parameters
    ----------
    estimator : as for `GridSearchCV`
    param_distributions : dict of lists or distributions, or a list of those
    n_iter : int{_PARAMETERS}"""

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        cv: Any = 5,
        refit: Any = True,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = 0,
    ) -> None:
        self.estimator, self.n_iter = estimator, n_iter
        self.param_distributions = param_distributions
        self.scoring, self.cv, self.refit, self.error_score = scoring, cv, refit, error_score
        self.return_train_score, self.n_jobs = return_train_score, n_jobs
        self.verbose, self.random_state = verbose, random_state

    def _candidates(self, seed: int) -> Iterable[dict[str, Any]]:
        count = integer("n_iter", self.n_iter)
        return list(ParameterSampler(self.param_distributions, count, random_state=seed))


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    error_score: float | str = np.nan,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Array:
    """The held-out score of each fold. The parameters are those of `GridSearchCV`."""
    if isinstance(scoring, list | tuple | Mapping):
        raise ValueError("cross_val_score takes one scoring, not several.")
    search = GridSearchCV(estimator, {}, cv=cv, error_score=error_score)
    scorers, seed = scorers_for(scoring, estimator), seed_of(random_state)
    results, n_folds = cross_validate(search, [{}], scorers, X, y, groups, seed, None)
    return np.concatenate([results[f"split{fold}_test_score"] for fold in range(n_folds)])
