"""distmv's side of the README's speed table, beside an earlier release."""

from benchmarks.baseline import beside_baseline
from benchmarks.data import Inputs
from benchmarks.harness import benchmark
from benchmarks.suites import kcca, kernel_family, manifold
from benchmarks.suites.nca.speed import whole_fit


def headline_cases(inputs: Inputs) -> dict[str, tuple]:
    """By label: a contender, and its arguments after the inputs."""
    size = inputs.size
    exact = {"latent_dimensions": 10, "solver": "exact"}
    landmarks = size(60_000), {"latent_dimensions": 50, "solver": "nystroem", "rank": size(1000)}
    return {
        "exact KCCA": (kcca.ours, size(4000), exact),
        "landmark KCCA, float64": (kcca.ours, *landmarks, "float64"),
        "landmark KCCA, float32": (kcca.ours, *landmarks, "float32"),
        "KTCCA": (kernel_family.on_mfeat, "distmv", "KTCCA", 2, (size(300, least=45), 3)),
        "ManifoldCCA, Laplacian": (manifold.on_mnist, "distmv", "laplacian", size(4000)),
        "ManifoldCCA, LLE": (manifold.on_mnist, "distmv", "lle", size(4000)),
        "NCA, letter": (whole_fit, "distmv", "letter"),
        "NCA, satellite": (whole_fit, "distmv", "satellite"),
        "Zarr to Zarr, two workers": (kcca.zarr_to_zarr, size(500_000), 2, size(500)),
        "pairwise_kernels": (kernel_family.kernel_matrix, "distmv"),
    }


@benchmark
def headlines(inputs: Inputs) -> None:
    """the README's table, 500,000 rows from Zarr and a 20,000² kernel; see --baseline"""
    for label, (contender, *arguments) in headline_cases(inputs).items():
        beside_baseline(label, contender, inputs, *arguments)
