"""Fitted maps from the rows of a view to its scores, and back."""
