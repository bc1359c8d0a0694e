"""Which columns carry a component."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from distmv._blocks.memory import require_memory
from distmv._data.containers.labelling import with_column_labels
from distmv._data.serial import checked_serial
from distmv._estimators.searching import search_support
from distmv._utils.limits import MOST_RESAMPLES, within_limit
from distmv._utils.parameters import integer, number, seed_of
from distmv.model_selection._folds import SearchData, require_enough_units
from distmv.model_selection._stability.grams import resample_grams
from distmv.model_selection._stability.moments import affordable_buckets, resample_moments
from distmv.model_selection._stability.refits import resample_fits
from distmv.model_selection._stability.resamples import (
    MOST_BUCKETS,
    Buckets,
    interval,
)


@dataclass(frozen=True)
class BootstrapResult:
    """What `bootstrap` found. Each parameter below is also an attribute.

    Parameters
    ----------
    loadings : list or dict of arrays of shape (n_columns, latent_dimensions)
        For each view, its columns' correlations with its scores in the fit to all the rows. They
        are a frame where the columns have names, and a field's are on its grid, with the components
        last. A precomputed kernel has no columns, and so has no loadings.
    low : list or dict of arrays of shape (n_columns, latent_dimensions)
        The lower end of each loading's interval.
    high : list or dict of arrays of shape (n_columns, latent_dimensions)
        The upper end.
    confidence : float, default=0.95
        The share of such intervals that should hold the true loading.
    units : {"rows", "groups", "blocks"}, default="rows"
        What was resampled. "blocks" means that the rows were treated as a series.
    estimator : multi-view estimator or None, default=None
        The fit to all the rows, to whose components the loadings belong.

    Examples
    --------
    Only the first column's interval leaves out 0.

    >>> import numpy as np
    >>> from distmv.model_selection import BootstrapResult
    >>> loadings = np.array([[0.8], [0.1]])
    >>> result = BootstrapResult([loadings], [loadings - 0.15], [loadings + 0.15])
    >>> ((result.low[0] > 0) | (result.high[0] < 0)).ravel()
    array([ True, False])
    """

    loadings: Any
    low: Any
    high: Any
    confidence: float = 0.95
    units: str = "rows"
    estimator: Any = None


def bootstrap(
    estimator: Any,
    views: Any,
    *,
    n_resamples: int = 200,
    confidence: float = 0.95,
    groups: Any = None,
    confounds: Any = None,
    sample_weight: Any = None,
    serial: bool | str = "auto",
    random_state: Any = 0,
) -> BootstrapResult:
    """Give each column's loading an interval, by fitting the model to resampled rows.

    The model is fitted to all the rows once, and the resamples keep the values that it tuned. Their
    components are matched to that fit's by order and sign alone. A column is stable in a component
    if its interval leaves out 0. Read only the components that `permutation_test` finds real.

    Parameters
    ----------
    estimator : multi-view estimator
        The model, which is copied and not changed. It may be a subclass, a pipeline or a search.
    views : list or dict of array-like of shape (n_rows, n_columns)
        Two or more tables that describe the same samples, row by row. They may be lazy.
    n_resamples : int, default=200
        The number of resamples. It must be at least 19 for a `confidence` of 0.95, and 99 for 0.99.
    confidence : float, default=0.95
        The share of the intervals that should hold the true loading, between 0 and 1.
    groups : array-like of shape (n_rows,), default=None
        The group of each row, where rows are not independent, such as those of one subject. Whole
        groups are then resampled, of which there must be at least eight.
    confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
        Variables whose effects are to be removed, such as age and site. Each resample learns the
        effects anew, and the loadings are those of the columns without them.
    sample_weight : array-like of shape (n_rows,), default=None
        How much each row counts, as with survey weights. They do not change which rows are drawn.
    serial : bool or "auto", default="auto"
        Whether neighbouring rows depend on each other, as in a time series, in which case
        contiguous blocks are resampled. "auto" measures it. With `groups` it has no effect on what
        is resampled.
    random_state : int, RandomState, Generator or None, default=0
        The seed of the resamples. An integer makes the result repeatable.

    Returns
    -------
    BootstrapResult
        Its `loadings`, `low` and `high` hold, for each view, an array of shape (n_columns,
        latent_dimensions). The intervals are for the loadings that the tuned model would give on
        unlimited rows. Each holds for one column, and makes no allowance for there being many.

    Notes
    -----
    The intervals are symmetric [1]_ on Fisher's scale, and are widened where there are few groups
    or blocks [2]_. A linear model of complete views with up to 600 columns in all takes one pass
    for all the resamples. The exact solver forms its kernels once, for up to 3,000 complete rows,
    and keeps the full fit's scaling of the columns. Any other model is fitted once for each.

    References
    ----------
    .. [1] P. Hall (1988). On symmetric bootstrap confidence intervals. Journal of the Royal
       Statistical Society B 50(1), 35-45.
    .. [2] T. C. Hesterberg (2015). What teachers should know about the bootstrap. The American
       Statistician 69(4), 371-386.

    Examples
    --------
    Only the first two of five columns follow what the views share.

    >>> import numpy as np
    >>> from distmv.model_selection import bootstrap
    >>> from distmv.nonparametric import KCCA
    >>> rng = np.random.default_rng(1)
    >>> shared = rng.standard_normal((300, 1)) * [1, 1, 0, 0, 0]
    >>> views = [shared + rng.standard_normal((300, 5)) for _ in range(2)]
    >>> result = bootstrap(KCCA(), views)
    >>> ((result.low[0] > 0) | (result.high[0] < 0)).ravel()
    array([ True,  True, False, False, False])
    """
    if not (support := search_support(estimator)).takes_views:
        raise TypeError(f"estimator must be a multi-view model, not {type(estimator).__name__}.")
    count = within_limit("n_resamples", integer("n_resamples", n_resamples), MOST_RESAMPLES)
    _require_resolved(confidence := number("confidence", confidence, 0, 1), count)
    serial, seed = checked_serial(serial), seed_of(random_state)
    data, groups = SearchData.of(
        support, views, None, groups, confounds=confounds, sample_weight=sample_weight
    )
    study, members = data.study, None if groups is None else np.unique_inverse(groups)[1]
    require_enough_units(study.n_rows, members, "resample")
    if all(support.precomputed(len(study.views))):
        raise ValueError("A precomputed kernel or graph has no columns, and so no loadings.")
    size = count * sum(view.width for view in study.views)
    size *= getattr(estimator, "latent_dimensions", 1)
    require_memory(f"The loadings of {count:,} resamples", "Ask for fewer.", here=16 * size)

    model = clone(estimator)
    data.with_hints(members, serial).call(model, "fit")
    most = affordable_buckets(best := getattr(model, "best_estimator_", model), study)
    buckets = Buckets.of(study.views, members, serial, most or MOST_BUCKETS, seed)
    draws = buckets.draw(count)
    found = resample_moments(best, study, buckets, draws) if most else None
    found = found or resample_grams(best, study, buckets, draws)
    loadings, resampled = found or resample_fits(model, data, buckets, draws)
    ends = [
        (None, None)
        if own is None or others is None
        else interval(own, others, confidence, buckets.count)
        for own, others in zip(loadings, resampled, strict=True)
    ]
    labelled = [
        study.by_view(
            [
                None if own is None else with_column_labels(view, own)
                for view, own in zip(study.views, tables, strict=True)
            ]
        )
        for tables in (loadings, *zip(*ends, strict=True))
    ]
    return BootstrapResult(labelled[0], labelled[1], labelled[2], confidence, buckets.unit, model)


def _require_resolved(confidence: float, n_resamples: int) -> None:
    if confidence in (0, 1):
        raise ValueError(f"confidence must be above 0 and below 1, not {confidence}.")
    if n_resamples < (least := math.ceil(confidence / (1 - confidence) - 1e-6)):
        raise ValueError(
            f"confidence={confidence} needs n_resamples of at least {least:,}, not {n_resamples}."
        )
