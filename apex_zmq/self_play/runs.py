"""Another run's policy as a fixed opponent."""

from pathlib import Path

from apex_zmq.config.schema import is_scripted
from apex_zmq.envs.scripted import find_player
from apex_zmq.errors import ConfigError
from apex_zmq.policy import load_to_act
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.storage.checkpoint import Checkpoint

_KEY = "self_play.opponents"


def load_opponent(name: str, resolved: ResolvedConfig) -> Checkpoint:
    """Returns the best checkpoint of the run at this path, or the one in this file."""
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
