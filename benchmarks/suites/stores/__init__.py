"""Stores under races, and joins by row ID."""
