"""Reads the files and stores that other programs wrote."""
