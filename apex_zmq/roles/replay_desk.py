"""The replay's side of the protocol: bytes in, bytes and receipts out."""

import logging
import time
from dataclasses import dataclass

from apex_zmq.parts.replay import Replay
from apex_zmq.timers import Every
from apex_zmq.transport.board import Board
from apex_zmq.transport.codec import MessageError, decode, encode
from apex_zmq.transport.messages import Delivery, Reply, Request
from apex_zmq.transport.notices import LIVE_SECONDS, Receipt, ReplayAddress
from apex_zmq.transport.sockets import Parts, body_of

log = logging.getLogger(__name__)


@dataclass
class _Account:
    received: int = 0
    released: int = 0
    version: int = 0
    changed_at: float = 0.0


class ReplayDesk:
    """Every chunk is taken at once. It is its release that waits while the actors are ahead."""

    def __init__(self, replay: Replay, board: Board, address: ReplayAddress) -> None:
        self.replay = replay
        self._board = board
        self._address = address
        self._accounts: dict[int, _Account] = {}  # by actor
        self._held: set[int] = set()
        self._unposted: set[int] = set()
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
            return encode(Reply(waiting_for=f"the replay, which refuses its request: {error}"))
        if request.run_id != self._address.run_id:
            return encode(Reply(waiting_for="the replay to join this run"))
        return encode(self.replay.answer(request))

    def post_receipts(self) -> None:
        going = self.replay.may_go(self._held)
        for index in going:
            account = self._accounts[index]
            account.released, account.version = account.received, self.replay.awaited_version
        self._unposted |= going
        self._held = self._held - going
        for index in self._unposted:
            self._accounts[index].changed_at = time.monotonic()
        self._unposted = {index for index in self._unposted if not self._post(index)}

    def repeat_notices(self) -> None:
        """Also forgets actors that have long been quiet; their next chunk opens a new account."""
        self._board.post(self._address)
        for index, account in list(self._accounts.items()):
            if index in self._held or time.monotonic() - account.changed_at < 12 * LIVE_SECONDS:
                self._post(index)
            else:
                del self._accounts[index]

    def _post(self, index: int) -> bool:
        account = self._accounts[index]
        receipt = Receipt(
            run_id=self._address.run_id,
            replay_id=self.replay.id,
            received=account.received,
            released=account.released,
            version=account.version,
        )
        return self._board.post(receipt, index)

    def _refuse(self, error: ValueError) -> None:
        self.replay.messages_refused += 1
        if self._warning_due():
            log.warning("refused a message (%d so far): %s", self.replay.messages_refused, error)
