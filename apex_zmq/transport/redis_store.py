"""Keeps the values that a run's processes share on a Redis server. Every value expires."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from apex_zmq.errors import ConfigError
from apex_zmq.transport.store import StoreError

ACL_RULES = (
    "~apex:* +get +mget +set +append +del +expire +sadd +srem +smembers +multi +exec +eval +select"
)

_CLUSTER_REPLIES = ("MOVED", "ASK", "CROSSSLOT", "CLUSTERDOWN", "SELECT is not allowed in cluster")
# How a refusal reads in a transaction, and from a server with rename-command.
_REFUSALS = ("NOPERM", "EXEC without MULTI", "unknown command")
_TIMEOUT_SECONDS = 3.0
_PIECE_BYTES = 1 << 20  # the time-out covers a whole write, so a large value goes in pieces
_CLAIM = """
local owner = redis.call('GET', KEYS[1])
if owner and owner ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""


class RedisStore:
    def __init__(self, url: str, run: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme != "unix" and "@" in parts.path + parts.fragment:
                raise ValueError  # a password that the parser would take for the address
            self._redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),  # callers come back soon enough
            )
            pool = self._redis.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # checks the options; connects later
        except (ValueError, TypeError, redis.RedisError):
            # Neither the URL nor the parser's words are shown: they may hold a password.
            raise ConfigError(
                "--redis: expected a URL such as redis://host:6379, rediss://... or unix://..., "
                "with only redis-py's options, and any / ? # or % in a password percent-encoded"
            ) from None
        self._where = pool.connection_kwargs
        self._was_let_in = False
        self._allowed: set[str] = set()  # commands that have worked
        address = f"{self._where.get('host', 'localhost')}:{self._where.get('port', 6379)}"
        self.name = f"Redis at {self._where.get('path', address)}"
        self._prefix = f"apex:{quote(run, safe='')}:"

    @property
    def tcp_address(self) -> tuple[str, int] | None:
        if "path" in self._where:
            return None
        return self._where.get("host", "localhost"), self._where.get("port", 6379)

    def put(self, key: str, value: bytes, ttl_seconds: float) -> None:
        key, ttl = self._prefix + key, _milliseconds(ttl_seconds)
        if len(value) <= _PIECE_BYTES:
            with self._calling("SET"):
                self._redis.set(key, value, px=ttl)
            return
        with self._calling("MULTI", "SET", "APPEND", "EXEC"), self._redis.pipeline() as pipeline:
            pipeline.set(key, b"", px=ttl)
            for start in range(0, len(value), _PIECE_BYTES):
                pipeline.append(key, memoryview(value)[start : start + _PIECE_BYTES])
            pipeline.execute()

    def put_all(self, values: Mapping[str, bytes], ttl_seconds: float) -> None:
        with self._calling("SET"), self._redis.pipeline(transaction=False) as pipeline:
            for key, value in values.items():
                pipeline.set(self._prefix + key, value, px=_milliseconds(ttl_seconds))
            pipeline.execute()

    def get(self, key: str) -> bytes | None:
        with self._calling("GET"), self._clearing_other_types(self._prefix + key):
            value: bytes | None = self._redis.get(self._prefix + key)
            return value
        return b""

    def delete(self, key: str) -> None:
        with self._calling("DEL"):
            self._redis.delete(self._prefix + key)

    def claim(self, key: str, owner: bytes, ttl_seconds: float) -> bool:
        key, ttl = self._prefix + key, _milliseconds(ttl_seconds)
        with self._calling("EVAL", "GET", "SET"), self._clearing_other_types(key):
            return bool(self._redis.eval(_CLAIM, 1, key, owner, ttl))
        return False

    def enlist(self, roster: str, member: str, value: bytes, ttl_seconds: float) -> None:
        # A set lists the members, since a scan would walk every key of a shared server.
        index, ttl = self._prefix + roster, _milliseconds(ttl_seconds)
        with self._calling("SET", "SADD", "EXPIRE"), self._clearing_other_types(index):
            key, pipeline = f"{index}:{member}", self._redis.pipeline(transaction=False)
            pipeline.set(key, value, px=ttl).sadd(index, key).expire(index, 3600).execute()

    def members(self, roster: str) -> list[bytes]:
        keys = []
        with self._calling("SMEMBERS"), self._clearing_other_types(self._prefix + roster):
            keys = sorted(self._redis.smembers(self._prefix + roster))
        if not keys:
            return []
        with self._calling("MGET"):
            values = self._redis.mget(keys)
        if gone := [key for key, value in zip(keys, values, strict=True) if value is None]:
            # A read-only user may look at a run too, and leaves the tidying to the roles.
            with self._calling(), suppress(redis.exceptions.NoPermissionError):
                self._redis.srem(self._prefix + roster, *gone)
        return [value for value in values if value is not None]

    @contextmanager
    def _clearing_other_types(self, key: str) -> Iterator[None]:
        """Suppresses the error if another client has put a wrong type, such as a list, at `key`.

        The key is then deleted, since every later call on it would fail too.
        """
        try:
            yield
        except redis.ResponseError as error:
            if "WRONGTYPE" not in str(error).rpartition("caused error: ")[2]:
                raise
            with suppress(redis.exceptions.NoPermissionError):
                self._redis.delete(key)

    @contextmanager
    def _calling(self, *commands: str) -> Iterator[None]:
        """Turns redis-py's errors into StoreError, or into ConfigError where the user must act.

        A refusal of these `commands` is a ConfigError only if they have never worked before.
        """
        try:
            if not self._was_let_in:
                self._try_two_keys()
            yield
            self._was_let_in = True
            self._allowed.update(commands)
        except redis.AuthenticationError:
            if self._was_let_in:  # the server has changed, and may be put right
                raise StoreError("it refuses the password") from None
            raise ConfigError(f"{self.name} wants another password in the --redis URL") from None
        except redis.ResponseError as error:
            # A pipeline's error begins by quoting the command, with its value.
            reason = str(error).rpartition("caused error: ")[2]
            if _is_from_cluster(error):
                raise ConfigError(
                    f"{self.name} is part of a Redis Cluster, which is not supported; use a single "
                    "server (cluster-enabled no)"
                ) from None
            is_refusal = isinstance(error, redis.exceptions.NoPermissionError)
            is_refusal |= any(words in reason for words in _REFUSALS)
            if is_refusal and not self._allowed >= {*commands}:
                raise ConfigError(
                    f"{self.name} does not allow {', '.join(commands)} ({reason[:100]}). Its user "
                    f"needs the ACL rules: {ACL_RULES}"
                ) from None
            raise StoreError(reason) from None
        except (redis.RedisError, OSError) as error:
            raise StoreError(str(error)) from None

    def _try_two_keys(self) -> None:
        """Reads two keys at once, so that a Redis Cluster, which refuses that, is found early."""
        with suppress(redis.exceptions.NoPermissionError):
            self._redis.mget(self._prefix + "a", self._prefix + "b")


def _is_from_cluster(error: Exception) -> bool:
    # Some releases of redis-py leave the error's code in its text, and others give it a class.
    errors = redis.exceptions
    kinds = (errors.AskError, errors.ClusterDownError, errors.ClusterCrossSlotError)
    return isinstance(error, kinds) or str(error).startswith(_CLUSTER_REPLIES)


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
