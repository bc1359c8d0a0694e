"""Reads and writes Zarr. docs/file-formats.md gives the layouts."""
