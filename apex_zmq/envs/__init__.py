"""Gymnasium environments, as rows."""
