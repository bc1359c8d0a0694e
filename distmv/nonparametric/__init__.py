"""Nonlinear CCA of two or more views."""

from distmv.nonparametric._kcca import KCCA
from distmv.nonparametric._kgcca import KGCCA
from distmv.nonparametric._ktcca import KTCCA
from distmv.nonparametric._manifold import ManifoldCCA

__all__ = ["KCCA", "KGCCA", "KTCCA", "ManifoldCCA"]
