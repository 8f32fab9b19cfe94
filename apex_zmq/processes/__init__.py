"""Starts, supervises and ends child processes."""
