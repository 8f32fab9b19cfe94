"""The pool of the policy's earlier versions (members), which the learner keeps on disk."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from apex_zmq.config.evaluation import RATING
from apex_zmq.errors import ConfigError
from apex_zmq.networks.weights import Weights
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.self_play.best import challenge
from apex_zmq.self_play.parts import LearnerPart, Member, Members
from apex_zmq.storage.checkpoint import Checkpoint, DamagedError
from apex_zmq.storage.run_dir import RunDirectory
from apex_zmq.system.files import write_atomically
from apex_zmq.transport.records import Parameters, Scores

log = logging.getLogger(__name__)

_VERSION = 1  # of the ratings' file
_RATINGS = "ratings.json"


class OpponentPool(LearnerPart):
    """Saves each member as a checkpoint, and keeps their Elo ratings in a file beside them.

    The first member, the untrained network, has the rating 0. A later member's rating is
    interpolated between the evaluations before and after it, or is that of the latest evaluation.
    """

    returns_show_progress = False

    def __init__(self, resolved: ResolvedConfig, run_dir: RunDirectory, updates: int) -> None:
        """Reads the pool, and deletes members newer than the `updates` that the run resumes at."""
        super().__init__(read_members(run_dir))
        self._resolved, self._settings = resolved, resolved.config.self_play
        self._folder = run_dir.pool
        self._ratings = {at: r for at, r in _read_ratings(self._folder).items() if at <= updates}
        for member in self.members:
            if member.updates > updates:
                self._remove(member)

    def grow(self, updates: int, env_steps: int, take: Callable[[], Parameters]) -> None:
        if self.members:
            newest = self.members[-1]
            due_steps = newest.env_steps + self._settings.every_steps
            if updates <= newest.updates or env_steps < due_steps:
                return
        self.add(updates, env_steps, take().weights)

    def record_evaluation(self, scores: Scores, updates: int) -> None:
        if RATING in scores.info:
            self.record_rating(updates, scores.info[RATING])

    def judge(
        self, best: Mapping[str, Any], scores: Scores, scores_higher: bool
    ) -> dict[str, Any] | None:
        marks = challenge(self._resolved.config.evaluation, best, scores, scores_higher)
        return {RATING: scores.info.get(RATING), "marks": marks._asdict()} if marks else None

    def add(self, updates: int, env_steps: int, weights: Weights) -> None:
        """Adds a member. A full pool drops the member whose two neighbours are closest in steps."""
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
    """Returns each evaluation's rating, by the number of updates that its weights had."""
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
