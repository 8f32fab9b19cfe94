"""Gives each actor a number for its seeds, and a range of the per-environment epsilon schedule."""

from apex_zmq.transport.records import ActorAssignment, Status


class ActorAssigner:
    def __init__(self, first_index: int = 0) -> None:
        """Numbers the actors from `first_index`, since a resumed run has used those below."""
        self._first_index = first_index
        self._indices: dict[str, int] = {}  # of every actor ever seen, so that none is given twice

    def assign(self, statuses: list[Status]) -> dict[str, ActorAssignment]:
        """Numbers the living actors and their environments. Returns that by each actor's id."""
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
