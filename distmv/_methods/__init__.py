"""Feature maps and solvers, written on the numerics, block and data layers."""
