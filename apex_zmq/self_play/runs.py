"""Loads another run's policy as an opponent that does not learn, and checks such opponents."""

from pathlib import Path

from apex_zmq.acting.policy import load_to_act
from apex_zmq.config.environment import is_scripted
from apex_zmq.envs.games.scripted import find_player
from apex_zmq.errors import ConfigError
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.storage.checkpoint import Checkpoint

_KEY = "self_play.opponents"


def load_opponent(name: str, resolved: ResolvedConfig) -> Checkpoint:
    """Loads the checkpoint at the path `name`. For a run directory, that is its best one."""
    if not (path := Path(name).expanduser()).exists():
        raise ConfigError(
            f"{_KEY}: there is no run or checkpoint at {name}; an opponent may also be random or "
            "my_module:function"
        )
    saved, ours = load_to_act(path, "best"), resolved.spaces
    if (saved.spaces.observation, saved.spaces.action) != (ours.observation, ours.action):
        raise ConfigError(f"{_KEY}: the spaces of {name} are {saved.spaces}, and {ours} here")
    return saved


def expect_opponents(resolved: ResolvedConfig) -> None:
    """Raises ConfigError for a fixed opponent that could not play."""
    for name in resolved.config.self_play.fixed_opponents:
        if not is_scripted(name):
            load_opponent(name, resolved)
        elif ":" in name:
            find_player(name, _KEY)
