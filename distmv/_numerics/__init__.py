"""NumPy, SciPy and Numba on one tile or one small matrix. No Dask, no Zarr."""
