"""Datasets of episodes in Minari's format: reading them as rows, and writing them."""
