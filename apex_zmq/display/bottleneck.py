"""One line on what holds a run back, and the setting that would ease it."""

import statistics
from typing import Any

_BUSY = 0.75  # of a role's time
_GPU_WAIT_SHARE = 0.1  # the learner waits only while the GPU is a whole update behind
_LEAST_SMALL_UPDATES = 50  # a second; a slower update on a CPU spends its time in the kernels
_ROLES = ("learner", "replay", "actor")


def bottleneck(status: dict[str, Any]) -> str | None:
    """Returns what limits the run's speed and how to ease it, or None for a run that is over."""
    if status["state"] in ("ended", "dead"):
        return None
    if status["state"] != "running":
        return "no learner is running: start one, with --resume if it ran before"
    if status.get("offline"):
        return "the learner, which is all that an offline run has"
    roles = {name: [role for role in status["roles"] if role["role"] == name] for name in _ROLES}
    if not status["roles"]:
        return "one process takes every role in turn: drop --serial" if status["updates"] else None
    for name in _ROLES:
        if not roles[name]:
            return f"no {name} is running: start `apex-zmq {name}`"
    learner, replay, actors = (statistics.fmean(r["work_share"] for r in roles[n]) for n in _ROLES)
    waiting_for, cause = roles["learner"][0]["waiting_for"], roles["learner"][0].get("wait_cause")
    if "clients" in status and max(learner, actors) < _BUSY:
        return "the clients: connect more of them"
    is_queue = "steps_trained" in status
    if cause == "warm_up":
        return "the warm-up: add actors, or lower replay.warmup_steps"
    if not status["updates_per_second"] and learner < 0.5 and cause != "actors":
        return f"the learner waits for {waiting_for or 'its first batch'}"
    device = status.get("device", "cpu")
    if learner > _BUSY and status.get("gpu_wait_share", 0) > _GPU_WAIT_SHARE:
        return f"the GPU ({device}): add a learner on another, or shrink the network"
    if replay > max(learner, actors, _BUSY):
        return "the replay: start another shard (replay.count)"
    if cause == "loader" and learner < 0.5 and not is_queue:
        return "the loader: lower replay.capacity, so that the learner can hold a copy of its rows"
    if max(learner, actors) < 0.5:
        return "round trips: raise learner.batch_size and actors.chunk_length"
    is_small = device != "cpu" or status["updates_per_second"] > _LEAST_SMALL_UPDATES
    if learner >= actors and status.get("may_capture") and is_small:
        return "Python, in your own code: set learner.capture=true, and let `check` compare it"
    if learner >= actors:
        more = "raise learner.batch_size" if is_queue else "lower replay.samples_per_step"
        more = "raise actors.envs" if "gradients_dropped" in status else more
        if device != "cpu":
            return f"the learner on {device}: {more}"
        return f"the learner: {more}, or use a GPU"
    return "the actors: raise actors.count" + ("" if is_queue else ", or replay.samples_per_step")
