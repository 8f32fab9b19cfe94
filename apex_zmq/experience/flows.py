"""The ways in which items travel from the actors to the learner."""

from dataclasses import dataclass
from typing import Literal

FlowName = Literal["prioritized", "queue", "synchronous", "lockstep"]


@dataclass(frozen=True)
class Flow:
    """What the programs need to know of a flow. The replay has a class of shard for each."""

    name: FlowName
    replays: bool = False  # items are kept and drawn again, and not served once in their order
    holds_weights: bool = False  # a chunk has one version of the weights, and waits for the next
    sends_gradients: bool = False  # in place of rows, so the learner's update cannot be shared

    @property
    def chunks_in_flight(self) -> int:
        """Returns how many chunks an actor may send before the replay releases the first."""
        return 1 if self.holds_weights else 2


FLOWS: dict[str, Flow] = {
    flow.name: flow
    for flow in (
        Flow("prioritized", replays=True),  # Ape-X
        Flow("queue"),  # IMPALA
        Flow("synchronous", holds_weights=True),  # PPO
        Flow("lockstep", holds_weights=True, sends_gradients=True),  # A3C
    )
}
