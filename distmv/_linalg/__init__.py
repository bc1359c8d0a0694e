"""Dense and sparse algebra on one tile or one small matrix. No Dask, no Zarr."""
