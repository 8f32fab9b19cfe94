"""A real server and actor that a test steps by hand, and clients that speak the bare protocol."""

import msgpack
import numpy as np
import zmq

from apex_zmq.actor.actor import Actor
from apex_zmq.envs.stepping.steppers import Task
from apex_zmq.experience.rows import is_step
from apex_zmq.external.gate import Door
from apex_zmq.external.server import ClientServer
from apex_zmq.transport.records import ActorAssignment
from tests.pipeline import resolve_config
from tests.processes import free_port

COUNTER = {"id": "external", "observation_space": {"type": "Box", "shape": [2]}}
COUNTER["action_space"] = {"type": "Discrete", "n": 3}


class Host:
    def __init__(self, overrides=None, key_file=None, clients=4, env=COUNTER):
        self.resolved = resolve_config({"env": env}, overrides)
        config, spaces = self.resolved
        task = Task(config.env, spaces, config.restart.hung_seconds)
        self.server = ClientServer(Door("127.0.0.1", free_port(), key_file), task, clients)
        envs = self.resolved.environments(clients, stepper=self.server.training)
        self.actor = Actor(
            self.resolved, envs, ActorAssignment(index=0, first_env=0, total_envs=clients)
        )
        self.on_step, self._context = lambda: None, zmq.Context()

    def step(self):
        self.actor.step()
        self.on_step()

    def until(self, condition):
        for _ in range(2_000):
            if condition():
                return
            self.step()
        raise AssertionError("it never came true")

    def connect(self):
        socket = self._context.socket(zmq.DEALER)
        socket.linger = 0
        socket.connect(self.server.address)
        return Bare(self, socket)

    def transitions(self):
        """Returns each stored step as its observation, its action and the next observation."""
        found, window = [], self.resolved.algorithm().window
        for chunk in self.actor.finish():
            seen, action, flags = (chunk.columns[k] for k in ("observation", "action", "flags"))
            for env, t in np.argwhere(is_step(flags[:, : -window.after])):
                found.append((seen[env, t].tolist(), action[env, t], seen[env, t + 1].tolist()))
        return found

    def close(self):
        self._context.destroy(linger=0)
        self.server.close()


class Bare:
    def __init__(self, host, socket):
        self.host, self.socket, self.number, self.ticket = host, socket, 0, None

    def send(self, kind, observation, **fields):
        self.number += 1
        usual = {"protocol": 1, "id": self.number, "type": kind, "reward": 1, "ticket": self.ticket}
        self.sent = msgpack.packb(usual | {"observation": observation} | fields)
        self.socket.send(self.sent)

    def receive(self):
        for _ in range(20):
            for _ in range(20):
                if self.socket.poll(1):
                    return msgpack.unpackb(self.socket.recv())
                self.host.step()
            self.socket.send(self.sent)
        raise AssertionError("no answer")

    def call(self, kind, observation, **fields):
        self.send(kind, observation, **fields)
        while (answer := self.receive())["id"] not in (self.number, None):
            pass
        self.ticket = answer.get("ticket")
        return answer
