import numpy as np
import pytest

from distmv._kernels.loops import gaussian_from_products


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-7), (np.float64, 2e-15)])
def test_compiled_exponential(dtype, tolerance):
    powers = np.linspace(-95, 0, 300 * 300, dtype=dtype).reshape(300, 300)
    powers[0, :2] = -1e30, -np.inf
    values, zeros = powers.copy(), np.zeros(300, dtype)
    gaussian_from_products(values, zeros, zeros)
    np.testing.assert_allclose(values, np.exp2(powers.astype(np.float64)), rtol=tolerance)
    assert values[-1, -1] == 1
