"""Sends the pool (earlier versions of the policy) through Redis to the actors and evaluator."""

import numpy as np

from apex_zmq.config.schema import Config
from apex_zmq.self_play.parts import Member, Members, Pool
from apex_zmq.system.timers import Every
from apex_zmq.transport.records import Record
from apex_zmq.transport.store_client import StoreClient


class PoolIndex(Record):
    """The learner's list of the pool: each member's updates, env_steps and rating."""

    key = "pool"
    ttl_seconds = 60.0

    members: list[tuple[int, int, float]]


class PoolWeights(Record):
    """The weights of one member of the pool, under a key that is its number of updates."""

    key = "opponent"
    ttl_seconds = 600.0

    weights: dict[str, np.ndarray]


class PoolPublisher:
    def __init__(self, pool: Pool, store: StoreClient, run_id: str) -> None:
        self._pool, self._store, self._run_id = pool, store, run_id
        self._posted: set[int] = set()
        self._listed: Members = ()
        self._repeat_index = Every(1.0)
        self._repeat_weights = Every(PoolWeights.ttl_seconds / 3)

    def publish(self) -> None:
        """Writes new members' weights to Redis, or all members' if Redis has lost `PoolIndex`."""
        members, store, run_id = self._pool.members, self._store, self._run_id
        if not members or (members is self._listed and not self._repeat_index()):
            return
        if self._repeat_weights() or not store.read(PoolIndex, run_id=run_id):
            self._posted.clear()
        for member in members:
            record = PoolWeights(run_id=run_id, weights=member.weights)
            if member.updates not in self._posted and store.post(record, member.updates):
                self._posted.add(member.updates)
        store.post(PoolIndex(run_id=run_id, members=[member[:3] for member in members]))
        for gone in {member.updates for member in self._listed} - {m.updates for m in members}:
            store.remove(PoolWeights, gone)
        self._listed = members


def follow_pool(config: Config, store: StoreClient, run_id: str) -> Pool:
    """Returns the pool of a learner in another process. Without self-play it stays empty."""
    return FetchedPool(store, run_id) if config.self_play.enabled else Pool()


class FetchedPool(Pool):
    """A copy of the learner's pool, read from Redis. It keeps its members while Redis has none."""

    def __init__(self, store: StoreClient, run_id: str) -> None:
        super().__init__()
        self._store, self._run_id = store, run_id

    def refresh(self) -> None:
        if not (index := self._store.read(PoolIndex, run_id=self._run_id)):
            return
        known = {member.updates: member.weights for member in self.members}
        members = []
        for updates, env_steps, rating in index.members:
            if updates in known:
                members.append(Member(updates, env_steps, rating, known[updates]))
            elif record := self._store.read(PoolWeights, updates, run_id=self._run_id):
                members.append(Member(updates, env_steps, rating, record.weights))
        self.members = tuple(members) or self.members
