"""Self-play: the pool of earlier versions, the networks that play them, and their ratings."""
