"""Chooses the devices, and the numbers of actors, environments and threads.

Actors get the cores that they need to keep the learner busy. Any more would only make their
experience older.
"""

import logging
import math
from dataclasses import replace
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.envs.stepping.batched import has_threads
from apex_zmq.fitting.costs import Costs
from apex_zmq.fitting.hardware import Hardware, learner_threads
from apex_zmq.resolve import ResolvedConfig

log = logging.getLogger(__name__)

Choices = dict[str, Any]  # by dotted key

_GPU_GAIN = 3.0  # the estimated one at which a GPU is taken, since it also takes seconds to start
_LEAST_GPU_INFERENCE_SECONDS = 40e-6  # on a core; a smaller network is not worth the round trip
_CORES_PER_GPU_ACTOR, _MOST_GPU_ACTORS = 8, 4  # each takes turns with the learner on the GPU
_LEAST_GPU_ENVS = 16  # that make a batch worth that trip
_ENVS_PER_CORE = 16  # so that a half steps for longer than the GPU keeps the other waiting
_ACTOR_BYTES = 500e6


def fit_run(resolved: ResolvedConfig, hardware: Hardware, *, serial: bool) -> ResolvedConfig:
    """Chooses the settings left open for one machine. With `serial`, no choice rests on timing."""
    if not resolved.open_keys:
        return resolved
    resolved = fit_learner(resolved, hardware)
    if serial:
        return _with(resolved, {key: resolved.config.dotted()[key] for key in resolved.open_keys})
    share = min(max((hardware.cores - 3) / 8, resolved.config.evaluation.cpu_share), 1.0)
    return _with(fit_actors(resolved, hardware), {"evaluation.cpu_share": share})


def fit_learner(resolved: ResolvedConfig, hardware: Hardware) -> ResolvedConfig:
    on_gpu = False
    if hardware.has_gpu and "learner.device" in resolved.open_keys:
        costs = Costs.of(resolved)
        on_gpu = costs.cpu_update_seconds(1) > _GPU_GAIN * costs.gpu_update_seconds
    return _with(resolved, {"learner.device": "cuda" if on_gpu else "cpu"})


def fit_actors(resolved: ResolvedConfig, hardware: Hardware) -> ResolvedConfig:
    """Chooses one host's actor device, count, environments and threads. Run `fit_learner` first."""
    if not any(key.startswith("actors.") for key in resolved.open_keys):
        return resolved
    costs = Costs.of(resolved)
    resolved = _with(resolved, {"actors.device": _device(resolved, hardware, costs)})
    config, actors = resolved.config, resolved.config.actors
    on_gpu = hardware.is_gpu(actors.device)
    cores = _needed_cores(config, hardware, costs, on_gpu)
    # Slow environments have a worker each, and a user's VectorEnv may fill the machine itself.
    is_slow = resolved.measured.is_slow and actors.parallel is not False
    is_central = not has_threads(config.env) and (is_slow or resolved.spaces.is_batched)
    most = min(hardware.memory_bytes / 2 / _ACTOR_BYTES, costs.most_envs / actors.envs)
    if (
        is_central or config.has_clients or actors.envs == 1
    ):  # the latter may be a device of which there is only one
        count = 1
    elif on_gpu:
        count = min(math.ceil(cores / _CORES_PER_GPU_ACTOR), _MOST_GPU_ACTORS)
    else:
        count = int(min(cores, costs.flow.most_actors))
    count, total = max(1, int(min(count, most))), actors.envs
    if costs.flow.batch_has_every_env:
        count = _largest_divisor(actors.envs, count) if _is_open(resolved, "envs") else 1
        is_shared = _is_open(resolved, "count") or "actors.count" in resolved.chosen
        total *= 1 if is_shared else actors.count
    resolved = _with(resolved, {"actors.count": count})
    count, threads = resolved.config.actors.count, 1
    if on_gpu and not (is_central or config.has_clients):
        threads = hardware.actor_cores  # one actor fills the cores while another packs a chunk
    if not costs.flow.batch_has_every_env:
        wanted = cores if is_central else cores * _ENVS_PER_CORE if threads > 1 else 0
        total = max(actors.envs * count, int(min(wanted, costs.most_envs)))
    return _with(resolved, {"actors.envs": max(1, total // count), "actors.threads": threads})


def with_count(resolved: ResolvedConfig, count: int) -> ResolvedConfig:
    """Fixes the number of actors, for a host on which the user has started that many."""
    open_keys = (*resolved.open_keys, "actors.count")
    return _with(replace(resolved, open_keys=open_keys), {"actors.count": count})


def describe_choices(resolved: ResolvedConfig) -> str:
    keys = " ".join(f"{key}={value}" for key, value in resolved.chosen.items())
    return f"{keys or 'nothing'}, for {Hardware.here()}"


def say_choices(resolved: ResolvedConfig) -> None:
    if resolved.chosen:
        log.info("chose %s", describe_choices(resolved))


def _device(resolved: ResolvedConfig, hardware: Hardware, costs: Costs) -> str:
    config, least = resolved.config, max(_LEAST_GPU_INFERENCE_SECONDS, costs.env_seconds / 4)
    pays = costs.inference_seconds > least and config.actors.count <= _MOST_GPU_ACTORS
    pays &= _is_open(resolved, "envs") or config.actors.envs >= _LEAST_GPU_ENVS
    needs_cpu = costs.trains_on_actors or config.self_play.enabled
    return "cuda" if hardware.has_gpu and pays and not needs_cpu else "cpu"


def _needed_cores(config: Config, hardware: Hardware, costs: Costs, on_gpu: bool) -> int:
    """Returns the fewest cores on which the actors keep up with the learner, or else all."""
    for cores in range(1, hardware.actor_cores):
        update_seconds = costs.gpu_update_seconds
        if not hardware.is_gpu(config.learner.device):
            threads = learner_threads(config, hardware.cores, cores * hardware.has_learner)
            update_seconds = costs.cpu_update_seconds(threads)
        step_seconds = costs.flow.actor_headroom * costs.actor_seconds(on_gpu=on_gpu) / cores
        if step_seconds <= update_seconds * costs.updates_per_step:
            return cores
    return hardware.actor_cores


def _largest_divisor(number: int, most: int) -> int:
    return max(each for each in range(1, most + 1) if number % each == 0)


def _is_open(resolved: ResolvedConfig, actor_key: str) -> bool:
    return f"actors.{actor_key}" in resolved.open_keys


def _with(resolved: ResolvedConfig, choices: Choices) -> ResolvedConfig:
    """Applies each choice whose key the config left out."""
    config, chosen = resolved.config, {k: v for k, v in choices.items() if k in resolved.open_keys}
    for key, value in chosen.items():
        heading, name = key.split(".")
        section = getattr(config, heading).model_copy(update={name: value})
        config = config.model_copy(update={heading: section})
    open_keys = tuple(key for key in resolved.open_keys if key not in chosen)
    return replace(resolved, config=config, open_keys=open_keys, chosen=resolved.chosen | chosen)
