"""Observation and action spaces as plain data, and how their values are stored."""
