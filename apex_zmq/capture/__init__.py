"""Speeds up a function of tensors: its operations are recorded once, and then run directly."""
