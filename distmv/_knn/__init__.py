"""Exact nearest neighbours, from the heaps of one block to a search over all pairs of blocks."""
