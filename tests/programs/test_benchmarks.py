import numpy as np
import pytest

from tests.processes import python


@pytest.mark.slow
def test_benchmarks_run_at_a_small_size(tmp_path):
    rng = np.random.default_rng(0)
    images, labels = rng.integers(256, size=(300, 784), dtype=np.uint8), np.arange(300) % 3
    np.savez(tmp_path / "mnist.npz", X_train=images, X_test=images, y_train=labels, y_test=labels)
    names = ["kcca_landmarks", "nca_gradient", "pairwise", "calls_functions"]
    printed = python("-m", "benchmarks", *names, "--data", tmp_path, "--shrink", "0.004").stdout
    assert printed.count("× as fast") >= 3
    assert printed.count("one query") == 6
