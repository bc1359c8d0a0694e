"""The text that the docstrings of the searches and of cross-validation share."""

SEARCH_SECTIONS = {
    "estimator": """
        estimator : estimator
            The model to evaluate, which is copied and not changed. It may be any of distmv's, a
            subclass or a `Pipeline` that ends in one, or one of scikit-learn's that takes a table
            and class labels.
    """,
    "data": """
        X : array-like of shape (n_rows, n_columns), or a list of those
            The table, or for a multi-view model the list of views. They may be lazy.
        y : array-like of shape (n_rows,), default=None
            The class of each row. A multi-view model needs none.
    """,
    "groups": """
        groups : array-like of shape (n_rows,), default=None
            The group of each row, such as its subject. It is passed to the splitter, and an integer
            `cv` keeps the rows of one group in one fold. A `fit` that takes `groups` gets it too.
    """,
    "confounds": """
        confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
            Variables whose effects a multi-view model is to remove. Each fold learns them from its
            training rows alone. A `scoring` function is given them by this keyword.
    """,
    "sample_weight": """
        sample_weight : array-like of shape (n_rows,), default=None
            How much each row counts, in the fits and in any score that takes weights.
    """,
    "serial": """
        serial : bool or "auto", default="auto"
            Whether neighbouring rows depend on each other, as in a time series. "auto" measures it.
            If they do, an integer `cv` holds out contiguous blocks, and leaves the rows beside each
            block out of its training. A splitter is used as it is. A `fit` that takes `serial`
            gets it too.
    """,
    "scoring": """
        scoring : str, callable, list, dict or None, default=None
            The measure, of which more is better. None is the estimator's `score`, and for NCA the
            accuracy of the neighbours' vote. A function is called as `scoring(model, X, y)`, or
            without `y` if there is none. A table's estimator also takes the name of a scikit-learn
            scorer. A list of names, or a dict from names to measures, gives several scores.
    """,
    "cv": """
        cv : int, splitter or iterable of (train, test), default=5
            The folds. An integer is their number: rows that are not `serial` are then shuffled by
            `random_state`, groups are kept whole, and each class is spread evenly over the folds. A
            scikit-learn splitter, or pairs of arrays of row numbers, give the folds directly.
    """,
    "refit": """
        refit : bool, str or callable, default=True
            Whether to fit the best candidate on all the rows. With several scores, give the name of
            the one that decides, or False. A function takes `cv_results_` and returns the index of
            the candidate to refit.
    """,
    "error_score": """
        error_score : float or "raise", default=np.nan
            The score of a fit that fails, of which a warning gives the cause. With "raise", the
            error is raised at once. If every fit fails, that is always an error.
    """,
    "return_train_score": """
        return_train_score : bool, default=False
            Whether the results also hold the scores on the training rows.
    """,
    "n_jobs": """
        n_jobs : int or None, default=None
            Ignored, since Dask's scheduler decides what runs in parallel.
    """,
    "verbose": """
        verbose : int, default=0
            Any value but 0 prints how many fits are done, as the search goes on.
    """,
    "random_state": """
        random_state : int, RandomState, Generator or None, default=0
            The seed of the shuffle, and of any candidates that are drawn. An integer repeats them.
    """,
    "attributes": """
        cv_results_ : dict of arrays or lists, each of length n_candidates
            The table of results, which `pandas.DataFrame` takes. Its keys include "params",
            "mean_test_score", "std_test_score", "rank_test_score", "split0_test_score" and
            "mean_fit_time". With several scores, their names stand in place of "score". The key
            "error" gives the cause of a candidate's failure, or None. A search over
            `latent_dimensions` with no `scoring` adds "mean_last_correlation" and "last_holds_out",
            and ranks by them first.
        best_index_ : int
            The best candidate's position in `cv_results_`. With several scores and `refit=False`
            there is no best, so no attribute that starts with `best_` is set.
        best_params_ : dict
            The best candidate's parameters.
        best_score_ : float
            Its mean held-out score. It is not set if `refit` is a function.
        best_estimator_ : estimator
            The best candidate, fitted on all the rows. It is not set if `refit` is False.
        refit_time_ : float
            The seconds that this last fit took.
        n_splits_ : int
            The number of folds.
    """,
}
