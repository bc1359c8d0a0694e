"""Confounds, missing values and weights: learned from training rows, applied to any block."""
