"""The replay program, one shard: takes chunks over PULL, and serves batches over REP."""

import itertools
import logging
import time
from contextlib import closing
from pathlib import Path

from apex_zmq import pulse
from apex_zmq.config.schema import Config, ReplaySettings
from apex_zmq.config.validate import parse_config
from apex_zmq.parts.replay import make_replay
from apex_zmq.roles.follower import Follower
from apex_zmq.roles.interrupt import Interrupt
from apex_zmq.roles.replay_desk import ReplayDesk
from apex_zmq.timers import Every
from apex_zmq.transport.addresses import Listening
from apex_zmq.transport.board import Board
from apex_zmq.transport.keys import fingerprint_of
from apex_zmq.transport.notices import FAREWELL_SECONDS, LIVE_SECONDS, Announcement, ReplayAddress
from apex_zmq.transport.sockets import ReplaySockets

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 8  # chunks, before the learner's socket is heard again


def run_replay(
    board: Board,
    interrupt: Interrupt,
    listening: Listening,
    own: ReplaySettings | None,
    snapshots: Path,
) -> None:
    ports = (listening.actor_port, listening.learner_port)
    sockets = ReplaySockets(listening.interface(), *ports, listening.key)
    with closing(sockets), Follower(board, "replay", interrupt) as follower:
        replay = None
        for run in follower.runs():
            replay = make_replay(_config(run, own), run.layout, run.lineage, snapshots, replay)
            host = listening.advertised_host(board.store)
            address = ReplayAddress(
                run_id=run.run_id,
                replay_id=replay.id,
                for_actors=f"tcp://{host}:{sockets.actor_port}",
                for_learner=f"tcp://{host}:{sockets.learner_port}",
                key_fingerprint=fingerprint_of(listening.key),
            )
            log.info(
                "actors send to %s; the learner asks %s", address.for_actors, address.for_learner
            )
            _serve(ReplayDesk(replay, board, address), sockets, follower)
        if replay:
            replay.save()


def _config(run: Announcement, own: ReplaySettings | None) -> Config:
    config = parse_config(run.config)
    given = own.model_dump(include={"capacity"}, exclude_unset=True) if own else {}
    return config.model_copy(update={"replay": config.replay.model_copy(update=given)})


def _serve(desk: ReplayDesk, sockets: ReplaySockets, follower: Follower) -> None:
    def turn() -> None:
        follower.wait("actors or the learner")
        delivery, request = sockets.receive(0.05)
        if delivery or request:
            follower.activity.work()
        if delivery:
            desk.take(delivery)
        if delivery and not request:  # those that wait behind it share its write of receipts
            for delivery in itertools.islice(iter(sockets.waiting_delivery, []), _MOST_AT_ONCE):
                desk.take(delivery)
        if request:
            sockets.reply(desk.answer(request))
            pulse.progress()
        desk.post_receipts()
        desk.replay.keep_house()

    counts_due, notices_due = Every(1.0), Every(LIVE_SECONDS / 3)
    while follower.following:
        if notices_due():
            desk.repeat_notices()
        if counts_due():
            follower.details = {"counts": desk.replay.counts}
        turn()
    deadline = time.monotonic() + FAREWELL_SECONDS
    while follower.stop and time.monotonic() < deadline and _actors_remain(follower.board):
        turn()  # for their last steps
    follower.details = {"counts": desk.replay.counts}


def _actors_remain(board: Board) -> bool:
    return any(status.progress and not status.left for status in board.statuses())
