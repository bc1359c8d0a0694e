"""The pairs of rows that the objective is summed over, and the loops that sum it."""
