"""Chooses an actor's device, environments and processes from what is free on its host."""

import os
import socket
from pathlib import Path

from apex_zmq.fitting.choices import fit_actors, with_count
from apex_zmq.fitting.hardware import Hardware
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.system.resources import SIBLINGS
from apex_zmq.transport.store_client import StoreClient


def fit_to_host(resolved: ResolvedConfig, store: StoreClient) -> tuple[ResolvedConfig, int]:
    """Returns the config with unset `actors.*` keys chosen, and how many actor processes to run.

    The number is above 1 only for an actor that is alone on its host. If a user starts several, by
    hand or with `--processes`, each gets 1 and a share of the host.
    """
    if not any(key.startswith("actors.") for key in resolved.open_keys):
        return resolved, 1
    here = [
        status.role
        for status in store.statuses()
        if status.host == socket.gethostname()
        and not status.left
        and status.pid != os.getpid()
        and Path(f"/proc/{status.pid}").exists()
    ]
    hardware = Hardware.here()._replace(has_learner="learner" in here)
    count = max(1 + here.count("actor"), int(os.environ.get(SIBLINGS, 1)))
    if count > 1 or SIBLINGS in os.environ or "actors.count" not in resolved.open_keys:
        return fit_actors(with_count(resolved, count), hardware), 1
    resolved = fit_actors(resolved, hardware)
    return resolved, resolved.config.actors.count
