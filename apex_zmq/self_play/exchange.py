"""Carries the pool from the learner to the other roles. Each member's weights travel once."""

from apex_zmq.self_play.pool import Member, Members
from apex_zmq.system.timers import Every
from apex_zmq.transport.records import PoolIndex, PoolWeights
from apex_zmq.transport.store_client import StoreClient


class PoolPublisher:
    def __init__(self, store: StoreClient, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self._posted: set[int] = set()
        self._listed: Members = ()
        self._repeat_index = Every(1.0)
        self._repeat_weights = Every(PoolWeights.ttl_seconds / 3)

    def publish(self, members: Members) -> None:
        """Posts what is new, and everything if the store has lost the index."""
        if not members or (members is self._listed and not self._repeat_index()):
            return
        store, run_id = self._store, self._run_id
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


def fetch_pool(store: StoreClient, run_id: str, known: Members) -> Members:
    """Returns the pool as the learner lists it now, or the `known` one if the store has none."""
    if not (index := store.read(PoolIndex, run_id=run_id)):
        return known
    weights, members = {member.updates: member.weights for member in known}, []
    for updates, env_steps, rating in index.members:
        if updates not in weights and (record := store.read(PoolWeights, updates, run_id=run_id)):
            weights[updates] = record.weights
        if updates in weights:
            members.append(Member(updates, env_steps, rating, weights[updates]))
    return tuple(members) or known
