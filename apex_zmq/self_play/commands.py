"""What the commands `init`, `check` and `evaluate` need to know about self-play."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from apex_zmq.config.evaluation import SelfPlaySettings
from apex_zmq.config.schema import Config
from apex_zmq.config.validate import validate
from apex_zmq.envs.games.lineups import Lineups
from apex_zmq.envs.stepping.survey import is_zero_sum
from apex_zmq.errors import ConfigError
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.self_play.parts import Pool
from apex_zmq.self_play.pool import read_members
from apex_zmq.self_play.runs import expect_opponents
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.storage.run_dir import RunDirectory


def needs_self_play(resolved: ResolvedConfig) -> bool:
    """Returns whether self-play is off, although random play shows the game to be zero-sum."""
    agents = resolved.spaces.agents
    if not agents or len(agents.learners) < 2 or resolved.config.self_play.enabled:
        return False
    with closing(resolved.environments(1, synchronous=True)) as game:
        return is_zero_sum(game)


def game_pitfalls(resolved: ResolvedConfig) -> Iterator[str]:
    if needs_self_play(resolved):
        yield "the agents' returns cancel, so their mean says nothing: set self_play.enabled"


def describe_opponents(resolved: ResolvedConfig) -> Iterator[tuple[str, str]]:
    """Yields the line of `check` that gives each opponent's share of the games."""
    if (agents := resolved.spaces.agents) and resolved.config.self_play.enabled:
        expect_opponents(resolved)
        names, shares, _ = Lineups.of(resolved.config.self_play, agents)
        yield "opponents", ", ".join(f"{n} {s:.0%}" for n, s in zip(names, shares, strict=True))


def choose_opponents(
    path: Path, config: Config, spaces: Spaces, opponents: tuple[str, ...]
) -> tuple[SelfPlaySettings, Pool | None]:
    """Returns the settings and the pool of earlier versions to evaluate the run at `path` with.

    Any `opponents` from the command line replace both the configured ones and that pool.
    """
    if opponents and not spaces.agents:
        raise ConfigError(f"--opponent: only for a PettingZoo game, and {config.env.id} is none")
    keys = config.self_play.model_dump()
    if fixed := opponents or keys["evaluation_opponents"]:
        keys |= {"opponents": fixed, "evaluation_opponents": ()}
    keys["enabled"] |= bool(opponents)
    members = read_members(RunDirectory(path)) if keys["enabled"] and not opponents else ()
    return validate(SelfPlaySettings, keys, "self_play."), Pool(members) if members else None
