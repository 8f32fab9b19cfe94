"""The scales of a task's rewards and time, which adaptive SAC measures on its batches.

They are buffers, so they reach the actors and are saved with the weights.
"""

import torch
from torch import Tensor, nn

MOST_VALUE = 5.0  # the critics' atoms reach from minus to plus this, in scaled rewards
_FITTING_VALUE = 4.0  # the largest mean that leaves a distribution room to spread
_RATE = 0.01  # at which the reward unit and the return's length follow a batch
_SHRINKING = 2e-4  # of the reward unit in an update, while half of the atoms go unused
_AVERAGED_UPDATES = 1_000
_CHANGE = 0.5  # over one return, as 1 minus the correlation of the observations at its two ends
_FIRST_HORIZON, _GROWTH_UPDATES = 6, 4_000
_SAFE_DISCOUNT, _HORIZONS_PER_LIFE = 0.99, 100
_LONGEST_HOLD = 100
_LEAST_REWARD = 1e-30


class TaskScales(nn.Module):
    updates: Tensor
    reward_unit: Tensor  # rewards are divided by this
    largest_reward: Tensor  # of all n-step rewards so far, in the environment's units
    value_bound: Tensor  # the largest value that those rewards could add up to
    return_steps: Tensor  # the mean number of rewards before a bootstrap
    terminations: Tensor  # for each step
    rewarded_share: Tensor  # of the steps, whose reward is above 0

    def __init__(self, n_step: int) -> None:
        super().__init__()
        self._step_range = (min(2, n_step), n_step)
        first = {"reward_unit": _LEAST_REWARD, "largest_reward": _LEAST_REWARD, "value_bound": 0}
        first |= {
            "updates": 0,
            "return_steps": min(3, n_step),
            "terminations": 0,
            "rewarded_share": 1,
        }
        for name, value in first.items():
            self.register_buffer(name, torch.tensor([float(value)]))

    @property
    def averaging_rate(self) -> Tensor:
        return (self.updates + 1).clamp(max=_AVERAGED_UPDATES).reciprocal()

    def discount(self, most: float, *, grows: bool = True) -> Tensor:
        """Returns gamma, whose horizon grows with `return_steps` and with the updates.

        A short horizon is learnt sooner, and does not teach an agent that can fall to stand still.
        Where no episode terminates, it is at least 100 steps from the start.
        """
        if not grows:
            return torch.full_like(self.updates, most)
        growth = (self.updates / _GROWTH_UPDATES + 1).sqrt()
        grown = 1 - (_FIRST_HORIZON * self.return_steps**1.5 * growth).reciprocal()
        return grown.maximum(_SAFE_DISCOUNT - _HORIZONS_PER_LIFE * self.terminations).clamp(0, most)

    @property
    def longest_hold(self) -> Tensor:
        """Returns the most steps for which an actor holds its noise: half the wait for a reward."""
        return (0.5 / self.rewarded_share).clamp(1, _LONGEST_HOLD)

    @property
    def least_noise(self) -> Tensor:
        """Returns the least deviation of an actor's noise: 1 with no rewards, and then falling.

        A policy that has seen only costs soon moves too little to find anything else.
        """
        rarity = (self.longest_hold - 1) / (_LONGEST_HOLD - 1)
        return rarity / (self.updates / _GROWTH_UPDATES + 1)

    def forget_rewards(self) -> None:
        """Lets the reward unit fit a task whose rewards may be far smaller."""
        self.largest_reward.fill_(_LEAST_REWARD)
        self.value_bound.zero_()

    def fit_rewards(self, largest_reward: Tensor, value_bound: Tensor) -> None:
        """Makes room at once for a batch's largest n-step reward."""
        self.largest_reward.clamp_(min=largest_reward)
        self.value_bound.clamp_(min=value_bound)
        self.reward_unit.clamp_(min=self.largest_reward / _FITTING_VALUE)

    def fit_values(self, largest_value: Tensor) -> None:
        """Moves the reward unit a little, if a batch's largest scaled target fits the atoms badly.

        The critics' values follow a new unit only as they learn. So a quick move would feed itself.
        """
        fill = largest_value / _FITTING_VALUE
        factor = (fill * _RATE + (1 - _RATE)).clamp(min=1) - _SHRINKING * (fill < 0.5)
        moved = (self.reward_unit * factor).minimum(self.value_bound / _FITTING_VALUE)
        self.reward_unit.copy_(moved.maximum(self.largest_reward / _FITTING_VALUE))

    def absorb(self, change: Tensor, terminations: Tensor, rewarded_share: Tensor) -> None:
        """Takes in one batch's means, and counts an update.

        An old policy's later actions bias an n-step return as far as they move the state. So a
        return is as long as it takes the observation to change by a fixed share of its spread.
        """
        rate = self.averaging_rate
        self.return_steps.add_(_CHANGE - change, alpha=_RATE).clamp_(*self._step_range)
        self.terminations.lerp_(terminations, rate)
        self.rewarded_share.lerp_(rewarded_share, rate)
        self.updates += 1
