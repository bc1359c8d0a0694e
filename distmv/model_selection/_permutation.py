"""Which components are more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks.execution import computed
from distmv._blocks.runner import gather_rows
from distmv._blocks.sources import row_bytes
from distmv._data.folds import BlockFolds, FoldRows, ListedRows, RowSelection
from distmv._data.serial import contiguous_runs, dependence_length, measure_dependence
from distmv._data.views import View
from distmv._estimators.searching import SearchSupport, search_support
from distmv._projections.scores import weighted_correlations
from distmv._utils.arrays import Array, slices_of
from distmv._utils.limits import MOST_PERMUTATIONS, within_limit
from distmv._utils.notices import ChanceWarning, collected_warnings, warn
from distmv._utils.parameters import integer, seed_of
from distmv.model_selection._folds import Fold, SearchData, require_enough_units
from distmv.model_selection._significance.chance import null_bound
from distmv.model_selection._significance.design import adjusted
from distmv.model_selection._significance.refit import MOST_AXES, refit_pvalues
from distmv.model_selection._significance.split import (
    beyond_interactions,
    split_pvalues,
    with_joint_product,
)
from distmv.model_selection._significance.strata import Layout, Residuals
from distmv.nonparametric._base import MultiViewEstimator
from distmv.nonparametric._kernel_model import KernelModel
from distmv.nonparametric._ktcca import KTCCA

# More held-out rows or groups than this would add time but hardly any power.
_MOST_HELD_OUT = 100_000
# Half of a study is too little up to this many rows, or up to more where they come in groups.
_MOST_ROWS_TO_REFIT, _MOST_GROUPED_ROWS_TO_REFIT = 500, 2000
_MOST_BYTES_TO_REFIT = 128 * 2**20
_SCORED_NEIGHBOURS = 2048


@dataclass(frozen=True)
class PermutationResult:
    """What `permutation_test` found. Each parameter below is also an attribute.

    Parameters
    ----------
    pvalues : ndarray of shape (latent_dimensions,)
        The k-th is the p-value for the claim that the views share at least k dimensions. They never
        fall with k, and the least possible is `1 / (n_permutations + 1)`.
    correlations : ndarray of shape (latent_dimensions,)
        Each component's mean pairwise correlation on the held-out rows, net of any confounds.
    scheme : {"refit", "split", "refit+split"}, default="split"
        Whether the p-values come from refitting all the rows, or from the scores of a held-out
        half. "refit+split" means that the first comes from refitting, and the others from a half.
    units : {"rows", "groups", "blocks"}, default="rows"
        What was rearranged. "blocks" means that the rows were treated as a series.
    null_bound : ndarray of shape (latent_dimensions,) or None, default=None
        If the views were unrelated, each of `correlations` would lie within this distance of 0 in
        95% of studies. The p-values weigh more evidence than that, so they are what to report.

    Examples
    --------
    Count the components that are more than chance.

    >>> import numpy as np
    >>> from distmv.model_selection import PermutationResult
    >>> result = PermutationResult(np.array([0.001, 0.4]), np.array([0.8, 0.05]))
    >>> int((result.pvalues < 0.05).sum())
    1
    """

    pvalues: Array
    correlations: Array
    scheme: str = "split"
    units: str = "rows"
    null_bound: Array | None = None


def permutation_test(
    estimator: Any,
    views: Sequence[Any],
    *,
    groups: Any = None,
    confounds: Any = None,
    sample_weight: Any = None,
    serial: bool | str = "auto",
    n_permutations: int = 999,
    random_state: Any = 0,
) -> PermutationResult:
    """Test how many of a model's components are more than chance.

    A study of up to 500 rows, or 2,000 in groups, is refitted on all of them under each
    permutation, and the choice of `c` and `scale` counts as part of the fit. Otherwise the model is
    fitted once, on half of the rows, and the scores of the other half are permuted. That split also
    serves a nonlinear model's later components, any estimator with its own `fit` or `transform`,
    and a study with weights, or in which some rows lack a view or, for a nonlinear model, some
    cells. At most 100,000 rows or groups are held out.

    Parameters
    ----------
    estimator : multi-view estimator
        The model to test, which is copied and not changed. It may be a pipeline or a search. It may
        tune itself, but values that you give it must not have been tuned on these rows.
    views : list of array-like of shape (n_rows, n_columns)
        Two or more tables that describe the same samples, row by row. They may be lazy.
    groups : array-like of shape (n_rows,), default=None
        The group of each row, where rows are not independent, such as those of one subject. The
        test looks both between the groups' means and within groups. It needs at least eight.
    confounds : array-like of shape (n_rows,) or (n_rows, n_confounds), default=None
        What the views may share without its counting, such as site, age or a trend. It is regressed
        out of the views, and of their features or scores. Text, booleans, categoricals and numbers
        with few distinct values are categories. Other numbers enter as cubic splines, and as
        categories too if they are whole and recur often.
    sample_weight : array-like of shape (n_rows,), default=None
        How much each row counts in the fit and in the held-out correlations, as with survey
        weights. A row is still one sample, so larger weights give no smaller p-values.
    serial : bool or "auto", default="auto"
        Whether neighbouring rows depend on each other, as in a time series, in which case whole
        blocks are held out and shifted. "auto" measures it. With `groups` it has no effect, since
        the rows of a group may depend on each other in any way.
    n_permutations : int, default=999
        The number of shuffles. The least possible p-value is `1 / (n_permutations + 1)`.
    random_state : int, RandomState, Generator or None, default=0
        The seed of the split and the shuffles. An integer makes the result repeatable.

    Returns
    -------
    PermutationResult
        Its `pvalues` and held-out `correlations` have shape (latent_dimensions,). The k-th p-value
        is for the claim that the views share at least k dimensions. `scheme` and `units` say how
        the test was made.

    Notes
    -----
    The k-th pair of scores carries a little of the earlier components, so its correlation is no
    valid statistic; [1]_ describes this problem. A refit leaves the earlier directions out before
    it permutes. A split uses the weakest canonical pair among the first k held-out columns, and
    studentises its product as in [2]_. With more than two views the test sums over their pairs. For
    the first component of `KTCCA` it also tests the product of all the views' held-out scores,
    which takes a quarter of the level.

    References
    ----------
    .. [1] A. M. Winkler, O. Renaud, S. M. Smith and T. E. Nichols (2020). Permutation inference for
       canonical correlation analysis. NeuroImage 220, 117065.
    .. [2] C. J. DiCiccio and J. P. Romano (2017). Robust permutation tests for correlation and
       regression coefficients. Journal of the American Statistical Association 112(519), 1211-1220.

    Examples
    --------
    Two views share one dimension, so only the first of two components is significant.

    >>> import numpy as np
    >>> from distmv.model_selection import permutation_test
    >>> from distmv.nonparametric import KCCA
    >>> rng = np.random.default_rng(0)
    >>> shared = rng.standard_normal((300, 1))
    >>> views = [shared + rng.standard_normal((300, 4)) for _ in range(2)]
    >>> result = permutation_test(KCCA(2), views)
    >>> result.pvalues < 0.01
    array([ True, False])
    >>> print(result.scheme, result.correlations[0].round(1))
    refit 0.8
    """
    if not (support := search_support(estimator)).takes_views:
        raise TypeError(f"estimator must be a multi-view model, not {type(estimator).__name__}.")
    count, seed = integer("n_permutations", n_permutations), seed_of(random_state)
    within_limit("n_permutations", count, MOST_PERMUTATIONS)
    data, groups = SearchData.of(
        support, views, None, groups, confounds=confounds, sample_weight=sample_weight
    )
    members = None if groups is None else np.unique(groups, return_inverse=True)[1]
    require_enough_units(data.study.n_rows, members, "permute")
    support.check_values(data.study.views)
    data, design = adjusted(data, support, seed)
    length = measure_dependence(data.study.views, serial, seed)
    length = length if members is None else 0  # a group's rows may depend on each other in any way
    layout = Layout(design, members, length)

    half = _HalfFit.of(support, data, layout, seed)
    if serial == "auto" and layout.unit == "rows" and (length := half.dependence_length(seed)):
        # The model has found a series that the views' columns hid.
        half = _HalfFit.of(support, data, layout := Layout(design, None, length), seed)
    scores, held_out = half.scores(half.fold.test), half.fold.test.numbers()
    weights = 1.0 * ~np.isnan([own[:, 0] for own in scores])
    if given := data.study.annotations.get("sample_weight"):
        weights *= gather_rows([given.source], held_out)[0]
    is_paired = (weights > 0).sum(axis=0) > 1
    held_out, weights = held_out[is_paired], weights[:, is_paired]
    scores, has_view = [own[is_paired] for own in scores], weights > 0
    regressors, roots = layout.regressors(held_out), np.sqrt(weights / weights.mean())[..., None]
    # A row that lacks a view adds nothing to a product.
    net = [np.zeros(own.shape) for own in scores]
    for out, own, root, rows in zip(net, scores, roots, has_view, strict=True):
        out[rows] = Residuals.of((root * regressors)[rows]).of_columns(own[rows], root[rows])
    unweighted = [own / np.where(root, root, 1) for own, root in zip(net, roots, strict=True)]
    correlations = weighted_correlations(unweighted, weights.T)
    scores = scores if (weights == 1).all() else net

    views = data.study.views
    n_refitted = 0 if given else _count_refitted(support, views, layout, len(correlations))
    pvalues, schemes = np.ones(len(correlations)), []
    if n_refitted < len(pvalues):
        pvalues, schemes = split_pvalues(scores, held_out, layout, count, seed), ["split"]
        if design is not None and design.confounds and not _is_linear(estimator, views):
            others = beyond_interactions(scores, held_out, layout, count, seed)
            pvalues = np.maximum(pvalues, others)
    if n_refitted:
        pvalues[:n_refitted] = refit_pvalues(estimator, views, layout, n_refitted, count, seed)
        schemes.insert(0, "refit")
    if isinstance(estimator, KTCCA) and len(views) > 2:
        pvalues[0] = with_joint_product(pvalues[0], net, held_out, layout, count, seed)
    pvalues = np.maximum.accumulate(pvalues)  # k dimensions are shared only if k - 1 are
    bound = null_bound(net, weights, held_out, layout)
    return PermutationResult(pvalues, correlations, "+".join(schemes), layout.unit, bound)


def _count_refitted(support: SearchSupport, views: list[View], layout: Layout, count: int) -> int:
    """How many of the components are tested by refitting all the rows."""
    estimator, n_rows = support.estimator, views[0].n_rows
    is_narrow = all(view.width <= MOST_AXES for view in views)
    is_grouped = layout.groups is not None and is_narrow
    most_rows = _MOST_GROUPED_ROWS_TO_REFIT if is_grouped else _MOST_ROWS_TO_REFIT
    is_ours = isinstance(estimator, MultiViewEstimator) and support.keeps("fit", "transform")
    if n_rows > most_rows or not is_ours or (layout.design and layout.design.needs_a_split):
        return 0
    if n_rows * sum(row_bytes(view.source) for view in views) > _MOST_BYTES_TO_REFIT:
        return 0
    # A nonlinear view's later directions still hold functions of the earlier components.
    return count if _is_linear(estimator, views) else 1


def _is_linear(estimator: Any, views: list[View]) -> bool:
    return isinstance(estimator, KernelModel) and all(
        kernel.kind.is_linear for kernel in estimator._settings(views).kernels
    )


@dataclass(frozen=True)
class _HalfFit:
    """The model, through its own methods, as half of the rows make it."""

    model: Any
    support: SearchSupport
    data: SearchData
    fold: Fold

    @classmethod
    def of(cls, support: SearchSupport, data: SearchData, layout: Layout, seed: int) -> "_HalfFit":
        fold = _halves(data.study.n_rows, layout, seed)
        groups = layout.groups
        if layout.design is not None and layout.unit == "rows":
            groups = np.arange(data.study.n_rows)  # a hash of adjusted values would follow rounding
        hinted = data.with_hints(groups, bool(layout.length))
        model = support.for_fold(fold.train)
        with collected_warnings() as notices:
            hinted.cut(fold.train, fold.train, support).call(model, "fit")
        for message, category in notices:
            if not issubclass(category, ChanceWarning):  # that verdict is this test's to give
                warn(message, category)
        return cls(model, support, data, fold)

    def scores(self, rows: RowSelection) -> list[Array]:
        with collected_warnings():  # a category that the other half lacks is regressed out here
            found = self.data.cut(rows, self.fold.train, self.support).call(self.model, "transform")
        return [np.asarray(view) for view in computed(*found)]

    def dependence_length(self, seed: int) -> int:
        runs = contiguous_runs(self.data.study.n_rows, _SCORED_NEIGHBOURS)
        scores = self.scores(ListedRows(np.r_[tuple(runs)]))
        runs = slices_of([run.stop - run.start for run in runs])
        return dependence_length([[view[run] for view in scores] for run in runs], "auto", seed)


def _halves(n_rows: int, layout: Layout, seed: int) -> Fold:
    if layout.length:
        return _alternate_blocks(n_rows, layout.length)
    n_units = n_rows if layout.groups is None else int(layout.groups.max()) + 1
    held = np.zeros(n_units, bool)
    size = min(n_units // 2, _MOST_HELD_OUT)
    held[np.random.default_rng([seed, 1]).choice(n_units, size, replace=False)] = True
    held = held if layout.groups is None else held[layout.groups]
    return Fold.of(np.flatnonzero(~held), np.flatnonzero(held))


def _alternate_blocks(n_rows: int, length: int) -> Fold:
    """Long blocks with gaps between them. Each half has several if it can, as series drift."""
    n_pairs = int(np.clip(n_rows // max(40 * length, 100), 1, 5))
    blocks = BlockFolds(n_rows, 2, 2 * n_pairs, min(length, n_rows // 8))
    held = FoldRows(blocks, 1, inside=True).numbers()
    held = held[np.r_[tuple(contiguous_runs(len(held), _MOST_HELD_OUT))]]
    return Fold(FoldRows(blocks, 1, inside=False), ListedRows(held))
