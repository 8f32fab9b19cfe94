"""Hosts as network namespaces around a bridge, which has one of its own. None has a way out."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

HOSTS = ("redis", "replay", "learner", "actors1", "actors2")


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Network(contextlib.ExitStack):
    def __init__(self, relayed):
        """Only a `relayed` one can lose and delay frames."""
        super().__init__()
        self._relayed = relayed

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._build()
            undo.pop_all()
        return self

    def address(self, host):
        return f"10.77.0.{HOSTS.index(host) + 1}"

    def on(self, host):
        """The words before a command that runs there."""
        return ["ip", "netns", "exec", self._name(host)]

    def plug(self, host, connected):
        """Unplugged, its frames vanish without an error."""
        master = ["master", "switch"] if connected else ["nomaster"]
        self._link("hub", "set", f"port-{host}", *master)

    def impair(self, loss=0.0, delay_seconds=0.0, host=""):
        """Impairs every link, or both directions of one host's."""
        print(loss, delay_seconds, host, file=self._relay.stdin, flush=True)

    def _build(self):
        for host in ("hub", *HOSTS):
            ip("netns", "add", self._name(host))
            self.callback(ip, "netns", "delete", self._name(host))
        self._link("hub", "add", "switch", "up", "type", "bridge")
        if self._relayed:
            relay = [*self.on("hub"), sys.executable, Path(__file__).with_name("relay.py"), *HOSTS]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self._relay = self.enter_context(subprocess.Popen(relay, **pipes))
            self._relay.stdout.readline()
        for host in HOSTS:
            wire, port = f"wire-{host}", f"port-{host}"
            if not self._relayed:
                self._link("hub", "add", wire, "type", "veth", "peer", "name", port)
            self._link("hub", "set", wire, "netns", self._name(host))
            self._link("hub", "set", port, "up", "master", "switch")
            ip("-n", self._name(host), "address", "add", f"{self.address(host)}/24", "dev", wire)
            for device in (wire, "lo"):
                self._link(host, "set", device, "up")

    def _link(self, host, *arguments):
        ip("-n", self._name(host), "link", *arguments)

    def _name(self, host):
        return f"apex-{os.getpid()}-{host}"
