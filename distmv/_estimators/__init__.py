"""What all estimators share: their output, their docstrings and what they tell a search."""
