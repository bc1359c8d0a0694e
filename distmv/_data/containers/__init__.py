"""Dicts, AnnData, MuData and xarray fields: their tables go in, and their labels come back."""
