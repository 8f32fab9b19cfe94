"""Stable-Baselines3: DQN on Pong at 8 samples a step, or PPO on a plain or laggy CartPole.

Its settings are the number of environments and torch's threads.
"""

import ale_py
import gymnasium as gym
import torch
from laggy import LaggyCartPole
from marks import Marks
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

WARMUP = 1_000

marks = Marks()
envs, threads = map(int, marks.settings)
torch.set_num_threads(threads)
if marks.task == "dqn":
    gym.register_envs(ale_py)
    games = VecFrameStack(make_atari_env("PongNoFrameskip-v4", envs, marks.seed), 4)
    ratio = {"batch_size": 64, "train_freq": 8 // envs, "learning_starts": WARMUP}
    model = DQN("CnnPolicy", games, buffer_size=20_000, seed=marks.seed, **ratio)
elif marks.task.startswith("laggy"):
    forked = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    poles = make_vec_env(LaggyCartPole, envs, marks.seed, **forked)
    model, WARMUP = PPO("MlpPolicy", poles, n_steps=8, n_epochs=4, batch_size=256), 0
else:
    tuned = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gae_lambda": 0.8, "gamma": 0.98}
    poles = make_vec_env("CartPole-v1", envs, marks.seed)
    model = PPO("MlpPolicy", poles, learning_rate=1e-3, seed=marks.seed, **tuned)


def go_on(*_):
    returns = [episode["r"] for episode in model.ep_info_buffer]
    return model.num_timesteps <= WARMUP or marks.note(model.num_timesteps, returns)


model.learn(10**9, callback=go_on)
marks.hand_in()
