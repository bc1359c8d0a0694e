"""The parts of the bootstrap: what is resampled, and two ways to a resample's loadings."""
