"""`export` writes a policy as one ONNX graph, from an environment's observation to its action."""

import json
import logging
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from apex_zmq import algorithms
from apex_zmq.algorithms.base import PolicyInput
from apex_zmq.errors import ConfigError, RunError
from apex_zmq.networks.stacking import join
from apex_zmq.networks.weights import load_weights
from apex_zmq.spaces.actions import ActionSpace, BoxActions, DiscreteActions, MixedActions
from apex_zmq.spaces.observations import Composite, Leaf, indices_without, parts_of
from apex_zmq.spaces.spaces import Spaces
from apex_zmq.storage.checkpoint import Checkpoint
from apex_zmq.system.files import write_atomically

_METADATA_VERSION = 1


class _Whole(nn.Module):
    """The policy together with its observation encoding, frame stacking and action decoding.

    Its `state` joins a flag that is 1 once the episode has begun, the earlier frames of the stack,
    and the recurrent state. With `network.critic_only`, it has neither those parts nor a value.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        observation, self._actions = checkpoint.spaces.observation, checkpoint.spaces.action
        self._space = observation.as_floats()  # ONNX cannot read bytes as floats
        spaces = Spaces(observation=self._space, action=self._actions)
        self._algorithm = algorithms.build(checkpoint.config, spaces)
        self.network = self._algorithm.network
        load_weights(self.network, checkpoint.arrays["network"])
        self._earlier = (checkpoint.config.env.frame_stack - 1, *self._space.stored.shape)
        sizes = [math.prod(self._earlier), self._algorithm.state_size]
        self._sizes = [1, *sizes] if sizes[0] else [0, *sizes]
        self._seen = indices_without(observation, checkpoint.config.network.critic_only)
        self._has_value = not checkpoint.config.network.critic_only
        seen = [parts_of(observation)[index] for index in self._seen]
        self.examples = {part.name or "observation": _example(part.leaf) for part in seen}
        nest = self._actions.nest
        actions = [f"action.{part.name}" for part in nest.parts] if nest else ["action"]
        self.outputs = [*actions, "value"] if self._has_value else actions
        if any(sizes):
            for name in {"reward", "state"} & self.examples.keys():  # parts with these names
                self.examples = {
                    f"observation.{k}" if k == name else k: v for k, v in self.examples.items()
                }
            self.examples |= {"state": torch.zeros(2, sum(self._sizes)), "reward": torch.zeros(2)}
            self.outputs.append("next_state")

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        given, batch = dict(zip(self._seen, inputs, strict=False)), inputs[0].shape[0]
        rows = [
            _encode(given[index], part.leaf)
            if index in given
            else torch.zeros(batch, *part.leaf.stored.shape)
            for index, part in enumerate(parts_of(self._space))
        ]
        row = rows[0]
        if isinstance(self._space, Composite):
            row = torch.cat([x.flatten(1) for x in rows], dim=1)
        nothing = row.new_zeros(row.shape[0], 0)
        state, reward = inputs[len(given) :] or (nothing, row.new_zeros(row.shape[0]))
        begun, earlier, memory = state.split(self._sizes, dim=1)
        history, kept = row[:, None], []
        if self._sizes[0]:
            begun = (begun > 0).reshape(-1, *[1] * len(self._earlier))
            earlier = torch.where(begun, earlier.unflatten(1, self._earlier), history)
            history = torch.cat([earlier, history], dim=1)
            kept = [torch.ones_like(reward)[:, None], history[:, 1:].flatten(1)]
        action, value, memory = self._algorithm.greedy(PolicyInput(join(history), reward, memory))
        kept += [memory] if self._sizes[2] else []
        values = [value] if self._has_value else []
        return *_decode(action, self._actions), *values, *([torch.cat(kept, dim=1)] if kept else [])


def export(checkpoint: Checkpoint, path: Path, run: str = "") -> dict[str, str]:
    """Writes the ONNX file. Returns the type and shape of each of its inputs, by name."""
    whole = _Whole(checkpoint).eval()
    examples, batch = whole.examples, torch.export.Dim.DYNAMIC
    # ONNX has one namespace, and a part may be called `action`.
    names = [f"observation.{name}" if name in whole.outputs else name for name in examples]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program: Any = torch.onnx.export(
                whole,
                ([*examples.values()],),
                input_names=names,
                output_names=whole.outputs,
                dynamic_shapes=([{0: batch}] * len(examples),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(f"torch cannot export this network: {error.__cause__ or error}") from error
    for value in (*program.model.graph.inputs, *program.model.graph.outputs):
        value.shape = type(value.shape)(["batch", *value.shape[1:]])
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props["apex_zmq"] = json.dumps(_metadata(checkpoint, run))
    try:
        write_atomically(path, program.model_proto.SerializeToString())
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    shapes = (", ".join(["batch", *map(str, x.shape[1:])]) for x in examples.values())
    types = (str(x.dtype).removeprefix("torch.") for x in examples.values())
    return {n: f"{t} [{s}]" for n, t, s in zip(names, types, shapes, strict=True)}


def _metadata(checkpoint: Checkpoint, run: str) -> dict[str, Any]:
    """Says what the policy takes and where it is from, with no path and none of `env.kwargs`."""
    config, spaces = checkpoint.config, checkpoint.spaces
    seen = indices_without(spaces.observation, config.network.critic_only)
    parts = [parts_of(spaces.observation)[index] for index in seen]
    counters = {k: checkpoint.counters.get(k) for k in ("updates", "env_steps", "eval_score")}
    names = {"env": config.env.id, "algorithm": config.algorithm.name, "seed": config.seed}
    return {
        "version": _METADATA_VERSION,
        "observation_space": {
            part.name or "observation": part.leaf.model_dump(
                mode="json", include={"kind", "shape", "start", "ranges"}
            )
            for part in parts
        },
        "action_space": spaces.action.model_dump(mode="json", exclude_none=True),
        "run": {"name": run, "checkpoint": checkpoint.name, **names, **counters},
    }


def _example(leaf: Leaf) -> Tensor:
    is_picture = leaf.kind == "image" and leaf.stored.dtype == "uint8"
    dtype = torch.int64 if leaf.kind == "discrete" else torch.uint8 if is_picture else torch.float32
    return torch.zeros(2, *leaf.shape, dtype=torch.float64 if leaf.origin else dtype)


def _encode(x: Tensor, leaf: Leaf) -> Tensor:
    """Turns a raw observation into the network's input, in torch so that it can be exported."""
    if leaf.kind == "discrete":
        parts, values = leaf.one_hot
        x = x.reshape(x.shape[0], -1)[:, torch.tensor(parts)] == torch.tensor(values)
    elif leaf.origin:
        x = x - torch.tensor(leaf.origin, dtype=torch.float64).reshape(leaf.shape)
    elif leaf.axes:
        x = x.permute(*leaf.axes)
    return x.float().reshape(x.shape[0], *leaf.stored.shape)


def _decode(action: Tensor, space: ActionSpace) -> list[Tensor]:
    """Turns the network's action into the environment's, with a tensor for each of its parts."""
    if isinstance(space, MixedActions):
        count = len(space.counts)
        discrete = _decode_flat(action[:, :count].long(), space.discrete)
        continuous = _decode_flat(action[:, count:], space.box)
    else:
        discrete = continuous = _decode_flat(action, space)
    if not space.nest:
        return [discrete]
    return [
        (discrete if part.choices else continuous)[:, span].reshape(action.shape[0], *part.shape)
        for part, span in space.nest.spans()
    ]


def _decode_flat(action: Tensor, space: DiscreteActions | BoxActions) -> Tensor:
    if isinstance(space, BoxActions):
        middle, reach, low, high = map(torch.from_numpy, space.scaling.astype(np.float32))
        action = (middle + reach * action).maximum(low).minimum(high)
    elif space.factors:
        action = torch.from_numpy(np.argwhere(np.ones(space.factors)) + space.starts)[action]
    else:
        action = action + torch.tensor(space.starts)
    return action.reshape(action.shape[0], *space.shape)
