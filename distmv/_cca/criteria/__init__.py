"""Criteria choose directions in whitened views. Each one makes a model."""
