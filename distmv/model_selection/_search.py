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

from distmv._estimators.docstrings import fill_docstring
from distmv._estimators.searching import search_support
from distmv._storage.location import PathLike
from distmv._utils.limits import MOST_CANDIDATES, within_limit
from distmv._utils.parameters import integer, seed_of
from distmv.model_selection._dimensions import rank_by_dimensions, sets_dimensions
from distmv.model_selection._docstrings import SEARCH_SECTIONS
from distmv.model_selection._evaluate import Scorers, call_scorer
from distmv.model_selection._results import run_candidates, scorers_for, tabulate, with_params


def _best_has(name: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(getattr(search, "best_estimator_", search.estimator), name)


class _Search(MetaEstimatorMixin, BaseEstimator, ABC):  # type: ignore[misc]
    @abstractmethod
    def _candidates(self, seed: int) -> Iterable[dict[str, Any]]: ...

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    @available_if(_best_has("set_output"))  # type: ignore[untyped-decorator]
    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of the results, for the estimator and for the best one found.

        Parameters
        ----------
        transform : {"default", "pandas"} or None, default=None
            Whether results are arrays or frames. None leaves the setting as it is.

        Returns
        -------
        self
            The search.
        """
        self.estimator.set_output(transform=transform)
        if hasattr(self, "best_estimator_"):
            self._best.set_output(transform=transform)
        return self

    @fill_docstring(**SEARCH_SECTIONS)
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        confounds: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        serial: bool | str = "auto",
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Score every candidate on every fold, then refit the best on all the rows.

        Parameters
        ----------
        $data
        $confounds
        $sample_weight
        $groups
        $serial
        checkpoint : str, path or None, default=None
            A place to keep finished scores. If the search is interrupted, the same call goes on
            from there. None keeps nothing.
            For a URL that needs settings, pass ``fsspec.get_mapper(url, **storage_options)``.

        Returns
        -------
        self
            The fitted search.
        """
        seed, scorers = seed_of(self.random_state), scorers_for(self.scoring, self.estimator)
        metric = self._ranking_metric(scorers)
        candidates = list(self._candidates(seed))
        if not any(candidates):
            raise ValueError("The grid is empty: it has no parameter to search over.")
        by_correlation = scorers is None and search_support(self.estimator).scores_by_correlation
        by_dimensions = by_correlation and sets_dimensions(candidates)
        found = run_candidates(
            self,
            candidates,
            X,
            y,
            confounds=confounds,
            sample_weight=sample_weight,
            groups=groups,
            serial=serial,
            seed=seed,
            path=checkpoint,
            with_correlations=by_dimensions,
        )
        results = tabulate(found, candidates, self.error_score)
        if by_dimensions:
            results |= rank_by_dimensions(found.outcomes, found.split, results["mean_test_score"])
        for stale in [name for name in vars(self) if name.startswith("best_")]:
            delattr(self, stale)
        self.cv_results_, self.n_splits_ = results, len(found.split.folds)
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
            search_support(best).call("fit", *([X] if y is None else [X, y]), **found.fit_keywords)
            self.best_estimator_ = best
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
        """The class labels of the best estimator, of shape (n_classes,), if it is a classifier."""
        return self._best.classes_

    @fill_docstring(**SEARCH_SECTIONS)
    def score(self, X: Any, y: Any = None, **options: Any) -> float:
        """Score the best estimator, by the measure that chose it.

        Parameters
        ----------
        $data
        **options : dict
            Passed on, such as `confounds`.

        Returns
        -------
        float
            The score on these rows, of which more is better.
        """
        best, scorers = self._best, scorers_for(self.scoring, self.estimator)
        if search_support(best).learns_classes and not hasattr(best, "score"):
            raise ValueError("A plain NCA map keeps no voters to score with. Search NCAClassifier.")
        scorer = (scorers or {}).get(self._ranking_metric(scorers) or "")
        data = [X] if y is None else [X, y]
        if scorer:
            return float(call_scorer(scorer, best, data, options))
        return float(search_support(best).call("score", *data, **options))

    @available_if(_best_has("transform"))  # type: ignore[untyped-decorator]
    def transform(self, X: Any, **options: Any) -> Any:
        """Call `transform` of the best estimator.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns), or a list of those
            The table, or for a multi-view model the list of views.
        **options : dict
            Passed on, such as `confounds`.

        Returns
        -------
        array of shape (n_rows, n_components), or a list of those
            The mapped rows, or the scores of each view.
        """
        return search_support(self._best).call("transform", X, **options)

    @available_if(_best_has("inverse_transform"))  # type: ignore[untyped-decorator]
    def inverse_transform(self, X: Any) -> Any:
        """Call `inverse_transform` of the best estimator.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_components), or a list of those
            Scores, as `transform` gives them.

        Returns
        -------
        array of shape (n_rows, n_columns), or a list of those
            The table, or each view, in its original units.
        """
        return self._best.inverse_transform(X)

    @available_if(_best_has("predict"))  # type: ignore[untyped-decorator]
    def predict(self, X: Any, **options: Any) -> Any:
        """Call `predict` of the best estimator.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns), or a list of those
            The table, or for a multi-view model the list of views, with None for an absent one.
        **options : dict
            Passed on, such as `confounds`.

        Returns
        -------
        array of shape (n_rows,), or list of arrays of shape (n_rows, n_columns)
            The class of each row, or the estimate of every view.
        """
        return search_support(self._best).call("predict", X, **options)

    @available_if(_best_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Call `predict_proba` of the best estimator.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The rows to classify.

        Returns
        -------
        array of shape (n_rows, n_classes)
            The probability of each class, in the order of `classes_`.
        """
        return self._best.predict_proba(X)


@fill_docstring(**SEARCH_SECTIONS)
class GridSearchCV(_Search):
    """Chooses parameters by cross-validating every combination of the values in a grid.

    It has the interface of scikit-learn's class of this name, but also takes lists of views and
    lazy data. Work that candidates can share, such as a kernel when only `c` differs, is done once.
    After `fit`, the search can be used in place of the best estimator.

    If the candidates differ in `latent_dimensions` and there is no `scoring`, the best has the
    largest number whose last component holds out clearly above chance, or else the smallest.

    Parameters
    ----------
    $estimator
    param_grid : dict of lists, or a list of those
        The values to try, by parameter name. A value that is itself a list gives one value for each
        view. Several dicts are several grids, which are all searched.
    $scoring
    $cv
    $refit
    $error_score
    $return_train_score
    $n_jobs
    $verbose
    $random_state

    Attributes
    ----------
    $attributes

    See Also
    --------
    RandomizedSearchCV : Tries a fixed number of random candidates.

    Examples
    --------
    A kernel that is too wide is nearly linear, and so misses the square.

    >>> import numpy as np
    >>> from distmv.model_selection import GridSearchCV
    >>> from distmv.nonparametric import KCCA
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(-1, 1, (200, 1))
    >>> y = x**2 + 0.05 * rng.standard_normal((200, 1))
    >>> search = GridSearchCV(KCCA(c=0.1, kernel="rbf"), {"gamma": [1e-4, 1.0]}, cv=3).fit([x, y])
    >>> search.best_params_
    {'gamma': 1.0}
    >>> search.cv_results_["mean_test_score"].round(2)
    array([0.08, 0.99])
    """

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
        grid = ParameterGrid(self.param_grid)
        within_limit("The number of candidates", grid.__len__(), MOST_CANDIDATES)  # len() overflows
        return list(grid)


@fill_docstring(**SEARCH_SECTIONS)
class RandomizedSearchCV(_Search):
    """Chooses parameters by cross-validating candidates that are drawn at random.

    With many parameters, this finds good values in fewer fits than a grid does [1]_. It has the
    interface of scikit-learn's class of this name, but also takes lists of views and lazy data.
    After `fit`, the search can be used in place of the best estimator.

    Parameters
    ----------
    $estimator
    param_distributions : dict of lists or distributions, or a list of those
        What to draw each parameter from, by name: a list of values, or a SciPy distribution. Of
        several dicts, one is drawn for each candidate.
    n_iter : int, default=10
        The number of candidates.
    $scoring
    $cv
    $refit
    $error_score
    $return_train_score
    $n_jobs
    $verbose
    $random_state

    Attributes
    ----------
    $attributes

    References
    ----------
    .. [1] J. Bergstra and Y. Bengio (2012). Random search for hyper-parameter optimization. Journal
       of Machine Learning Research 13, 281-305.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from distmv.datasets import load_digit_halves
    >>> from distmv.model_selection import RandomizedSearchCV
    >>> from distmv.nonparametric import KCCA
    >>> views, _ = load_digit_halves()
    >>> search = RandomizedSearchCV(KCCA(2), {"c": loguniform(1e-3, 1)}, n_iter=4).fit(views)
    >>> len(search.cv_results_["params"]), round(search.best_score_, 2)
    (4, 0.79)
    """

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
        count = within_limit("n_iter", integer("n_iter", self.n_iter), MOST_CANDIDATES)
        return list(ParameterSampler(self.param_distributions, count, random_state=seed))
