"""The pool of a run's earlier versions. The learner owns it, and keeps it in the run directory."""

import json
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apex_zmq.errors import ConfigError
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.storage.checkpoint import Checkpoint, DamagedError
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import write_atomically

log = logging.getLogger(__name__)

_VERSION = 1  # of the ratings' file
_RATINGS = "ratings.json"


class Member(NamedTuple):
    updates: int  # behind its weights, which names it
    env_steps: int
    rating: float
    weights: Weights


Members = tuple[Member, ...]  # the oldest first


class OpponentPool:
    """Each member is a checkpoint of its own. `members` is replaced whole, so any thread may read.

    The first member, the untrained network, has the rating 0. A later one has the rating that the
    evaluations before and after it give by interpolation, and until then that of the latest.
    """

    def __init__(self, resolved: ResolvedConfig, run_dir: RunDirectory, updates: int) -> None:
        """Members that are newer than `updates` are of training that a resume has undone."""
        self._resolved, self._settings = resolved, resolved.config.self_play
        self._folder = run_dir.pool
        self._ratings = {at: r for at, r in _read_ratings(self._folder).items() if at <= updates}
        self.members: Members = read_members(run_dir)
        for member in self.members:
            if member.updates > updates:
                self._remove(member)

    def is_due(self, updates: int, env_steps: int) -> bool:
        if not self.members:
            return True
        newest = self.members[-1]
        return (
            updates > newest.updates and env_steps >= newest.env_steps + self._settings.every_steps
        )

    def add(self, updates: int, env_steps: int, weights: Weights) -> None:
        counters = {"updates": updates, "env_steps": env_steps}
        saved = Checkpoint(
            self._resolved.config, self._resolved.spaces, counters, {"network": weights}
        )
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            saved.save(self._path(updates))
        except OSError as error:
            log.warning("cannot write %s: %s", self._path(updates), error.strerror)
        self.members += (Member(updates, env_steps, _rating_at(self._ratings, updates), weights),)
        while len(self.members) > self._settings.pool_size:
            steps = np.array([member.env_steps for member in self.members])
            self._remove(self.members[1 + (steps[2:] - steps[:-2]).argmin()])

    def record_rating(self, updates: int, rating: float) -> None:
        ratings = self._ratings
        if updates:
            ratings[updates] = rating
        self.members = tuple(
            m._replace(rating=_rating_at(ratings, m.updates)) for m in self.members
        )
        text = json.dumps({"version": _VERSION, "ratings": sorted(ratings.items())})
        try:
            write_atomically(self._folder / _RATINGS, text.encode())
        except OSError as error:
            log.warning("cannot write %s: %s", self._folder / _RATINGS, error.strerror)

    def _remove(self, member: Member) -> None:
        self.members = tuple(each for each in self.members if each is not member)
        self._path(member.updates).unlink(missing_ok=True)

    def _path(self, updates: int) -> Path:
        return self._folder / f"{updates}.safetensors"


def read_members(run_dir: RunDirectory) -> Members:
    """Reads a run's pool. A damaged member is left out."""
    folder, members = run_dir.pool, []
    ratings = _read_ratings(folder)
    for path in folder.glob("*.safetensors"):
        try:
            saved = Checkpoint.load(path)
        except DamagedError as error:
            log.warning("%s; the pool goes on without it", error)
            continue
        updates, env_steps = saved.counters["updates"], saved.counters["env_steps"]
        rating = _rating_at(ratings, updates)
        members.append(Member(updates, env_steps, rating, saved.arrays["network"]))
    return tuple(sorted(members, key=lambda member: member.updates))


def _rating_at(ratings: dict[int, float], updates: int) -> float:
    evaluated = sorted(ratings)
    return float(np.interp(updates, evaluated, [ratings[each] for each in evaluated]))


def _read_ratings(folder: Path) -> dict[int, float]:
    """Returns the rating that each evaluation gave, by the updates behind its weights."""
    path, ratings = folder / _RATINGS, {0: 0.0}
    try:
        saved = json.loads(path.read_bytes())
        if (version := saved["version"]) == _VERSION:
            return ratings | {int(updates): float(rating) for updates, rating in saved["ratings"]}
    except FileNotFoundError:
        return ratings
    except (OSError, LookupError, TypeError, ValueError) as error:
        log.warning("cannot read %s (%s); the ratings start from 0 again", path, error)
        return ratings
    raise ConfigError(
        f"{path}: has format version {version}, and this release reads {_VERSION}; upgrade apex-zmq"
    )
