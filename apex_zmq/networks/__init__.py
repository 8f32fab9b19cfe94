"""Torsos, heads and frame stacks."""
