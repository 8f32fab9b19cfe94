"""Environments that are clients: other programs, which send observations and get actions."""
