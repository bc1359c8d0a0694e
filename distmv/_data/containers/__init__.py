"""Dicts of views, AnnData, MuData and xarray fields: their tables go in, and their labels return."""
