import json
from pathlib import Path

import numpy as np
import pytest

import distmv
from tests.fixtures.make import answers


@pytest.mark.parametrize("version", [1])
def test_every_released_format_opens(version):
    folder = Path(__file__).parents[1] / "fixtures" / f"format_{version}"
    found, views = distmv.describe(folder / "views"), distmv.open_views(folder / "views")
    assert found.shapes == {"a": (90, 3), "b/2": (90, 3), "c": (90, 4)}
    assert found.columns["a"] == ["x", "y", "z"]
    assert found.index[89].compute() == "row 89"
    np.testing.assert_array_equal(found.labels == "up", views[0][:, 0] > 0)
    expected = json.loads((folder / "expected.json").read_text())
    assert len(expected) == 6
    for name, values in expected.items():
        np.testing.assert_allclose(answers(distmv.load(folder / name), views), values, atol=1e-5)
