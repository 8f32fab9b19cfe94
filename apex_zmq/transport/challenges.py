"""Proves that a learner is alive, with no need for the hosts' clocks to agree.

An earlier run's signed records could be put back into Redis. So in a run with a secret key, a
process posts a new random number, its challenge, and believes only a learner that signs it.
"""

import uuid

from apex_zmq.transport.records import Answer, Challenge
from apex_zmq.transport.store_client import StoreClient


class Challenger:
    def __init__(self, store: StoreClient, role_id: str) -> None:
        self._store = store
        self._role_id = role_id
        self._nonce = uuid.uuid4().hex

    def living_run_id(self) -> str | None:
        """Returns the run id of a learner that has answered, or posts the challenge again."""
        if answer := self._store.read(Answer, self._nonce):
            self._nonce = uuid.uuid4().hex
            return answer.run_id
        challenge = Challenge(run_id="", role_id=self._role_id, nonce=self._nonce)
        self._store.enlist(challenge, self._role_id)
        return None


def answer_challenges(store: StoreClient, run_id: str, role_id: str) -> None:
    """Answers every challenge but those of this learner itself, whose id is `role_id`."""
    if store.key:
        nonces = [each.nonce for each in store.members(Challenge) if each.role_id != role_id]
        store.post_all(dict.fromkeys(nonces, Answer(run_id=run_id)))
