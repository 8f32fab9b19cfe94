"""How a program finds a run and the other programs in it."""
