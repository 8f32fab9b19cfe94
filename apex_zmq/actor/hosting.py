"""What an actor does besides acting when its environments are clients."""

import logging
import sys

from apex_zmq.actor.actor import Actor
from apex_zmq.actor.client_evaluation import ClientEvaluation
from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.envs.stepping.steppers import Task
from apex_zmq.external.gate import Door
from apex_zmq.external.server import ClientServer
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.system.background import Background
from apex_zmq.transport.records import Parameters

log = logging.getLogger(__name__)

_SWITCH_SECONDS = 0.0005  # for which a thread that talks to Redis may keep a client waiting


class Hosting:
    def __init__(self, resolved: ResolvedConfig, watcher: RunWatcher) -> None:
        config, self._watcher = resolved.config, watcher
        actors, task = config.actors, Task(config.env, resolved.spaces, config.restart.hung_seconds)
        door = Door(actors.bind, actors.port, actors.key_file)
        self.server = ClientServer(door, task, actors.envs, ports=actors.count)
        self._evaluation = None
        if config.evaluation.episodes:
            self._evaluation = ClientEvaluation(resolved, self.server.evaluation)
        self._awaited = f"clients at {self.server.address}"
        sys.setswitchinterval(_SWITCH_SECONDS)
        log.info("taking up to %d %s", actors.envs, self._awaited)

    @property
    def status(self) -> dict[str, int]:
        return {"clients": self.server.clients, "client_refusals": self.server.refusals}

    def take_turn(self, actor: Actor, parameters: Parameters | None) -> None:
        """Lets evaluation act. Call it after each of the actor's steps."""
        watcher = self._watcher
        watcher.activity.wait("" if actor.is_awaited else self._awaited)
        actor.expect_clients(self.server.clients)
        if not self._evaluation:
            return
        faults = self._evaluation.envs.faults
        if evaluation := self._evaluation.take_turn():
            log.info(
                "after %d updates: %.2f", evaluation.parameters.version, evaluation.scores.mean
            )
            Background(lambda: watcher.store.post(evaluation, watcher.activity.id))  # type: ignore[arg-type]
        if new := self._evaluation.envs.faults - faults:
            actor.envs.faults += new
            actor.envs.latest_fault = self._evaluation.envs.latest_fault
        if parameters and not actor.is_awaited:
            self._evaluation.offer(parameters, actor.env_steps)

    def close(self) -> None:
        if self._watcher.stop:
            self.server.say_ended()
        self.server.close()
