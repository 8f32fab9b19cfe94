"""Gives each actor a number for its seeds, and a stretch of the exploration ladder."""

from apex_zmq.transport.records import ActorAssignment, Status


class ActorAssigner:
    def __init__(self, first_index: int = 0) -> None:
        """Earlier legs of the run gave out the numbers below `first_index`."""
        self._first_index = first_index
        self._indices: dict[str, int] = {}  # of every actor ever seen, so none is given twice

    def assign(self, statuses: list[Status]) -> dict[str, ActorAssignment]:
        """The ladder is spread over the environments of the actors that are alive."""
        living = {status.id: status.envs for status in statuses if status.envs and not status.left}
        for role_id in living:
            self._indices.setdefault(role_id, self._first_index + len(self._indices))
        assignments, first_env, total_envs = {}, 0, sum(living.values())
        for role_id in sorted(living, key=self._indices.__getitem__):
            index = self._indices[role_id]
            assignments[role_id] = ActorAssignment(
                index=index, first_env=first_env, total_envs=total_envs
            )
            first_env += living[role_id]
        return assignments
