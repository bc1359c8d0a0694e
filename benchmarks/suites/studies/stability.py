"""The bootstrap of loadings: how often its intervals hold the truth, and what it costs."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, signal

from benchmarks.data import Inputs, head, median_gammas
from benchmarks.harness import Result, benchmark, compare, measure, run
from benchmarks.peers import shrinkage, zoo

# Seeds that are used for nothing else.
FIRST_SEED = 3_000_000
N_CARRIERS, RESAMPLES = 4, 200


@dataclass(frozen=True)
class Cohort:
    """Each shared factor drives four columns of each view. All other columns carry nothing."""

    n_rows: int
    widths: tuple[int, ...] = (12, 10)
    strengths: tuple[float, ...] = (0.8,)
    group_size: int = 1  # half of all variance is then that of the group
    memory: float = 0  # of AR(1) series
    confounded: bool = False
    patchy: bool = False
    heavy_tails: bool = False
    linked_noise: float = 0  # the correlation of neighbouring columns' noise
    kernel: str = "linear"

    def patterns(self) -> list[np.ndarray]:
        owners = [np.arange(width) // N_CARRIERS for width in self.widths]
        chosen = [own[:, None] == np.arange(len(self.strengths)) for own in owners]
        shapes = [np.resize([1.2, -1, 0.8, 0.5], width)[:, None] for width in self.widths]
        return [a * b * self.strengths for a, b in zip(chosen, shapes, strict=True)]

    def noise_covariance(self, width: int) -> np.ndarray:
        return linalg.toeplitz(self.linked_noise ** np.arange(width))

    def sources(self, rng: np.random.Generator, width: int) -> np.ndarray:
        shape = self.n_rows, width
        values = (
            rng.standard_t(5, shape) * np.sqrt(0.6) if self.heavy_tails else rng.normal(size=shape)
        )
        values[1:] *= np.sqrt(1 - self.memory**2)
        values = signal.lfilter([1], [1, -self.memory], values, axis=0)
        if self.group_size > 1:
            values = (values + rng.normal(size=shape)[self.groups]) / np.sqrt(2)
        return values

    @property
    def groups(self) -> np.ndarray:
        return np.arange(self.n_rows) // self.group_size

    def draw(self, rng: np.random.Generator) -> tuple[list[np.ndarray], dict]:
        factors, views = self.sources(rng, len(self.strengths)), []
        age, site = rng.uniform(-2, 2, self.n_rows), rng.integers(4, size=self.n_rows)
        for pattern, width in zip(self.patterns(), self.widths, strict=True):
            mix = np.linalg.cholesky(self.noise_covariance(width))
            views.append(view := factors @ pattern.T + self.sources(rng, width) @ mix.T)
            if self.confounded:
                view += np.outer(age, rng.normal(size=width)) + rng.normal(size=(4, width))[site]
            if self.patchy:
                view[rng.random(view.shape) < 0.05] = np.nan
        if self.patchy:
            views[-1][rng.random(self.n_rows) < 0.25] = np.nan
        options = {"confounds": {"age": age, "site": site}} if self.confounded else {}
        return views, options | ({"groups": self.groups} if self.group_size > 1 else {})

    def model(self, **parameters):
        from distmv.nonparametric import KCCA

        missing = "allow" if self.patchy else "error"
        return KCCA(len(self.strengths), kernel=self.kernel, missing=missing, **parameters)

    def truth(self, fitted, rng: np.random.Generator) -> np.ndarray:
        """The loadings on unlimited rows, at the fit's scaling and its penalty for each row."""
        if self.patchy or self.kernel != "linear":
            return self._truth_from_many_rows(fitted, rng)
        patterns, whiteners, covariances = self.patterns(), [], []
        for pattern, c, scale in zip(patterns, fitted.c_, fitted.scale_, strict=True):
            covariances.append(own := pattern @ pattern.T + self.noise_covariance(len(pattern)))
            penalty = np.diag(own.diagonal() if scale else np.ones(len(own)))
            whiteners.append(linalg.inv(linalg.cholesky((1 - c) * own + c * penalty / self.n_rows)))
        whitened = [w.T @ pattern for w, pattern in zip(whiteners, patterns, strict=True)]
        joint = np.vstack(whitened) @ np.vstack(whitened).T
        joint -= linalg.block_diag(*[own @ own.T for own in whitened])
        vectors = linalg.eigh(joint)[1][:, : -len(self.strengths) - 1 : -1]
        found = []
        parts = np.split(vectors, np.cumsum(self.widths)[:-1])
        for own, whitener, part in zip(covariances, whiteners, parts, strict=True):
            crossed = own @ (weights := whitener @ part)
            found.append(crossed / np.sqrt(np.outer(own.diagonal(), (weights * crossed).sum(0))))
        return np.vstack(found)

    def _truth_from_many_rows(self, fitted, rng: np.random.Generator) -> np.ndarray:
        from distmv.metrics import loadings

        views, options = replace(self, n_rows=self.n_rows * (times := 100)).draw(rng)
        c = [own * times / (1 - own + own * times) for own in fitted.c_]
        model = self.model(c=c, scale=fitted.scale_, gamma=fitted.gamma_, rank=150)
        return np.vstack(loadings(views, model.fit_transform(views, **options), **options))


COHORTS = {
    "200 rows": Cohort(200),
    "60 rows": Cohort(60, (6, 5), (1,)),
    "5,000 rows": Cohort(5000),
    "a weak signal": Cohort(300, strengths=(0.45,)),
    "two components": Cohort(400, strengths=(1.2, 0.7)),
    "three views": Cohort(200, (12, 10, 8)),
    "100 rows, 2 × 60 columns": Cohort(100, (60, 60), (1.2,)),
    "correlated noise": Cohort(300, linked_noise=0.5),
    "heavy tails": Cohort(300, heavy_tails=True),
    "age and site": Cohort(200, confounded=True),
    "40 groups of 5": Cohort(200, strengths=(1,), group_size=5),
    "AR(1) at 0.7": Cohort(1000, memory=0.7),
}
# Each of these is fitted once for each resample, so they get fewer studies and resamples.
REFITTED = {
    "age, site, gaps and absent rows": Cohort(300, confounded=True, patchy=True),
    "RBF kernel": Cohort(200, strengths=(1,), kernel="rbf"),
}


def coverage(cohort: Cohort, seeds: range, n_resamples: int = RESAMPLES) -> str:
    from distmv.model_selection import bootstrap

    patterns = np.vstack(cohort.patterns())
    is_null = (patterns == 0) & (not cohort.linked_noise)
    holds, flagged = [], []
    for seed in seeds:
        views, options = cohort.draw(rng := np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore"):
            result = bootstrap(
                cohort.model(), views, n_resamples=n_resamples, random_state=seed, **options
            )
        found, low, high = map(np.vstack, (result.loadings, result.low, result.high))
        truth = cohort.truth(result.estimator, rng)
        truth *= np.sign((truth * found).sum(axis=0))
        holds.append((low <= truth) & (truth <= high))
        flagged.append((low > 0) | (high < 0))
    holds, flagged = np.mean(holds, axis=0), np.mean(flagged, axis=0)
    line = f"cover {holds.mean():.1%}; of carriers, cover {holds[patterns != 0].mean():.1%}"
    line += f" and flag {flagged[patterns != 0].mean():.1%}"
    return line + (
        f"; of null columns, flag {flagged[is_null].mean():.1%}" if is_null.any() else ""
    )


@benchmark
def bootstrap_coverage(inputs: Inputs) -> None:
    """how often 95% intervals hold the true loading, and how often they leave out 0"""
    for cohorts, runs, count in ((COHORTS, 100, RESAMPLES), (REFITTED, 20, 39)):
        for name, cohort in cohorts.items():
            seeds = range(FIRST_SEED, FIRST_SEED + inputs.size(runs, least=1))
            print(f"{name:<34}{coverage(cohort, seeds, inputs.size(count, least=19))}", flush=True)


def study(inputs: Inputs, name: str) -> list[np.ndarray]:
    if name == "breast_tcga":
        arrays = inputs.load(name)
        return [arrays[f"{assay}_train"].astype(float) for assay in ("mrna", "protein")]
    if name == "mfeat":
        return inputs.mfeat(2000, 3)[::2]
    n_rows, width = {"cohort": (10_000, 100), "small": (300, 20), "rbf": (300, 20)}.get(
        name, (200, 10_000)
    )
    width = inputs.size(width)
    if name == "wide":
        rng = np.random.default_rng(0)
        shared = rng.normal(size=(n_rows, 2)) * [0.3, 0.2]
        return list(shared @ rng.normal(size=(2, 2, width)) + rng.normal(size=(2, n_rows, width)))
    return Cohort(inputs.size(n_rows), (width, width), (1, 0.7)).draw(np.random.default_rng(0))[0]


def ours(inputs: Inputs, name: str) -> Result:
    from distmv.model_selection import bootstrap
    from distmv.nonparametric import KCCA

    views, model = study(inputs, name), KCCA(2, kernel="rbf" if name == "rbf" else "linear")
    count = inputs.size(RESAMPLES, least=19)
    return measure(
        lambda: bootstrap(model, views, n_resamples=count),
        lambda: bootstrap(model, head(views), n_resamples=19),
    )


def zoo_loop(inputs: Inputs, name: str) -> Result:
    """Only the fits: it tunes nothing, and finds no loadings."""
    views, rng = study(inputs, name), np.random.default_rng(0)
    n_rows = len(views[0])
    model = zoo().linear.RidgeCCA(2, shrinkage=0.1)
    if name == "rbf":
        options = {"gamma": median_gammas(views), "shrinkage": shrinkage(0.1, n_rows)}
        model = zoo().nonparametric.KCCA(2, kernel="rbf", **options)

    def loop() -> None:
        for rows in rng.integers(n_rows, size=(inputs.size(RESAMPLES, least=2), n_rows)):
            model.fit([view[rows] for view in views])

    return measure(loop, lambda: model.fit(views))


def lazy_calls(inputs: Inputs, call: str) -> Result:
    import distmv
    from distmv.model_selection import bootstrap
    from distmv.nonparametric import KCCA

    views, model = distmv.open_views(inputs.scratch / "long.zarr"), KCCA(3)
    work: Callable = model.fit if call == "fit" else lambda given: bootstrap(model, given)
    return measure(lambda: work(views), lambda: work(head(views, 2000)), most=3)


@benchmark
def bootstrap_speed(inputs: Inputs) -> None:
    """200 resamples with default settings, beside a plain loop of cca-zoo's fits"""
    for name in ("small", "mfeat", "cohort", "breast_tcga", "rbf"):
        compare(
            run(f"{name}, distmv", ours, inputs, name),
            run(f"{name}, cca-zoo", zoo_loop, inputs, name),
        )


@benchmark
def bootstrap_lazy(inputs: Inputs) -> None:
    """200 resamples of a linear model on a million rows of 2 × 50 columns in Zarr, beside a fit"""
    import distmv
    from distmv.datasets import make_shared_signal

    views, _ = make_shared_signal(inputs.size(1_000_000), 50)
    distmv.write_views(inputs.scratch / "long.zarr", views)
    fit, resampled = (run(call, lazy_calls, inputs, call) for call in ("fit", "bootstrap"))
    print(f"  -> the price of {resampled.seconds / fit.seconds:.1f} fits")


@benchmark
def bootstrap_wide(inputs: Inputs) -> None:
    """the same as `bootstrap_speed`, for 200 rows of 2 × 10,000 columns"""
    compare(run("distmv", ours, inputs, "wide"), run("cca-zoo", zoo_loop, inputs, "wide"))
