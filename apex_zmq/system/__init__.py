"""Signals, threads, locks, timers and files."""
