"""Several actors on one host."""

import time
from collections.abc import Sequence

from apex_zmq.errors import ConfigError, RunError
from apex_zmq.launch.family import Family, describe_exit, terminate
from apex_zmq.roles.interrupt import Interrupt


def run_actors(
    count: int, arguments: Sequence[str], url: str, run: str, interrupt: Interrupt
) -> None:
    """Until all have ended. One that fails has said why, and the others go on."""
    with Family() as family:
        actors = [family.start_role(["actor", *arguments], url, run) for _ in range(count)]
        while not interrupt.requested and any(actor.poll() is None for actor in actors):
            time.sleep(0.05)
        failures = [status for actor in actors if (status := actor.poll())]
        terminate(actors, 3.5)
    if failures:
        error = ConfigError if set(failures) == {2} else RunError
        raise error(f"{len(failures)} of {count} actors failed; one {describe_exit(failures[0])}")
