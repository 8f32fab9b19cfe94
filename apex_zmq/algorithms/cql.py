"""Conservative Q-learning (Kumar et al., 2020), for discrete actions and offline data.

    target  G = R + gamma^n Q_target(s', argmax_a Q(s', a))
    loss    mean of (G - Q(s, a))^2 / 2 + imitation_cost (log sum_b exp Q(s, b) - Q(s, a))

The second term lowers the values of actions that the data does not take. The network is Ape-X's, so
`apex` can go on from it.

Departures from the paper:
- The base is double, dueling, n-step DQN, and not QR-DQN.
"""

from typing import ClassVar

from torch import Tensor

from apex_zmq.algorithms.apex import Apex, ApexSettings
from apex_zmq.algorithms.q_learning import shown_value
from apex_zmq.algorithms.schedules import Schedule


class CqlSettings(ApexSettings):
    imitation_cost: Schedule = 1.0

    exploration_decays: ClassVar[tuple[str, ...]] = ()


class Cql(Apex[CqlSettings]):
    settings_class = CqlSettings
    flow = "offline"
    unused_keys = (
        *("algorithm.epsilon", "algorithm.epsilon_alpha", "algorithm.epsilon_decay_steps"),
        "algorithm.repeat_random_actions",
    )

    def imitation_losses(self, q: Tensor, a_t: Tensor) -> Tensor:
        return q.logsumexp(-1) - shown_value(q, a_t)
