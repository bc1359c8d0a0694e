"""Neighbourhood components analysis: its objective, its optimiser and its vote."""
