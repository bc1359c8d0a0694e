"""Neighbourhood components analysis."""
