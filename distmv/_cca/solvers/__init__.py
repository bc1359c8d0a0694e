"""Solvers turn the views' features into whitened views, which any criterion can use."""
