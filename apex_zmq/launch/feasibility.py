"""Refuses, before anything starts, a run that needs too much memory or too large messages."""

from apex_zmq.errors import ConfigError
from apex_zmq.external.gate import Door
from apex_zmq.replay.shard import expect_room
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.self_play.runs import expect_opponents
from apex_zmq.system.resources import expect_memory
from apex_zmq.transport.sockets import MOST_MESSAGE_BYTES

_MOST_WEIGHT_BYTES = 512 << 20  # of a value in Redis
_PROCESS_BYTES = 20e6  # the memory that a forked role soon stops sharing with its parent
_ENV_BYTES = 200
_USUAL_CLIENTS = 16  # a chunk has rows only of those that have come


def expect_feasible(resolved: ResolvedConfig, *, all_roles: bool, serial: bool) -> None:
    """Raises ConfigError if the run would not fit in memory, in Redis or in a ZeroMQ message.

    With `all_roles` the replay and the actors run on this machine too.
    """
    config, actors = resolved.config, resolved.config.actors
    algorithm = resolved.algorithm()
    layout, window = algorithm.layout, algorithm.window
    items = -(-actors.chunk_length // window.stride)
    expect_opponents(resolved)
    slots = actors.envs * (len(resolved.spaces.agents.learners) if resolved.spaces.agents else 1)
    slots = min(slots, _USUAL_CLIENTS) if config.has_clients else slots
    rows = slots * window.rows_for(items)
    batch_bytes = config.learner.batch_size * window.size * layout.expanded_row_bytes
    expect_memory(4 * batch_bytes, "learner.batch_size: the batches", "lower it")
    head_bytes = 4 * algorithm.head_floats * config.learner.batch_size * window.trained
    user = "algorithm: the quantiles or atoms of one update"
    expect_memory(head_bytes, user, "use fewer, or lower learner.batch_size")
    if all_roles and config.has_clients and not resolved.is_offline:
        if serial:
            raise ConfigError("--serial: clients come when they please, so no seed could repeat")
        Door(actors.bind, actors.port, actors.key_file).checked()
    if all_roles:
        expect_room(config, layout, 1 if serial else config.replay.count)
        each = 2 * rows * resolved.spaces.observation.stored.bytes + actors.envs * _ENV_BYTES
        processes = 0 if serial else actors.count + config.replay.count
        advice = "lower actors.count, actors.envs or actors.chunk_length"
        expect_memory(actors.count * each + processes * _PROCESS_BYTES, "the actors", advice)
    if serial:
        return
    weight_bytes = sum(tensor.nbytes for tensor in algorithm.network.state_dict().values())
    if weight_bytes > _MOST_WEIGHT_BYTES:
        raise ConfigError(
            f"network: its weights have {weight_bytes:,} bytes, and Redis takes "
            f"{_MOST_WEIGHT_BYTES:,}; make it smaller"
        )
    chunk_bytes = sum(column.bytes for column in layout.items.values())
    if layout.columns:
        chunk_bytes *= slots * items
        chunk_bytes += rows * (layout.row_bytes + round(resolved.measured.frame_bytes))
    if chunk_bytes > MOST_MESSAGE_BYTES:
        advice = "lower actors.envs or actors.chunk_length"
        raise ConfigError(
            f"a chunk would have about {chunk_bytes:,} bytes, and the replay takes "
            f"{MOST_MESSAGE_BYTES:,}; {advice if layout.columns else 'use a smaller network'}"
        )
