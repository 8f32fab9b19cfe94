"""Builds and steps environments, and returns their results as arrays."""
