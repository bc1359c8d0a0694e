"""False positives and power of the permutation test, by simulation."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import signal, stats

from benchmarks.data import Inputs
from benchmarks.harness import benchmark

Simulation = Callable[[np.random.Generator], tuple[np.ndarray, dict]]
LEVEL, MOST_FALSE = 0.05, 0.075
N_ROWS, N_STEPS, WIDTH = 100, 200, 6
# Seeds that are used for nothing else.
FIRST_SEED, RERUN_SEED = 1_000_000, 2_000_000


def series(rng: np.random.Generator, phi: float, shape: tuple[int, ...]) -> np.ndarray:
    """Stationary AR(1) columns of variance 1, in two views."""
    shocks = rng.normal(size=(2, *shape))
    shocks[:, 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], shocks, axis=1)


def linked(views: np.ndarray, correlation: float) -> np.ndarray:
    views[1, :, 0] = correlation * views[0, :, 0] + np.sqrt(1 - correlation**2) * views[1, :, 0]
    return views


def autoregressive(phi: float, n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    return series(rng, phi, (n_rows, WIDTH)), {}


def quiet(phi: float, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    return np.dstack([series(rng, 0, (N_STEPS, 18)), 0.1 * series(rng, phi, (N_STEPS, 2))]), {}


def trend(rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    time = np.arange(N_STEPS)
    drift = rng.normal(size=(2, 1, WIDTH)) * (time[:, None] / 100) ** 2
    return series(rng, 0.8, (N_STEPS, WIDTH)) + drift, {"confounds": time}


def season(rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    month = np.arange(N_STEPS) % 12
    swing = 2 * rng.normal(size=(2, 1, WIDTH)) * np.sin(np.pi * month[:, None] / 6)
    return series(rng, 0.5, (N_STEPS, WIDTH)) + swing, {"confounds": month}


def subjects(rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    groups, visits = np.nonzero(np.arange(5) <= np.arange(40)[:, None] % 5)
    courses = series(rng, 0.5, (5, 40, WIDTH))[:, visits, groups]
    return series(rng, 0, (40, WIDTH))[:, groups] + courses, {"groups": groups}


def sites(n_rows: int, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    site = rng.integers(40, size=n_rows)
    spread = rng.uniform(0.5, 1.5, (40, 1))[site]
    views = series(rng, 0, (40, WIDTH))[:, site] + spread * series(rng, 0, (n_rows, WIDTH))
    return views, {"confounds": site}


UNRELATED: dict[str, Simulation] = {
    "independent rows": partial(autoregressive, 0, N_ROWS),
    **{f"AR(1) at {phi}": partial(autoregressive, phi, N_STEPS) for phi in (0.3, 0.7, 0.95)},
    **{f"2 quiet of 20 at {phi}": partial(quiet, phi) for phi in (0.3, 0.95)},
    "a trend": trend,
    "a season": season,
    "groups": subjects,
    "40 sites": partial(sites, 200),
}
FOR_RBF = [name for name in UNRELATED if name not in ("AR(1) at 0.7", "2 quiet of 20 at 0.3")]
# These are split in half.
LARGE: dict[str, Simulation] = {
    "AR(1) at 0.95, 1,000 rows": partial(autoregressive, 0.95, 1000),
    "40 sites, 1,000 rows": partial(sites, 1000),
}


def one_dimension(simulate: Simulation, rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    """Both views get the same two states, which are one dimension to any kernel.

    They follow a column of a third view of the same kind, so they depend on their neighbours too.
    """
    (views, options), hidden = simulate(rng), simulate(rng)[0][0, :, -1]
    views[:, :, 0] += 2 * np.sign(hidden - np.median(hidden))
    return views, options


def pvalues(
    simulate: Simulation, seeds: range, count: int = 1, n_permutations: int = 99, **parameters
) -> np.ndarray:
    from distmv.model_selection import permutation_test
    from distmv.nonparametric import KCCA

    model, studies = KCCA(count, **parameters), map(simulate, map(np.random.default_rng, seeds))
    return np.array(
        [
            permutation_test(
                model, list(views), n_permutations=n_permutations, random_state=seed, **options
            ).pvalues[-1]
            for seed, (views, options) in zip(seeds, studies, strict=True)
        ]
    )


def rejections(simulate: Simulation, first: int, runs: int, *rest, **parameters) -> float:
    found = pvalues(simulate, range(first, first + runs), *rest, **parameters)
    return float(np.mean(found <= LEVEL))


def false_positives(inputs: Inputs, name: str, kernel: str) -> str:
    """Of the first component where nothing is shared, and of the second where one dimension is."""
    line, unrelated = f"{name}, {kernel}".ljust(36), (UNRELATED | LARGE)[name]
    for count, simulate in enumerate((unrelated, partial(one_dimension, unrelated)), 1):
        share = rejections(simulate, FIRST_SEED, inputs.size(400, least=1), count, kernel=kernel)
        line += f"  component {count}: {share:6.2%}"
        if share > MOST_FALSE:
            runs = inputs.size(2000, least=1)
            line += f" (rerun {rejections(simulate, RERUN_SEED, runs, count, kernel=kernel):.2%})"
    return line


@benchmark
def significance(inputs: Inputs) -> None:
    """the share of 400 simulations that reject at 5% when they should not"""
    for name in UNRELATED | LARGE:
        print(false_positives(inputs, name, "linear"), flush=True)
    for name in FOR_RBF:
        print(false_positives(inputs, name, "rbf"), flush=True)


def wilks(views: np.ndarray) -> float:
    """The p-value of Wilks' lambda, by Rao's F."""
    n, p, q = *views[0].shape, views[1].shape[1]
    left, right = (np.linalg.qr(view - view.mean(axis=0))[0] for view in views)
    ratio = np.prod(1 - np.linalg.svd(left.T @ right, compute_uv=False) ** 2)
    root = np.sqrt((p**2 * q**2 - 4) / (p**2 + q**2 - 5))
    freedom = (n - 1.5 - (p + q) / 2) * root - p * q / 2 + 1
    return stats.f.sf((ratio ** (-1 / root) - 1) * freedom / (p * q), p * q, freedom)


def small_study(n_rows: int, width: int, correlations: tuple, mixed: bool, rng) -> tuple:
    views = series(rng, 0, (n_rows, width))
    for column, correlation in enumerate(correlations):
        linked(views[..., column:], correlation)
    return views @ rng.normal(size=(2, width, width)) if mixed else views, {}


def within_subjects(rng: np.random.Generator) -> tuple[np.ndarray, dict]:
    groups = np.repeat(np.arange(30), 6)
    views = 2 * series(rng, 0, (30, WIDTH))[:, groups] + linked(series(rng, 0, (180, WIDTH)), 0.7)
    return views, {"groups": groups}


SMALL = [(20, 3, (0.8,)), (30, 4, (0.7,)), (40, 5, (0.7,)), (30, 3, (0.5, 0.5, 0.5))]


@benchmark
def power(inputs: Inputs) -> None:
    """the share of 400 simulations that reject at 5% when they should, beside Wilks' test"""
    runs = inputs.size(400, least=1)
    for shape in SMALL:
        for mixed in (False, True):
            simulate = partial(small_study, *shape, mixed)
            rngs = map(np.random.default_rng, range(FIRST_SEED, FIRST_SEED + runs))
            classical = np.mean([wilks(simulate(rng)[0]) <= LEVEL for rng in rngs])
            label = "{} rows, {} columns, correlations {}".format(*shape) + ", mixed" * mixed
            ours = rejections(simulate, FIRST_SEED, runs, n_permutations=999)
            print(f"{label:<60}{ours:7.1%}, Wilks {classical:.1%}", flush=True)
    others = {
        "linked AR(1) series": lambda rng: (linked(series(rng, 0.8, (500, 10)), 0.9), {}),
        "a signal within subjects": within_subjects,
    }
    for label, simulate in others.items():
        print(f"{label:<60}{rejections(simulate, FIRST_SEED, runs):7.1%}", flush=True)
