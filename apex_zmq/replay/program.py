"""A replay process: takes actors' experience over PULL, and serves batches over REP."""

import itertools
import logging
import time
from contextlib import closing
from pathlib import Path

from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.config.schema import Config, ReplaySettings
from apex_zmq.config.validate import parse_config
from apex_zmq.replay.server import ReplayServer
from apex_zmq.replay.shard import make_shard
from apex_zmq.system import watchdog
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.timers import Every
from apex_zmq.transport.addresses import Listening
from apex_zmq.transport.records import FAREWELL_SECONDS, LIVE_SECONDS, Announcement, ReplayAddress
from apex_zmq.transport.sockets import ReplaySockets
from apex_zmq.transport.store_client import StoreClient

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 8  # chunks, before the learner's socket is heard again


def run_replay(
    store: StoreClient,
    interrupt: Interrupt,
    listening: Listening,
    own: ReplaySettings | None,
    snapshots: Path,
) -> None:
    ports = (listening.actor_port, listening.learner_port)
    sockets = ReplaySockets(listening.interface(), *ports, listening.key)
    with closing(sockets), RunWatcher(store, "replay", interrupt) as watcher:
        replay = None
        for run in watcher.runs():
            replay = make_shard(_config(run, own), run.layout, run.lineage, snapshots, replay)
            host = listening.advertised_host(store.backend)
            address = ReplayAddress(
                run_id=run.run_id,
                replay_id=replay.id,
                for_actors=f"tcp://{host}:{sockets.actor_port}",
                for_learner=f"tcp://{host}:{sockets.learner_port}",
            )
            log.info(
                "actors send to %s; the learner asks %s", address.for_actors, address.for_learner
            )
            _serve(ReplayServer(replay, store, address), sockets, watcher)
        if replay:
            replay.save()


def _config(run: Announcement, own: ReplaySettings | None) -> Config:
    config = parse_config(run.config)
    given = own.model_dump(include={"capacity"}, exclude_unset=True) if own else {}
    return config.model_copy(update={"replay": config.replay.model_copy(update=given)})


def _serve(server: ReplayServer, sockets: ReplaySockets, watcher: RunWatcher) -> None:
    def turn() -> None:
        watcher.wait("actors or the learner")
        delivery, request = sockets.receive(0.05)
        if delivery or request:
            watcher.activity.work()
        if delivery:
            server.take(delivery)
        if delivery and not request:  # those that wait behind it share its write of receipts
            for delivery in itertools.islice(iter(sockets.waiting_delivery, []), _MOST_AT_ONCE):
                server.take(delivery)
        if request:
            sockets.reply(server.answer(request))
            watchdog.progress()
        server.post_receipts()
        server.replay.run_periodic_tasks()

    counts_due, records_due = Every(1.0), Every(LIVE_SECONDS / 3)
    while watcher.following:
        if records_due():
            server.repeat_records()
        if counts_due():
            watcher.details = {"counts": server.replay.counts}
        turn()
    deadline = time.monotonic() + FAREWELL_SECONDS
    while watcher.stop and time.monotonic() < deadline and _actors_remain(watcher.store):
        turn()  # for their last steps
    watcher.details = {"counts": server.replay.counts}


def _actors_remain(store: StoreClient) -> bool:
    return any(status.progress and not status.left for status in store.statuses())
