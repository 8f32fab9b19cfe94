"""Runs a function of tensors quickly, by recording its operations once and replaying them."""
