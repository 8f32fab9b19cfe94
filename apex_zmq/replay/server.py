"""Decodes the replay's messages, answers the learner, and acknowledges the actors' experience."""

import logging
import time
from dataclasses import dataclass

from apex_zmq.replay.base_shard import ReplayShard
from apex_zmq.system.timers import Every
from apex_zmq.transport.codec import MessageError, decode, encode
from apex_zmq.transport.messages import Delivery, Reply, Request
from apex_zmq.transport.records import LIVE_SECONDS, Receipt, ReplayAddress
from apex_zmq.transport.sockets import Parts, body_of
from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)

_SLOW_SECONDS = 0.02


@dataclass
class _Account:
    received: int = 0
    released: int = 0
    version: int = 0
    changed_at: float = 0.0


class ReplayServer:
    """Stores each actor's message at once, but throttles the actor by delaying its receipt."""

    def __init__(self, replay: ReplayShard, store: StoreClient, address: ReplayAddress) -> None:
        self.replay = replay
        self._store = store
        self._address = address
        self._accounts: dict[int, _Account] = {}  # by actor
        self._held: set[int] = set()
        self._unposted: set[int] = set()
        self._resting_until = 0.0
        self._warning_due = Every(10.0)

    def take(self, parts: Parts) -> None:
        try:
            delivery = decode(Delivery, body_of(parts))
        except MessageError as error:
            self._refuse(error)
            return
        if delivery.run_id != self._address.run_id:
            return  # sent before its actor heard of the new learner
        index = delivery.progress.index
        account = self._accounts.setdefault(index, _Account())
        account.received = max(account.received, delivery.sequence)
        try:
            self.replay.insert(delivery.chunk, delivery.progress)
        except ValueError as error:
            self._refuse(error)
        self._held.add(index)
        self._unposted.add(index)

    def answer(self, parts: Parts) -> bytes:
        try:
            request = decode(Request, body_of(parts))
        except MessageError as error:
            self._refuse(error)
            return encode(Reply(refusal=f"the replay, which refuses its request: {error}"))
        if request.run_id != self._address.run_id:
            return encode(Reply(refusal="the replay to join this run"))
        return encode(self.replay.answer(request))

    def post_receipts(self) -> None:
        """Tells each actor, through Redis, which messages arrived and whether it may send more.

        After a slow write it pauses posting, so that a distant Redis leaves time for the learner.
        """
        going = self.replay.may_go(self._held)
        for index in going:
            account = self._accounts[index]
            account.released, account.version = account.received, self.replay.awaited_version
        self._unposted |= going
        self._held = self._held - going
        if self._unposted and (began := time.monotonic()) >= self._resting_until:
            for index in self._unposted:
                self._accounts[index].changed_at = began
            if self._store.post_all(dict(map(self._receipt, self._unposted))):
                self._unposted = set()
            if (took := time.monotonic() - began) > _SLOW_SECONDS:
                self._resting_until = time.monotonic() + min(3 * took, 1.0)

    def repeat_records(self) -> None:
        """Renews this replay's address and receipts in Redis, and forgets long-silent actors."""
        self._store.enlist(self._address, self.replay.id)
        quiet_since, wanted = time.monotonic() - 12 * LIVE_SECONDS, self._held | self._unposted
        for index, account in list(self._accounts.items()):
            if index not in wanted and account.changed_at < quiet_since:
                del self._accounts[index]
        self._store.post_all(dict(map(self._receipt, self._accounts)))

    def _receipt(self, index: int) -> tuple[str, Receipt]:
        account = self._accounts[index]
        receipt = Receipt(
            run_id=self._address.run_id,
            received=account.received,
            released=account.released,
            version=account.version,
        )
        return f"{self.replay.id}:{index}", receipt

    def _refuse(self, error: ValueError) -> None:
        self.replay.messages_refused += 1
        if self._warning_due():
            log.warning("refused a message (%d so far): %s", self.replay.messages_refused, error)
