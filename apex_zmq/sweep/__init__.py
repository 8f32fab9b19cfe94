"""`sweep`: runs a grid or a search over settings and seeds, on one machine or several."""
