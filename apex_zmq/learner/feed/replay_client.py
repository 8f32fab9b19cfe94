"""The learner's REQ sockets, one for each replay shard, so that all can be asked at once."""

import time
from collections.abc import Mapping

from apex_zmq.cluster.discovery import ReplayFinder
from apex_zmq.system.timers import Every
from apex_zmq.transport.codec import MessageError, decode, encode
from apex_zmq.transport.messages import Reply, Request
from apex_zmq.transport.records import TICK_SECONDS, ReplayAddress
from apex_zmq.transport.sockets import Requester

_WAIT_SECONDS = 0.05


class ReplayClient:
    def __init__(self, finder: ReplayFinder, run_id: str) -> None:
        self._finder = finder
        self._run_id = run_id
        self._addresses: dict[str, ReplayAddress] = {}
        self._requesters: dict[str, Requester] = {}
        self._asked: list[str] = []
        self._replies: list[Reply] = []
        self._lookup_due, self._search_due = Every(1.0), Every(TICK_SECONDS / 2)
        self._complaint = ""

    @property
    def awaited(self) -> str:
        names = self._asked or self._addresses
        return self._complaint or self._finder.awaited(
            [self._addresses[n].for_learner for n in names]
        )

    def connected(self) -> list[str]:
        """Returns the connected shards, and waits a moment if there is none."""
        if self._lookup_due():
            self._find()
        if not (names := [name for name, each in self._requesters.items() if each.connected]):
            self._search()
            time.sleep(0.01)
        return names

    def ask(self, requests: Mapping[str, Request]) -> None:
        self._asked = [n for n in requests if self._requesters[n].send(encode(requests[n]), 0)]

    def replies(self) -> list[Reply] | None:
        """Returns the replies to the last `ask`, or None while a living shard has yet to send."""
        while self._asked:
            requester = self._requesters[self._asked[0]]
            if (data := requester.receive(_WAIT_SECONDS)) is not None:
                self._take(data)
            elif requester.expecting and requester.connected:
                self._search()
                return None
            del self._asked[0]
        replies, self._replies = self._replies, []
        return replies

    def close(self) -> None:
        for requester in self._requesters.values():
            requester.close()

    def _take(self, data: memoryview) -> None:
        try:
            reply = decode(Reply, data)
            self._complaint = reply.refusal
        except MessageError as error:
            self._complaint = f"a sound reply from the replay ({error})"
        if not self._complaint:
            self._replies.append(reply)

    def _search(self) -> None:
        if self._search_due():
            self._find()

    def _find(self) -> None:
        found = self._finder.find(self._run_id)
        self._addresses = found or self._addresses  # the store may be away
        for name in self._requesters.keys() - self._addresses.keys():
            self._requesters.pop(name).close()
        for name in self._addresses.keys() - self._requesters.keys():
            self._requesters[name] = Requester(self._addresses[name].for_learner, self._finder.key)
        self._asked = [name for name in self._asked if name in self._addresses]
