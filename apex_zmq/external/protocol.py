"""The public messages between clients and an actor or `serve`. docs/protocol.md describes them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np

from apex_zmq.config.environment import EnvSettings
from apex_zmq.envs.building.masks import MaskReader
from apex_zmq.envs.stepping.checks import as_number, info_numbers
from apex_zmq.envs.stepping.steppers import EXECUTED, encode_executed
from apex_zmq.experience.rows import FIRST, TERMINATED, TRUNCATED
from apex_zmq.spaces.masks import KEY
from apex_zmq.spaces.observations import parts_of
from apex_zmq.spaces.policy_encoder import PolicyEncoder
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.transport.codec import pack_array, unpack_array

VERSION = 1
MOST_DEPTH = 16  # of maps and arrays within each other
_SPARE_BYTES, _BYTES_PER_NUMBER = 1 << 16, 10  # msgpack's longest number, and a list's header

_pack = msgpack.Packer(default=pack_array).pack  # making one costs more than packing an answer
ENDED = _pack({"ended": True})


class Request(NamedTuple):
    """One call of a client, checked."""

    observation: np.ndarray  # as stored
    reward: float
    flags: int
    info: Sequence[float]  # the info metrics
    lives: float
    ticket: Any  # of the answer whose action led here
    executed: np.ndarray | None  # as stored, if that was another action
    wants_arrays: bool


class Protocol:
    """Reads requests for some spaces. Its methods raise ValueError for what a client got wrong."""

    def __init__(self, settings: EnvSettings, spaces: Spaces, withheld: Sequence[str] = ()) -> None:
        """The parts of an observation that are `withheld` from the policy are not asked for."""
        self._spaces, self._metrics = spaces, settings.metrics
        self._encoder = PolicyEncoder(spaces.observation, withheld)
        self._mask = None
        if settings.action_mask in ("info", "method"):
            self._mask = MaskReader(settings.id, spaces.action)
        numbers = sum(math.prod(part.leaf.shape) for part in parts_of(spaces.observation))
        self.most_bytes = _SPARE_BYTES + _BYTES_PER_NUMBER * numbers

    def unpack(self, data: memoryview) -> dict[str, Any]:
        """Returns a message's fields, of which only `id` is checked."""
        if len(data) > self.most_bytes:
            raise ValueError(f"a message of {len(data):,} bytes; the limit is {self.most_bytes:,}")
        try:
            fields = msgpack.unpackb(data, ext_hook=unpack_array, strict_map_key=False)
        except Exception as error:  # msgpack and NumPy raise many kinds for bad bytes
            raise ValueError(f"no valid msgpack ({error!r:.80})") from None
        if not isinstance(fields, dict) or type(fields.get("id")) is not int:
            raise ValueError("a message that is no map with an integer id")
        return fields

    def read(self, fields: dict[str, Any]) -> Request:
        _expect_shallow(fields)
        if type(version := fields.get("protocol")) is not int or version != VERSION:
            raise ValueError(f"the protocol version {version!r:.20}; this is {VERSION}")
        kind, info = fields.get("type"), _or(fields.get("info"), {})
        if not (isinstance(kind, str) and kind in ("reset", "step") and isinstance(info, dict)):
            raise ValueError("a message whose type is not reset or step, or whose info is no map")
        reward, flags, executed = 0.0, FIRST, None
        if kind == "step":
            reward, flags = float(as_number(fields.get("reward"), "reward")), 0
            for name, flag in (("terminated", TERMINATED), ("truncated", TRUNCATED)):
                flags |= flag if as_number(_or(fields.get(name), False), f"{name} flag") else 0
            if info.get(EXECUTED) is not None:
                executed = encode_executed(self._spaces, info[EXECUTED])
        observation = self._with_mask(fields.get("observation"), info, has_ended=flags > FIRST)
        return Request(
            self._encoder.encode([observation])[0],
            reward,
            flags,
            info_numbers(info, self._metrics) if self._metrics else (),
            as_number(_or(info.get("lives"), 0), "lives"),
            fields.get("ticket") if type(fields.get("ticket")) is int else None,
            executed,
            fields.get("arrays") is True,
        )

    def _with_mask(self, observation: Any, info: dict[str, Any], *, has_ended: bool) -> Any:
        if self._mask is None or (isinstance(observation, Mapping) and KEY in observation):
            return observation
        if info.get(KEY) is None and not has_ended:
            raise ValueError(f"no {KEY} in the info")
        return {"observation": observation, KEY: self._mask.read(info.get(KEY))}


def answer(number: int, ticket: int, action: Any, notice: str, *, as_arrays: bool) -> bytes:
    """Returns the answer to the request with the id `number`. The action is None at an end."""
    fields = {"id": number, "ticket": ticket, "action": _plain(action, as_arrays)}
    return _pack(fields | {"notice": notice} if notice else fields)


def refusal(number: int | None, cause: str) -> bytes:
    return _pack({"id": number, "error": cause})


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value


def _plain(action: Any, as_arrays: bool) -> Any:
    if isinstance(action, np.generic) or (isinstance(action, np.ndarray) and not as_arrays):
        return action.tolist()
    if isinstance(action, dict):
        return {key: _plain(part, as_arrays) for key, part in action.items()}
    return [_plain(part, as_arrays) for part in action] if isinstance(action, tuple) else action


def _expect_shallow(fields: dict[str, Any]) -> None:
    level: list[Any] = [fields]
    for _ in range(MOST_DEPTH):
        inner = (x for each in level for x in (each.values() if type(each) is dict else each))
        if not (level := [x for x in inner if type(x) in (dict, list)]):
            return
    raise ValueError(f"a message that nests more than {MOST_DEPTH} deep")
