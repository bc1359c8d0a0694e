"""The memory that `plan` expects, beside what a fit takes."""

import warnings

import numpy as np

from benchmarks.data import Inputs
from benchmarks.harness import Result, benchmark, measure_on, run, small_cluster
from benchmarks.suites.kcca import stored_signal


def single_cells(inputs: Inputs, n_rows: int, width: int, dense) -> list:
    """From an .h5ad file: ten times the width of sparse counts, and 30 of these dense columns."""
    import anndata
    import scipy.sparse as sp

    import distmv

    if not (path := inputs.scratch / f"{n_rows}x{width}.h5ad").exists():
        counts = sp.random_array((n_rows, 10 * width), density=0.02, dtype=np.float32, rng=0)
        cells = anndata.AnnData(counts.tocsr(), obsm={"protein": dense[:, :30].compute()})
        cells.write_h5ad(path)
    return distmv.open_views(path, ["X", "obsm/protein"])


def planned_fit(inputs: Inputs, name: str, shape: tuple[int, int], settings: dict) -> Result:
    import distmv

    container = (settings := dict(settings)).pop("container", "Zarr")
    (n_rows, width), labels = shape, None
    if name == "NCAClassifier":
        model = distmv.neighbors.NCAClassifier(max_iter=6, **settings)
        data, labels = distmv.datasets.make_hidden_classes(n_rows, width)
    elif (name, width) == ("ManifoldCCA", 3):
        model = distmv.nonparametric.ManifoldCCA(2, **settings)
        data = distmv.datasets.make_swiss_rolls(n_rows)[0]
    else:
        model = getattr(distmv.nonparametric, name)(2, **settings)
        data = stored_signal(inputs, n_rows, 3 if name in ("KGCCA", "KTCCA") else 2, width)
        data = data if container == "Zarr" else single_cells(inputs, n_rows, width, data[1])
    with small_cluster() as client, warnings.catch_warnings(action="ignore"):
        result = measure_on(client, lambda: model.fit(data, labels).solver_)
        plan = model.plan(data)
        worker, client = plan.worker_bytes / 2**20, plan.client_bytes / 2**20
    return result.scored(
        planned_mb=round(worker),
        ratio=round(worker / result.megabytes, 2),
        planned_client_mb=round(client),
        client_ratio=round(client / max(result.quality["client_growth_mb"], 1), 2),
    )


RBF = {"kernel": "rbf"}
# The plan's constants were set on these fits.
CALIBRATED_FITS = (
    ("KCCA", 300_000, 100, {}),
    ("KCCA", 300_000, 100, RBF | {"rank": 1000}),
    ("KCCA", 150_000, 100, RBF),
    ("KCCA", 40_000, 1500, {}),
    ("KCCA", 10_000, 8000, RBF),
    ("KCCA", 4000, 100, RBF),
    ("KCCA", 70_000, 60, {"kernel": "poly"}),
    ("KCCA", 30_000, 20, RBF | {"solver": "randomized", "rank": 600}),
    ("KGCCA", 100_000, 40, RBF | {"rank": 800}),
    ("KTCCA", 100_000, 40, RBF | {"rank": 300}),
    ("ManifoldCCA", 100_000, 3, {}),
    ("ManifoldCCA", 1_000_000, 3, {}),
    ("ManifoldCCA", 20_000, 400, {"method": "lle"}),
    ("NCAClassifier", 400_000, 50, {"n_components": 10}),
    ("NCAClassifier", 60_000, 1000, {"n_components": 20}),
    ("NCAClassifier", 5000, 20, {"n_components": 2}),
)
OTHER_FITS = (
    ("KCCA", 120_000, 45, {"kernel": "poly", "rank": 1200}),
    ("KCCA", 200_000, 30, {"kernel": "laplacian", "rank": 400}),
    ("KCCA", 20_000, 50, RBF | {"solver": "randomized", "rank": 300}),
    ("KGCCA", 80_000, 600, {}),
    ("KTCCA", 400_000, 25, {}),
    ("ManifoldCCA", 40_000, 200, {}),
    ("ManifoldCCA", 60_000, 3, {"method": "ltsa"}),
    ("NCAClassifier", 100_000, 300, {"n_components": 8}),
)
CELLS = {"container": "AnnData"}
AWKWARD_FITS = (
    ("KCCA", 60_000, 2000, CELLS),
    ("KCCA", 60_000, 2000, RBF | CELLS),
    ("KCCA", 3000, 30_000, {}),
    ("KCCA", 7000, 20_000, RBF),
    ("KTCCA", 40_000, 60, RBF),
    ("KTCCA", 3000, 60, RBF),
    ("KTCCA", 100_000, 200, {}),
)


def planned_fits(inputs: Inputs, fits: tuple) -> None:
    for name, n_rows, width, settings in fits:
        shape = inputs.size(n_rows), width
        run(f"{name}, {shape}, {settings}", planned_fit, inputs, name, shape, settings)


@benchmark
def planned_memory_calibrated(inputs: Inputs) -> None:
    """the highest worker's peak, beside the plan's"""
    planned_fits(inputs, CALIBRATED_FITS)


@benchmark
def planned_memory_other(inputs: Inputs) -> None:
    """the same, on fits that set none of the plan's constants"""
    planned_fits(inputs, OTHER_FITS)


@benchmark
def planned_memory_awkward(inputs: Inputs) -> None:
    """the same, for AnnData, very wide views and KTCCA"""
    planned_fits(inputs, AWKWARD_FITS)
