"""The store on a Redis server."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from apex_zmq.errors import ConfigError
from apex_zmq.transport.store import StoreError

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
        self._where, self._was_let_in = pool.connection_kwargs, False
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
        with self._calling():
            if len(value) <= _PIECE_BYTES:
                self._redis.set(key, value, px=ttl)
                return
            with self._redis.pipeline(transaction=True) as pipeline:
                pipeline.set(key, b"", px=ttl)
                for start in range(0, len(value), _PIECE_BYTES):
                    pipeline.append(key, memoryview(value)[start : start + _PIECE_BYTES])
                pipeline.execute()

    def put_all(self, values: Mapping[str, bytes], ttl_seconds: float) -> None:
        with self._calling(), self._redis.pipeline(transaction=False) as pipeline:
            for key, value in values.items():
                pipeline.set(self._prefix + key, value, px=_milliseconds(ttl_seconds))
            pipeline.execute()

    def get(self, key: str) -> bytes | None:
        with self._calling():
            value: bytes | None = self._redis.get(self._prefix + key)
            return value

    def delete(self, key: str) -> None:
        with self._calling():
            self._redis.delete(self._prefix + key)

    def claim(self, key: str, owner: bytes, ttl_seconds: float) -> bool:
        with self._calling():
            ttl = _milliseconds(ttl_seconds)
            return bool(self._redis.eval(_CLAIM, 1, self._prefix + key, owner, ttl))

    def enlist(self, group: str, member: str, value: bytes, ttl_seconds: float) -> None:
        # A set lists the members, since a scan would walk every key of a shared server.
        index, ttl = self._prefix + group, _milliseconds(ttl_seconds)
        with self._calling(), self._redis.pipeline(transaction=False) as pipeline:
            key = f"{index}:{member}"
            pipeline.set(key, value, px=ttl).sadd(index, key).expire(index, 3600).execute()

    def members(self, group: str) -> list[bytes]:
        with self._calling():
            keys = sorted(self._redis.smembers(self._prefix + group))
            values = self._redis.mget(keys) if keys else []
            if gone := [key for key, value in zip(keys, values, strict=True) if value is None]:
                self._redis.srem(self._prefix + group, *gone)
            return [value for value in values if value is not None]

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
            self._was_let_in = True
        except redis.AuthenticationError:
            if self._was_let_in:  # the server has changed, and may be put right
                raise StoreError("it refuses the password") from None
            raise ConfigError(f"{self.name} wants another password in the --redis URL") from None
        except redis.ResponseError as error:
            # A pipeline's error begins by quoting the command, with its value.
            raise StoreError(str(error).rpartition("caused error: ")[2]) from None
        except (redis.RedisError, OSError) as error:
            raise StoreError(str(error)) from None


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
