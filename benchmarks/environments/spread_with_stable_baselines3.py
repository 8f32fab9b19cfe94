"""Stable-Baselines3's PPO on simple_spread through SuperSuit. Its arguments: seconds and a seed.

Its imports are not counted in its time. The score is the agents' mean return in 200 greedy games.
"""

import statistics
import sys
import time

import supersuit
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed

seconds, seed = map(int, sys.argv[1:])
set_random_seed(seed)
deadline = time.monotonic() + seconds
games = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
games = supersuit.concat_vec_envs_v1(games, 8, num_cpus=0, base_class="stable_baselines3")
model = PPO("MlpPolicy", games, learning_rate=1e-3, batch_size=256, n_steps=256, gamma=0.95)
model.learn(10**9, callback=lambda *_: time.monotonic() < deadline)

env, returns = simple_spread_v4.parallel_env(), []
for game in range(200):
    observations, total = env.reset(seed=game)[0], 0.0
    while env.agents:
        actions = model.predict([observations[agent] for agent in env.agents], deterministic=True)[
            0
        ]
        observations, rewards, *_ = env.step(dict(zip(env.agents, actions, strict=True)))
        total += statistics.fmean(rewards.values())
    returns.append(total)
mean, error = statistics.fmean(returns), statistics.stdev(returns) / len(returns) ** 0.5
print(f"Stable-Baselines3: {mean:.2f} +- {error:.2f} after {model.num_timesteps:,} steps")
