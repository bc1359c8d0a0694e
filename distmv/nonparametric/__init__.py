"""Nonlinear CCA of two or more views."""

from distmv.nonparametric._kcca import KCCA

__all__ = ["KCCA"]
