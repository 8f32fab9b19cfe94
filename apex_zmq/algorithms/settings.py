"""The config keys that algorithms share."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator

from apex_zmq.algorithms.schedules import Schedule, is_always_zero
from apex_zmq.config.section import Count, Fraction, Positive, Section

FIXED = "fixed"  # marks a key that says what the stored values mean, so a resume cannot change it


class Settings(Section):
    """The keys under `algorithm:` that all algorithms have."""

    name: str
    """`apex`, `rainbow`, `iqn`, `btr`, `r2d2`, `dpg`, `sac`, `adaptive_sac`, `impala`, `appo`,
    `ppo` or `a3c`; offline, `bc`, `cql` or `sac_bc`; or your own as `my_module:MyAlgorithm`."""
    gamma: Fraction = 0.99
    """The discount."""
    clip_rewards: Annotated[bool, FIXED] = False
    """The loss sees rewards clipped to [-1, 1], by default on Atari unless values are
    rescaled. Reported scores are never clipped."""
    reward_scale: Annotated[Positive, FIXED] = 1.0
    """The loss sees rewards times this, which should bring them near 1. Returns, mean values and
    `policy.value` stay in the environment's units. Other keys count in scaled rewards."""
    optimizer: Annotated[Literal["adam", "rmsprop"], FIXED] = "adam"
    """`adam`, or `rmsprop`, which is centred, with a decay of 0.95 and its epsilon under the
    root."""
    learning_rate: Schedule = 5e-4
    """A schedule. Losses are means over the batch, not sums."""
    optimizer_epsilon: Positive = 2.5e-6
    """Keeps the optimizer's divisor above 0."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    """Each step shrinks the weights by this times the learning rate, which makes Adam AdamW."""
    max_grad_norm: Positive | None = None
    """Gradients are scaled down to this norm."""
    normalize_observations: bool = False
    """Observations are scaled by their running mean and deviation, and cut at 5 deviations. The
    statistics are saved with the weights."""

    exploration_decays: ClassVar[tuple[str, ...]] = ()  # keys that --init-from sets to 0

    @field_validator("learning_rate")
    @classmethod
    def _can_train(cls, rate: Schedule) -> Schedule:
        if is_always_zero(rate):
            raise ValueError("at 0 throughout, nothing would be learnt")
        return rate

    def completed(self) -> Self:
        """Returns the settings with those defaults filled in that depend on other keys."""
        return self

    @classmethod
    def fixed_keys(cls) -> set[str]:
        kinds = (kind for kind in cls.__mro__ if issubclass(kind, Settings))
        return {k for kind in kinds for k, f in kind.model_fields.items() if FIXED in f.metadata}

    def for_atari(self) -> Self:
        return self.with_defaults(clip_rewards=True)


class OffPolicySettings(Settings):
    n_step: Count = 3
    """The number of rewards before the bootstrap. For adaptive SAC, it is the most."""
    target_every_updates: Count = 250
    """How often the target network moves towards the online one."""
    target_update_rate: Annotated[float, Field(gt=0, le=1)] = 1.0
    """How far it moves each time: 1 is a copy, and less is a soft update (Polyak, tau)."""
    imitation_cost: Schedule = ((0, 1.0), (200_000, 0.0))
    """A schedule: the weight of the loss that favours the actions of `data.datasets`. It falls, so
    that the policy can come to beat its demonstrations."""


class ContinuousSettings(OffPolicySettings):
    critics: Count = 2
    """The number of critics. The lowest of their values is the bootstrap (Fujimoto et al.,
    2018)."""
    critic_layer_norm: bool = False
    """Each hidden layer of the critics is normalized (Ba et al., 2016), which keeps values from
    running away."""
    pink_noise: bool = False
    """The noise of an environment's actions is correlated in time (Eberhard et al., 2023). That
    finds rewards which need a long push in one direction."""
