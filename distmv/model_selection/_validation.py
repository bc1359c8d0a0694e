"""Cross-validation of one model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distmv._estimators.docstrings import fill_docstring
from distmv._utils.arrays import Array
from distmv._utils.parameters import seed_of
from distmv.model_selection._docstrings import SEARCH_SECTIONS
from distmv.model_selection._evaluate import Outcome
from distmv.model_selection._results import run_candidates
from distmv.model_selection._search import GridSearchCV


@fill_docstring(**SEARCH_SECTIONS)
def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    confounds: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    serial: bool | str = "auto",
    scoring: Any = None,
    cv: Any = 5,
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
    n_jobs: int | None = None,
    verbose: int = 0,
    random_state: Any = 0,
) -> dict[str, Any]:
    """Cross-validate a model, and report its scores, correlations and times on each fold.

    Parameters
    ----------
    $estimator
    $data
    $confounds
    $sample_weight
    $groups
    $serial
    $scoring
    $cv
    $return_train_score
    return_estimator : bool, default=False
        Whether to give each fold's fitted model. The folds then share no pass over the data.
    return_indices : bool, default=False
        Whether to give the numbers of each fold's training and held-out rows.
    $error_score
    $n_jobs
    $verbose
    $random_state

    Returns
    -------
    dict
        "test_score", "fit_time", "score_time" and, if asked for, "train_score" have shape
        (n_folds,). With several scores, their names stand in place of "score". For a multi-view
        model, "test_correlations" has shape (n_folds, n_pairs, latent_dimensions), with the pairs
        of views in the order of `itertools.combinations`. It is NaN for a fold that failed, and
        absent if one has fewer than three rows. If asked for, "estimator" is a list of models, and
        "indices" is a dict with the keys "train" and "test".

    Examples
    --------
    The first two of three views share a signal, so only their pair holds out.

    >>> import numpy as np
    >>> from distmv.model_selection import cross_validate
    >>> from distmv.nonparametric import KCCA
    >>> rng = np.random.default_rng(0)
    >>> shared = rng.standard_normal((600, 1))
    >>> views = [weight * shared + rng.standard_normal((600, 3)) for weight in (1, 1, 0)]
    >>> found = cross_validate(KCCA(2), views)["test_correlations"]
    >>> found.shape
    (5, 3, 2)
    >>> found.mean(axis=0)[:, 0] > 0.5
    array([ True, False, False])
    """
    search = GridSearchCV(
        estimator,
        {},
        scoring=scoring,
        cv=cv,
        error_score=error_score,
        return_train_score=return_train_score,
        verbose=verbose,
    )
    found = run_candidates(
        search,
        [{}],
        X,
        y,
        confounds=confounds,
        sample_weight=sample_weight,
        groups=groups,
        serial=serial,
        seed=seed_of(random_state),
        with_correlations=True,
        with_models=return_estimator,
    )
    (outcomes,), folds = found.outcomes, found.split.folds
    results: dict[str, Any] = {
        name: np.array([getattr(outcome, name) for outcome in outcomes])
        for name in ("fit_time", "score_time")
    }
    by_fold = [outcome.correlations for outcome in outcomes]
    if known := [by_pair for by_pair in by_fold if by_pair is not None]:
        # A model that chooses its own number of components may have fewer in some folds.
        table = np.full((len(folds), *np.max([r.shape for r in known], axis=0)), np.nan)
        for row, by_pair in zip(table, by_fold, strict=True):
            if by_pair is not None:
                row[:, : by_pair.shape[1]] = by_pair
        results["test_correlations"] = table
    if return_estimator:
        results["estimator"] = [outcome.model for outcome in outcomes]
    if return_indices:
        results["indices"] = {
            part: tuple(getattr(fold, part).numbers() for fold in folds)
            for part in ("train", "test")
        }
    return results | _scores_by_fold(outcomes, error_score)


@fill_docstring(**SEARCH_SECTIONS)
def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    confounds: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    serial: bool | str = "auto",
    scoring: Any = None,
    cv: Any = 5,
    error_score: float | str = np.nan,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Array:
    """Fit a model on all folds but one, and score it on that one, for each fold in turn.

    Parameters
    ----------
    $estimator
    $data
    $confounds
    $sample_weight
    $groups
    $serial
    scoring : str, callable or None, default=None
        One measure, of which more is better. None is the estimator's `score`, and for NCA the
        accuracy of the neighbours' vote. A function is called as `scoring(model, X, y)`, or without
        `y` if there is none. A table's estimator also takes the name of a scikit-learn scorer.
    $cv
    $error_score
    $n_jobs
    $random_state

    Returns
    -------
    ndarray of shape (n_folds,)
        The held-out score of each fold.

    Examples
    --------
    The left and right halves of digits are correlated on rows that the fit did not see.

    >>> from distmv.datasets import load_digit_halves
    >>> from distmv.model_selection import cross_val_score
    >>> from distmv.nonparametric import KCCA
    >>> views, _ = load_digit_halves()
    >>> cross_val_score(KCCA(), views, cv=3).round(2)
    array([0.76, 0.77, 0.81])
    """
    if isinstance(scoring, list | tuple | Mapping):
        raise ValueError("cross_val_score takes one scoring, not several.")
    search = GridSearchCV(estimator, {}, scoring=scoring, cv=cv, error_score=error_score)
    found = run_candidates(
        search,
        [{}],
        X,
        y,
        confounds=confounds,
        sample_weight=sample_weight,
        groups=groups,
        serial=serial,
        seed=seed_of(random_state),
    )
    return _scores_by_fold(found.outcomes[0], error_score)["test_score"]


def _scores_by_fold(outcomes: list[Outcome], error_score: float | str) -> dict[str, Array]:
    return {
        name: np.array([error_score if o.error else o.scores[name] for o in outcomes], np.float64)
        for name in next(outcome.scores for outcome in outcomes if not outcome.error)
    }
