"""Counters, metrics and how they are shown."""
