"""Chooses actions with a network, for actors, evaluators and users' own programs."""
