"""Turns any input into aligned row sources, and checks it."""
