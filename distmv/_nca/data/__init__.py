"""A table as NCA sees it: its classes and weights, its cleaned columns, and samples of its rows."""
