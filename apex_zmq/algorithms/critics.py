"""What DPG and SAC share: the critics' target, loss and priority, imitation and greedy actions."""

from torch import Tensor

from apex_zmq.algorithms.base import Greedy, PolicyInput, UpdateContext
from apex_zmq.algorithms.returns import NStep
from apex_zmq.algorithms.settings import ContinuousSettings
from apex_zmq.algorithms.transitions import acted_estimates
from apex_zmq.experience.layout import Window
from apex_zmq.experience.rows import Columns
from apex_zmq.networks.policy_and_critics import PolicyAndCritics

_VALUE_WEIGHT = 2.5  # TD3+BC's alpha


def greedy_action(network: PolicyAndCritics, inputs: PolicyInput, reward_scale: float) -> Greedy:
    """Returns the policy's action without noise, and the critics' mean value of it."""
    observation = network.normalize(inputs.observation)
    action, critics = network.greedy_policy(observation), network.critics
    value = critics(critics.torso(observation), action).mean(1) / reward_scale
    return Greedy(action, value, inputs.state)


def initial_priorities(rows: Columns, window: Window, settings: ContinuousSettings) -> Columns:
    """Returns each new transition's step count and priority, from the actor's own Q-values."""
    taken, returns, bootstrap = acted_estimates(rows, window, settings)
    priority = critic_error(taken, clipped_double_q(returns, bootstrap))
    return {"steps": window.item_steps(rows["flags"]), "priority": priority.numpy()}


def clipped_double_q(returns: NStep, bootstrap: Tensor) -> Tensor:
    """Returns the [..., 1] target R + gamma^n min_i Q[i], for [..., critics] bootstrap values."""
    return returns.of(bootstrap.amin(-1, keepdim=True))


def critic_loss(taken: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Returns the mean of w sum_i (G - Q[i])^2 / 2, for [B, critics] values."""
    return (weight * ((target - taken) ** 2).sum(-1) / 2).mean()


def critic_error(taken: Tensor, target: Tensor) -> Tensor:
    """Returns the priority mean_i |G - Q[i]|."""
    return (target - taken).abs().mean(-1)


def imitation(
    action: Tensor, a_t: Tensor, q: Tensor, shown: int, context: UpdateContext
) -> tuple[Tensor | float, dict[str, Tensor]]:
    """Returns a term for the policy's loss, and its statistic, from the last `shown` transitions.

        imitation_cost mean|Q| / 2.5 mean (a - a_shown)^2  (Fujimoto and Gu, 2021)

    The size of the values `q` gives it the same weight whatever the size of the rewards.
    """
    if not shown:
        return 0.0, {}
    error = (action[-shown:] - a_t[-shown:]).square().mean()
    size = context.group.mean(q.detach().abs().mean()) / _VALUE_WEIGHT
    return context.schedule["imitation_cost"] * size * error, {"imitation_loss": error}
