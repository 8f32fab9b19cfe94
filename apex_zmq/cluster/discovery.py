"""Discovery: how the actors and the learner find the replay's shards."""

from apex_zmq.errors import ConfigError
from apex_zmq.transport.keys import Key, fingerprint_of
from apex_zmq.transport.records import ReplayAddress
from apex_zmq.transport.store_client import StoreClient


class ReplayFinder:
    """Finds the shards of a run.

    A key that differs from the replay's is this role's mistake, unless it has fitted before.
    """

    def __init__(self, store: StoreClient, key: Key | None) -> None:
        self.store = store
        self.key = key
        self._mismatch = ""
        self._has_fitted = False

    def find(self, run_id: str) -> dict[str, ReplayAddress]:
        """Returns the shards' addresses by their ids.

        A dead shard is listed for a few more seconds.
        """
        listed = [each for each in self.store.members(ReplayAddress) if each.run_id == run_id]
        fitting = {e.replay_id: e for e in listed if e.key_fingerprint == fingerprint_of(self.key)}
        self._has_fitted |= bool(fitting)
        self._mismatch = ""
        if listed and not fitting:
            theirs, ours = (
                f"the key {fingerprint}" if fingerprint else "no key"
                for fingerprint in (listed[0].key_fingerprint, fingerprint_of(self.key))
            )
            self._mismatch = f"the replay has {theirs}, and this role has {ours}"
            if not self._has_fitted:
                raise ConfigError(f"{self._mismatch}; give every role the same --key-file")
        return fitting

    def awaited(self, addresses: list[str]) -> str:
        """Returns the message for a role that cannot reach these addresses."""
        if self._mismatch:
            return f"a replay with its key ({self._mismatch})"
        return f"the replay at {', '.join(addresses)}" if addresses else "the replay"
