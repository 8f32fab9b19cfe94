"""Where the replay listens, and which address it gives the actors and the learner."""

import ipaddress
import socket
from dataclasses import dataclass

from apex_zmq.errors import ConfigError
from apex_zmq.transport.keys import Key
from apex_zmq.transport.redis_store import RedisStore
from apex_zmq.transport.store import Store


@dataclass(frozen=True)
class Listening:
    bind: str = "127.0.0.1"
    advertise: str | None = None
    actor_port: int = 0
    learner_port: int = 0
    insecure: bool = False
    key: Key | None = None

    def interface(self) -> str:
        """Returns the IPv4 address to bind. Beyond loopback it needs a secret key or `insecure`."""
        try:
            address = socket.gethostbyname(self.bind)
        except (OSError, UnicodeError):
            raise ConfigError(f"--bind {self.bind}: not an IPv4 address or a known host") from None
        if not ipaddress.ip_address(address).is_loopback and not (self.key or self.insecure):
            raise ConfigError(
                f"--bind {self.bind} lets anyone who reaches this host insert and read "
                "experience. Make a key with `apex-zmq keygen FILE` and give every role "
                "--key-file, or add --insecure if you trust the network."
            )
        return address

    def advertised_host(self, store: Store) -> str:
        """Returns the host that others connect to. For 0.0.0.0, the address that reaches Redis."""
        if self.advertise:
            return self.advertise
        if (interface := self.interface()) != "0.0.0.0":
            return interface
        redis = store.tcp_address if isinstance(store, RedisStore) else None
        if redis is None:
            return "127.0.0.1"
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            try:
                probe.connect(redis)  # picks a route; sends nothing
            except OSError as error:
                raise ConfigError(f"no IPv4 route to Redis ({error}); give --advertise") from None
            return str(probe.getsockname()[0])
