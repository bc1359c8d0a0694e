"""Reads and writes Zarr. docs/formats.md gives the layouts."""
