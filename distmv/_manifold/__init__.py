"""Neighbour graphs, their smooth functions, and the CCA between those."""
