"""A run with each role on a host of its own, a key, and a Redis password."""

import contextlib
import secrets
import tempfile
import time
from pathlib import Path

from apex_zmq.transport.keys import Key
from benchmarks.faults.network import Network
from tests.processes import ROOT, Shell, latest, wait_for, wait_to_train

HOST_OF = {
    "redis": "redis",
    "replay": "replay",
    "learner": "learner",
    "actor-a": "actors1",
    "actor-b": "actors2",
    "evaluator": "actors2",
}
ENDLESS = "stop={eval_return: null, env_steps: null, seconds: 7200}"


class Cluster:
    def __init__(self, network, shell, learner_arguments):
        self.network, self.shell, self.roles = network, shell, {}
        self.run_dir, self.key_file = shell.folder / "run", shell.folder / "key"
        Key.create(self.key_file)
        self._password, self._learner_arguments = secrets.token_hex(), learner_arguments

    def start(self, role, *more):
        """A learner that has run before is resumed."""
        if role == "redis":
            settings = self.shell.folder / "redis.conf"
            settings.write_text(f'requirepass {self._password}\nsave ""\n')
            command = ["redis-server", settings]
        elif role == "learner":
            given = ["--resume"] if role in self.roles else self._learner_arguments
            command = [ROOT / "bin/learner", f"--run-dir={self.run_dir}", *given]
        elif role == "replay":
            command = [ROOT / "bin/replay", "--bind=0.0.0.0"]
        else:
            command = [ROOT / "bin" / role.partition("-")[0]]
        self.roles[role] = self.run(HOST_OF[role], [*command, *more])

    def run(self, host, command, **variables):
        url = f"redis://:{self._password}@{self.network.address('redis')}"
        env = {"APEX_REDIS": url, "APEX_KEY_FILE": str(self.key_file), **variables}
        return self.shell.start([*self.network.on(host), *command], env)

    def seconds_to_train(self, *roles):
        """Until the learner has heard from these roles, actors' steps included, and trains on."""
        began = time.monotonic()
        for role in set(roles) - {"redis"}:
            group, pid = "actors" if "actor" in role else "roles", self.roles[role].process.pid
            wait_for(
                lambda g=group, p=pid: p in [m["pid"] for m in latest(self.run_dir).get(g, [])]
            )
        wait_to_train(self.run_dir)
        for name, command in self.roles.items():
            assert command.process.poll() is None, f"{name} has exited:\n{command.stderr}"
        return time.monotonic() - began

    def per_second(self, counter, seconds):
        before, began = latest(self.run_dir)[counter], time.monotonic()
        time.sleep(seconds)
        return (latest(self.run_dir)[counter] - before) / (time.monotonic() - began)


@contextlib.contextmanager
def cluster(config, *sets, roles=HOST_OF, relayed=False):
    sets = [f"--set={each}" for each in (ENDLESS, "learner.metrics_seconds=0.25", *sets)]
    with (
        tempfile.TemporaryDirectory() as scratch,
        Network(relayed) as network,
        contextlib.closing(Shell(Path(scratch))) as shell,
    ):
        started = Cluster(network, shell, [config, *sets])
        for role in roles:
            started.start(role)
        yield started
