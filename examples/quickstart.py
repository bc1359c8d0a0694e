"""Kernel CCA between the left and right halves of digits, from Zarr, on a local cluster."""

import tempfile
from pathlib import Path

import numpy as np
from distributed import Client

import distmv
from distmv.datasets import load_digit_halves
from distmv.nonparametric import KCCA


def main(folder: Path) -> None:
    (left, right), labels = load_digit_halves()
    distmv.write_views(folder / "digits.zarr", {"left": left, "right": right}, labels=labels)

    views = distmv.open_views(folder / "digits.zarr")  # lazy, whatever their size
    train, test = [view[::2] for view in views], [view[1::2] for view in views]
    model = KCCA(latent_dimensions=5, kernel="rbf").fit(train)
    distmv.write_views(folder / "scores.zarr", model.transform(test))
    distmv.save(model, folder / "model.zarr")

    first, second = (scores.compute() for scores in distmv.open_views(folder / "scores.zarr"))
    print("Held-out correlations:", np.corrcoef(first.T, second.T).diagonal(5).round(3))


if __name__ == "__main__":  # workers are processes, and each imports this file
    with (
        tempfile.TemporaryDirectory() as scratch,
        Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ),
    ):
        main(Path(scratch))
