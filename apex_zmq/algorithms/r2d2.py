"""R2D2 (Kapturowski et al., 2019): Ape-X DQN with an LSTM and rescaled values.

Both are switches, so this file only sets them. `sequences.py` has the stored state, the burn-in
and the priorities, and `networks/q_network.py` the previous action and reward.
"""

from apex_zmq.algorithms.apex import Apex, ApexSettings
from apex_zmq.config.schema import Config
from apex_zmq.config.section import Count, Fraction


class R2d2Settings(ApexSettings):
    gamma: Fraction = 0.997
    n_step: Count = 5
    rescale_values: bool = True


class R2d2(Apex[R2d2Settings]):
    settings_class = R2d2Settings

    @classmethod
    def apply_defaults(cls, config: Config) -> Config:
        replay = {"alpha": 0.9, "beta": 0.6}
        return super().apply_defaults(
            config.with_section_defaults(network={"recurrent": True}, replay=replay)
        )
