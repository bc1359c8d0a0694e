"""The order of rows: fixing it for Dask frames, tracing it through arrays, and changing it."""
