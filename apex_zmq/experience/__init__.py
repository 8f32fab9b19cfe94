"""Rows, chunks, windows and frames: what travels from an environment to a loss. NumPy only."""
