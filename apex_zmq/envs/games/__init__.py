"""PettingZoo games: their agents, turns and opponents."""
