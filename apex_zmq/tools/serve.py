"""`serve`: answer clients with a saved policy's greedy actions."""

import logging
from contextlib import closing

import numpy as np

from apex_zmq.acting.agent import Agent
from apex_zmq.envs.stepping.steppers import Task
from apex_zmq.external.gate import Door
from apex_zmq.external.server import ClientServer
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.system.devices import pick_device
from apex_zmq.system.signals import Interrupt
from apex_zmq.system.threads import torch_threads

log = logging.getLogger(__name__)


def serve(saved: Checkpoint, door: Door, clients: int, device: str, interrupt: Interrupt) -> None:
    """Serves until a signal comes. Clients then wait for a server, as they do for an actor."""
    config, spaces = saved.config, saved.spaces
    agent = Agent(ResolvedConfig(config, spaces), clients, pick_device(device, "--device"))
    agent.load(saved.arrays["network"])
    task = Task(config.env, spaces, config.restart.hung_seconds)
    server = ClientServer(door, task, clients, withheld=config.network.critic_only)
    with torch_threads(1), closing(server):
        log.info("taking up to %d clients at %s", clients, server.address)
        lane, nothing = server.training, np.empty(0, np.int64)
        while not interrupt.requested:
            step = lane.step(nothing, nothing)
            agent.correct(lane.executed)
            lane.executed.clear()
            lane.faults.clear()
            if len(step.envs):
                lane.step(step.envs, agent.greedy(step)["action"])
        log.info("refused %d messages and connections", server.refusals)
