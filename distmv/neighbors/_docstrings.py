"""The text that both NCA estimators share."""

NCA_PARAMETERS = """
    n_components : int or None, default=None
        The number of dimensions that rows are mapped to. None keeps the number of columns, or takes
        the number of rows of an array `init`. For a sparse table of over 1,000 columns, or a dense
        one of over 5,000, None is 32.
    init : str or ndarray of shape (n_components, n_columns), default="auto"
        The map to start from. "pca" takes the principal components, "lda" the linear discriminants,
        "identity" the first columns, and "random" random directions; these are then scaled to suit
        the data. "auto" is "lda" for fewer components than classes, else "pca" for fewer than there
        are rows and columns, else "identity". An array is used as it is.
    warm_start : bool, default=False
        Whether a further fit starts from the last one's `components_` in place of `init`.
    max_iter : int, default=50
        The most iterations of the optimiser.
    tol : float, default=1e-5
        The fit stops once two iterations in a row gain less than this share of the objective.
    callback : callable or None, default=None
        A function that is called after each iteration, with the flattened map and the number of
        iterations so far.
    verbose : int, default=0
        Any value but 0 prints the objective after each iteration.
    random_state : int, RandomState, Generator or None, default=0
        The seed of every random choice, such as sampled rows. An integer makes fits repeatable.
    objective : {"l1", "kl"}, default="l1"
        What is maximised, where pᵢ is the chance that row i picks a neighbour of its class. "l1" is
        `Σ pᵢ`, the expected number of rows that are classified correctly. "kl" is `Σ log pᵢ`, which
        gives more weight to the rows that are classified worst.
    optimizer : {"lbfgs", "cg"}, default="lbfgs"
        Whether to climb by L-BFGS or by conjugate gradients.
    solver : {"auto", "exact", "truncated"}, default="auto"
        Which pairs of rows the objective sums over. "exact" takes them all, in quadratic time.
        "truncated" takes each row's `n_neighbors` nearest rows and a sample of the rest, and suits
        data of any size. "auto" is exact up to 1,500 rows, and up to about 6,000 for few
        components.
    n_neighbors : int or "auto", default="auto"
        How many nearest rows the truncated solver keeps for each row. "auto" is 30.
    alpha : float or "auto", default="auto"
        The penalty on the squared norm of the map, which guards against overfitting. It is taken on
        scaled columns, so it has no units. "auto" is chosen by held-out rows, starting from 0.15
        for each column that varies. With many small classes and LDA's start, the penalty is on the
        distance from that start. 0 gives the textbook method, which takes outliers as they are, and
        in which a row's exact copies also count as its neighbours.
    select : bool or "auto", default="auto"
        Whether to leave out the columns that tell nothing of the classes, before the map is
        learned. "auto" lets held-out rows decide, but keeps every column with ``alpha=0`` or an
        array as `init`. If fewer columns than components remain, the last components are 0.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weight of each class's rows, by class. "balanced" gives every class the
        same total weight, so that a rare one is not neglected.
    missing : {"error", "allow"}, default="error"
        Whether to refuse NaN in X, or to fill it by regression on the rest of its row, as learned
        from the training rows. In a table of over 300 columns, it gets the column's median.
"""

NCA_ATTRIBUTES = """
    components_ : ndarray of shape (n_components, n_columns)
        The learned map `A`, which applies to the columns in their original units.
    alpha_ : float
        The penalty that was used.
    feature_importances_ : ndarray of shape (n_columns,)
        Each column's share of the map's squared norm, taken on standardised columns. The shares
        have no units, and sum to 1. A column that was left out has 0.
    bounds_ : ndarray of shape (2, n_columns)
        The lowest and the highest value of each column that `transform` takes as it is. They lie
        far outside the bulk of the training rows, and are all infinite if those had no outlier.
    cleaner_ : object or None
        What is done to NaN and to values beyond `bounds_`. Its class is private.
    n_iter_ : int
        The number of iterations that were made.
    objective_curve_ : ndarray of shape (n_iter_ + 1,)
        The penalised objective at the start and after each iteration.
    effective_n_neighbors_ : float
        How many neighbours a typical row chooses among under the learned map: the mean perplexity
        of the rows' choices.
    solver_ : str
        The solver that was used, which is never "auto".
    n_features_in_ : int
        The number of columns in the training data.
    feature_names_in_ : ndarray of str, of shape (n_columns,)
        The names of those columns. It is set only if they had names.
"""

NCA_REFERENCES = """
    .. [1] J. Goldberger, S. Roweis, G. Hinton and R. Salakhutdinov (2005). Neighbourhood components
       analysis. Advances in Neural Information Processing Systems 17, 513-520.
"""

TABLE = """
    X : array-like of shape (n_rows, n_columns)
        A table with one row for each sample. It may be a NumPy, Dask, Zarr or xarray array, a frame
        or a sparse matrix.
"""
