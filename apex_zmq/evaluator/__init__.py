"""The evaluator: it scores parameters with greedy episodes."""
