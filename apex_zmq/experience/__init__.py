"""How experience is stored and sent on its way from an environment to a loss. NumPy only."""
