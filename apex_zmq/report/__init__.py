"""`report`: compares groups of runs, with intervals over their seeds."""
