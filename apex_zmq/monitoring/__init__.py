"""Counters, metrics and their display."""
