"""Cheap stand-ins for a view's feature map, on rows in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg

from distmv._blocks.runner import map_in_process
from distmv._blocks.threads import single_threaded_blas
from distmv._cca.features.landmarks import LandmarkSpace
from distmv._cca.problem import Ridge
from distmv._data.summary import ViewSummary
from distmv._data.views import View
from distmv._kernels.sampled import KernelSettings, SampledKernel, choose_kernel
from distmv._linalg.blas import matmul
from distmv._linalg.columns import ColumnStats, Scaling
from distmv._linalg.factorisations import centre_gram, pivoted_root
from distmv._utils.arrays import Array, dense
from distmv._utils.caching import cached_property
from distmv._utils.notices import collected_warnings

# Penalties are powers of ten times the untuned one, and so have no units.
EXPONENTS = np.arange(-3.0, 5.0)
# With less, a fit would reproduce any target from the tail, and its components would be noise.
_LEAST_BESIDE_TAIL = 0.1
# A linear view stands for itself up to this width.
MOST_COLUMNS = 1000
_GAMMA_ROWS, _SCOUTS = 200, 32
# A smaller sample's whole kernel is formed, if its landmarks leave out this share.
_MOST_GRAM_ROWS, _MUCH_LEFT_OUT = 2000, 0.1
_SPREAD_ROWS, _MOST_ABOVE_BULK = 200, 10
# Columns this alike in spread leave nothing to choose. Those this unlike are taken to have units.
_ALIKE_SPREADS, _UNLIKE_SPREADS = 1.3, 10


@dataclass(frozen=True)
class Proxy:
    """The features `features * factor`. Scalings of the same columns share one array."""

    scale: bool
    features: Array
    factor: Array
    mean_diagonal: float
    # What the features leave of each k(x, x) is nearly orthogonal between rows, so acts as a ridge.
    left_out: float
    c: float | str | None
    mean_weight: float = 1.0  # of the fit's rows, beside which its penalty counts

    @cached_property
    def _usual_diagonal(self) -> float:
        """The mean of k(x, x), unless a gross outlier makes up nearly all of it."""
        some = self.features[:_SPREAD_ROWS] * self.factor
        distances = np.square(some[1:] - some[:-1]).sum(axis=1)
        bulk = np.sort(distances)[len(distances) * 9 // 10] + self.left_out
        return min(self.mean_diagonal, _MOST_ABOVE_BULK * bulk or np.inf)

    def ridge(self, exponent: float) -> Ridge:
        """That of the fit. The exponent counts only if the fit is to choose `c`."""
        if not isinstance(self.c, str):
            return Ridge.of(self.c, self.mean_diagonal)
        untuned = Ridge.of(None, self._usual_diagonal)
        ratio = untuned.penalty / untuned.variance * 10**exponent
        ratio = max(ratio, _LEAST_BESIDE_TAIL * self.left_out) * self.mean_weight
        return Ridge(ratio / (1 + ratio), 1 / (1 + ratio))

    @property
    def penalties(self) -> Array:
        """What the fit may add to the eigenvalues of the features' centred sum of squares."""
        ridges = map(self.ridge, EXPONENTS if isinstance(self.c, str) else [0])
        return np.array([r.penalty / (r.variance or 1e-12) + self.left_out for r in ridges])


def scalings(scale: bool | None, summary: ViewSummary) -> list[bool]:
    """Those worth trying, led by the one to keep unless another holds out better."""
    if scale is not None:
        return [scale]
    if summary.stats.spread_ratio < _ALIKE_SPREADS:
        return [False]
    return [True, False] if summary.has_mixed_units(_UNLIKE_SPREADS) else [False, True]


def kernel_proxy(
    view: View, stats: ColumnStats, settings: KernelSettings, c: float | str | None, rank: int
) -> Proxy:
    """On the first rows as landmarks, which must therefore be in random order."""
    rows, numbers = view.source, np.arange(view.n_rows)
    kernel = choose_kernel(settings, view, ViewSummary(stats, rows[:_GAMMA_ROWS]), numbers).kernel
    if kernel.is_linear and view.n_rows <= MOST_COLUMNS and view.width < 3 * view.n_rows:
        rank = view.n_rows  # so few columns leave no flat tail for a ridge to stand for
    rank = min(rank, view.n_rows, settings.rank or rank)
    if kernel.is_linear and view.n_rows <= min(MOST_COLUMNS, view.width / 3):
        # Rows of the same products, but few columns, spare reading the wide ones several times.
        rows = pivoted_root(kernel.against(rows)(rows))
        kernel = replace(kernel, scaling=Scaling.identity(rows.shape[1]))
    if kernel.decays and rank < view.n_rows:  # random landmarks would miss small clusters
        nearest = kernel.against(rows[:_SCOUTS])(rows).max(axis=0)
        remote = np.argsort(nearest, kind="stable")[: rank // 10]
        numbers = np.r_[remote, np.delete(numbers, remote)]
        rows = rows[numbers]
    sampled = SampledKernel(kernel, ViewSummary(stats, rows), numbers)
    space = LandmarkSpace(sampled, rows, rank)
    features, left_out = space.sample_features().T, space.left_out(0)
    if view.n_rows < _MOST_GRAM_ROWS and left_out > _MUCH_LEFT_OUT * space.variance:
        features, left_out = _principal_features(sampled.against_sample(slice(None)), features)
    scale, factor = bool(settings.scale), np.ones(features.shape[1])
    return Proxy(scale, features[np.argsort(numbers)], factor, space.mean_diagonal(0), left_out, c)


def _principal_features(gram: Array, start: Array) -> tuple[Array, float]:
    """F and σ² such that the centred kernel is about FFᵀ + σ²I, as in probabilistic PCA.

    Where rows are mostly noise, landmarks miss much of the signal, and would mislead the choice.
    """
    centre_gram(gram)
    basis = scipy.linalg.qr(matmul(gram, start), mode="economic", check_finite=False)[0]
    image = matmul(gram, basis)
    values, vectors = scipy.linalg.eigh(matmul(basis.T, image), driver="evd", check_finite=False)
    level = max(gram.trace() - values.sum(), 0) / max(len(gram) - 1 - len(values), 1)
    level = float(min(level, 0.999 * values[-1]))
    kept = values > max(level, 1e-12 * values[-1])
    return matmul(image, vectors[:, kept] * np.sqrt(values[kept] - level) / values[kept]), level


def column_proxies(
    view: View, stats: ColumnStats, scales: Sequence[bool], c: float | str | None
) -> list[Proxy]:
    raw = Proxy(False, dense(view.source) - stats.mean, 1.0 * stats.varies, 0.0, 0.0, c)
    factors = [raw.factor / stats.deviation if scale else raw.factor for scale in scales]
    return [
        replace(
            raw, scale=scale, factor=f, mean_diagonal=float(stats.products @ f**2) / stats.count
        )
        for scale, f in zip(scales, factors, strict=True)
    ]


def kernel_proxies(
    views: Sequence[View], kernels: Sequence[KernelSettings], c: Sequence[Any], rank: int
) -> list[list[Proxy]]:
    """For each view, one for each scaling that is worth trying."""

    def of_view(number: int) -> list[Proxy]:
        view, settings = views[number], kernels[number]
        stats, is_linear = ColumnStats.of(view.source), settings.kind.is_linear
        scales = scalings(settings.scale, ViewSummary(stats, view.source))
        if is_linear and view.width <= min(MOST_COLUMNS, view.n_rows):
            return column_proxies(view, stats, scales, c[number])
        with collected_warnings():  # the fit gives those that still hold
            return [
                kernel_proxy(view, stats, replace(settings, scale=scale), c[number], rank)
                for scale in scales
            ]

    work = 0 if all(k.kind.is_linear for k in kernels) else 20.0 * views[0].n_rows * rank**2
    with single_threaded_blas():
        return map_in_process(of_view, range(len(views)), work=work)
