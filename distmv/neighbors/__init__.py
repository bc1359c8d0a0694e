"""Neighbourhood components analysis, and exact nearest neighbours."""

from distmv.neighbors._classifier import NCAClassifier
from distmv.neighbors._kneighbors import kneighbors
from distmv.neighbors._nca import NeighborhoodComponentsAnalysis
from distmv.neighbors._objective import nca_objective

__all__ = ["NCAClassifier", "NeighborhoodComponentsAnalysis", "kneighbors", "nca_objective"]
