"""The policy loss of TD3+BC (Fujimoto and Gu, 2021) on adaptive SAC, for offline float actions.

    critic loss  that of `adaptive_sac.py`
    policy loss  mean of alpha log pi(a|s) - min_i Q[i](s, a)
                 + imitation_cost mean|Q| / 2.5 mean (a - a_data)^2, a ~ pi

The last term keeps the policy near the actions whose values the data can tell. The network is
adaptive SAC's, so `adaptive_sac` can go on from it.

Departures from the paper:
- The policy is SAC's Gaussian, whose own noise smooths the target, and the critics are categorical.
- Returns have up to three steps, and greedy actions come from an average of the weights.
"""

from apex_zmq.algorithms.adaptive_sac import AdaptiveSac, AdaptiveSacSettings
from apex_zmq.algorithms.schedules import Schedule
from apex_zmq.config.section import Count, Fraction


class SacBcSettings(AdaptiveSacSettings):
    gamma: Fraction = 0.99
    n_step: Count = 3
    imitation_cost: Schedule = 1.0


class SacBc(AdaptiveSac):
    settings_class = SacBcSettings
    flow = "offline"
