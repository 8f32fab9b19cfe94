"""Datasets for the tests, written by `record`'s own code."""

import math

from apex_zmq.config.load import load_config
from apex_zmq.tools.record import record, scripted_player


def recorded(folder, env, policy="random", episodes=4):
    player = scripted_player(policy, load_config({"env": env}), seed=0)
    record(player, folder, episodes, math.inf, seed=0)
    return str(folder)


def maze(lanes=3, discrete=False):
    return {"id": "examples.maze:Maze", "kwargs": {"lanes": lanes, "discrete": discrete}}


def demonstrated(folder, lanes=3, discrete=False, episodes=25):
    policy = f"examples.maze:demonstrate{'_moves' * discrete}"
    return recorded(folder, maze(lanes, discrete), policy, episodes)
