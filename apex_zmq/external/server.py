"""Follows each client's episode, so that only steps which truly follow each other are joined.

Each answer carries a new ticket, which the client's next step must show. Any other step cannot be
trusted to follow that answer's action. Its episode is then cut, as at a time limit, and goes on as
a new, partial one, which is learnt from but not scored.
"""

import logging
import secrets
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from apex_zmq.envs.stepping.checks import find_glitches
from apex_zmq.envs.stepping.steppers import Fault, Task
from apex_zmq.experience.rows import FINAL, FIRST, LIFE_LOST, Step
from apex_zmq.external import protocol
from apex_zmq.external.gate import Arrival, Door, Gate
from apex_zmq.external.lanes import Lane
from apex_zmq.external.protocol import Protocol, Request
from apex_zmq.system import watchdog
from apex_zmq.system.timers import Every

log = logging.getLogger(__name__)

MOST_STRIKES = 50  # a second: messages that are refused, repeated, or cut an episode short
_WAIT_SECONDS = 0.05
_UNKNOWN = "this episode began elsewhere, as before a restart, so it is not scored"


@dataclass(eq=False)
class _Client:
    peer: bytes
    descriptor: int
    seat: int | None = None  # its slot in training, which it keeps between episodes
    lane: Lane | None = None  # of its episode under way
    slot: int = 0  # in that lane
    number: int | None = None  # the id of its latest request
    request: Request | None = None  # that request, until it is answered
    answer: bytes = b""  # to that request
    ticket: int | None = None  # in that answer
    notice: str = ""  # for the next answer
    lives: float = 0
    heard_at: float = 0.0
    has_queued: bool = False  # for a seat
    strikes: int = 0  # in this second


class ClientServer:
    """`training` gets every episode, except those that begin while `evaluation` wants one."""

    def __init__(
        self,
        door: Door,
        task: Task,
        most_clients: int,
        withheld: tuple[str, ...] = (),
        ports: int = 1,
    ) -> None:
        self._task, self._protocol = task, Protocol(task.settings, task.spaces, withheld)
        self._gate = Gate(door, self._protocol.most_bytes, ports)
        self.address = self._gate.address
        self.training = Lane(task, most_clients, self._answer_slot)
        self.evaluation = Lane(task, most_clients, self._answer_slot)
        self.training.receive = self._receive
        self._clients: dict[bytes, _Client] = {}
        self._playing: dict[tuple[Lane, int], _Client] = {}
        self._free = set(range(most_clients))  # seats
        self._later: dict[bytes, Arrival] = {}  # a client's second message in one turn
        self._tickets = secrets.randbits(48)  # so that none of an earlier server's fits
        self.refusals = 0  # messages and connections that have been turned away
        self._second_due, self._warning_due = Every(1.0), Every(10.0)

    @property
    def clients(self) -> int:
        return self.training.count - len(self._free)

    def say_ended(self) -> None:
        """Tells every client that the run is over, also one whose first call has only just come."""
        arrivals, _ = self._gate.receive(0, 4 * self.training.count)
        for peer in {*self._clients, *(arrival.peer for arrival in arrivals)}:
            self._gate.send(peer, protocol.ENDED)

    def close(self) -> None:
        self._gate.close()

    def _receive(self) -> None:
        watchdog.beat()
        self._take_released()
        is_idle = not (self._later or self.training.rows)
        arrivals, ended = self._gate.receive(_WAIT_SECONDS * is_idle, len(self._clients) + 8)
        arrivals, self._later, now = [*self._later.values(), *arrivals], {}, time.monotonic()
        if ended:
            self._drop_ended(ended, arrivals)
        heard: dict[_Client, Request | None] = {}
        for arrival in arrivals:
            if not (client := self._clients.get(arrival.peer)):
                client = self._clients[arrival.peer] = _Client(arrival.peer, arrival.descriptor)
            client.heard_at = now
            if client.strikes >= MOST_STRIKES:
                self.refusals += 1
            elif client in heard or client.request:
                client.strikes += arrival.peer in self._later
                self._later[arrival.peer] = arrival
            else:
                heard[client] = self._read(client, arrival.data)
        self._admit({client: request for client, request in heard.items() if request})
        if self._second_due():
            self._drop_silent(now)

    def _read(self, client: _Client, data: memoryview | None) -> Request | None:
        """Returns a client's new request. It answers a repeated or a bad one itself."""
        number = None
        try:
            if data is None:
                raise ValueError("a message of several frames")
            fields = self._protocol.unpack(data)
            if (number := fields["id"]) == client.number:
                client.strikes += 1
                self._gate.send(client.peer, client.answer)
                return None
            client.number = number
            return self._protocol.read(fields)
        except Exception as error:  # whatever it is, it must cost only this client
            client.number = number
            self._refuse(client, f"{error}"[:500])
            return None

    def _admit(self, requests: dict[_Client, Request]) -> None:
        if not requests:
            return
        observation, reward, flags, *_ = zip(*requests.values(), strict=True)
        columns: Any = map(np.array, (observation, reward, flags, range(len(requests)), ()))
        glitches = find_glitches(self._task.spaces, Step(*columns))
        for row, (client, request) in enumerate(requests.items()):
            if client.seat is None and not (self._free or client.has_queued):
                # Its own earlier connection may be about to end. It will ask again.
                client.number, client.has_queued = None, True
            elif client.seat is None and not self._free:
                self._refuse(
                    client, f"a call when all {self.training.count} places for clients are taken"
                )
            elif row in glitches:
                self._refuse(client, glitches[row])
            else:
                self._follow(client, request)

    def _follow(self, client: _Client, request: Request) -> None:
        """Adds a request to the client's episode, or to a new one."""
        if client.seat is None:
            self._free.remove(seat := min(self._free))
            client.seat = seat
        is_reset = bool(request.flags & FIRST)
        if client.lane and (is_reset or request.ticket != client.ticket):
            client.strikes += 1
            self._cut(client, "began anew in mid-episode" if is_reset else "missed an answer")
        client.request = request
        if client.lane:
            self._continue(client, client.lane, request)
        else:
            client.notice = client.notice or _UNKNOWN * (not is_reset)
            if not request.flags & FINAL:
                self._begin(client, request, is_whole=is_reset)
        client.lives = request.lives
        if request.flags & FINAL:
            self._leave_lane(client)
            self._answer(client, None)

    def _begin(self, client: _Client, request: Request, *, is_whole: bool) -> None:
        assert client.seat is not None
        lane, slot = self.training, client.seat
        if is_whole and self.evaluation.wanted:
            lane, slot = self.evaluation, self.evaluation.wanted.pop()
        client.lane, client.slot, self._playing[lane, slot] = lane, slot, client
        assert lane.is_partial is not None
        lane.is_partial[slot] = not is_whole
        lane.rows[slot] = request._replace(reward=0.0, flags=FIRST)

    def _continue(self, client: _Client, lane: Lane, request: Request) -> None:
        if self._task.settings.life_loss_terminal and request.lives < client.lives:
            request = request._replace(flags=request.flags | LIFE_LOST)
        if request.executed is not None:
            lane.executed[client.slot] = request.executed
        lane.rows[client.slot] = request

    def _answer_slot(self, lane: Lane, slot: int, action: Any) -> None:
        if (client := self._playing.get((lane, slot))) and client.request:
            self._answer(client, action)

    def _answer(self, client: _Client, action: Any) -> None:
        assert client.request
        assert client.number is not None
        self._tickets = client.ticket = self._tickets + 1
        said = (client.number, client.ticket, action, client.notice)
        client.answer = protocol.answer(*said, as_arrays=client.request.wants_arrays)
        client.request, client.notice = None, ""
        self._gate.send(client.peer, client.answer)

    def _refuse(self, client: _Client, cause: str) -> None:
        self.refusals += 1
        client.strikes += 1
        self._cut(client, f"sent {cause}")
        if client.strikes >= MOST_STRIKES:
            cause += f", and over {MOST_STRIKES} such messages in a second, so the rest are dropped"
        client.answer, client.notice = protocol.refusal(client.number, f"you sent {cause}"), ""
        self._gate.send(client.peer, client.answer)
        if self._warning_due():
            log.warning(
                "refused a client (%d refusals so far), which sent %s", self.refusals, cause
            )

    def _cut(self, client: _Client, cause: str) -> None:
        """Ends a client's episode, if it has one, at the latest observation that was accepted."""
        if client.lane:
            client.lane.faults.append(Fault(client.slot, f"client {cause}"))
            client.notice = f"an episode was cut and not scored, since this client {cause}"
            self._leave_lane(client)

    def _leave_lane(self, client: _Client) -> None:
        if client.lane:
            del self._playing[client.lane, client.slot]
        client.lane = None

    def _take_released(self) -> None:
        """Moves the episodes that evaluation has given up to training."""
        while self.evaluation.released:
            slot = self.evaluation.released.pop()
            if client := self._playing.get((self.evaluation, slot)):
                self._leave_lane(client)
                self.evaluation.rows.pop(slot, None)
                client.notice = "evaluation has given this episode up, so it is not scored"
                if client.request:
                    self._begin(client, client.request, is_whole=False)

    def _unseat(self, client: _Client, cause: str) -> None:
        self._cut(client, cause)
        if client.seat is not None:
            self._free.add(client.seat)
        client.seat = client.request = None

    def _drop_ended(self, descriptors: list[int], arrivals: list[Arrival]) -> None:
        """Forgets the clients whose connections have ended, and their last messages.

        A new connection may have one of those descriptors already. Its client will ask again.
        """
        # ZeroMQ ends a connection unheard if it lacks the key, or begins with a huge message.
        heard = {each.descriptor for each in self._clients.values()} | {
            x.descriptor for x in arrivals
        }
        self.refusals += sum(descriptor not in heard for descriptor in descriptors)
        for client in [each for each in self._clients.values() if each.descriptor in descriptors]:
            self._unseat(client, "lost its connection")
            del self._clients[client.peer]
        arrivals[:] = [each for each in arrivals if each.descriptor not in descriptors]

    def _drop_silent(self, now: float) -> None:
        limit = self._task.hung_seconds
        for client in [*self._clients.values()]:
            client.strikes = 0
            if now - client.heard_at > limit:
                self._unseat(client, f"was silent for over {limit:g} s (restart.hung_seconds)")
