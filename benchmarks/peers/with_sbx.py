"""DQN on CartPole or TD3 on HalfCheetah, in SBX or Stable-Baselines3. The marks count updates.

Its settings are the library's module and the updates that it makes in a row. There are 16
environments, and an update for each 16 steps.
"""

import importlib

import torch
from marks import Marks
from stable_baselines3.common.env_util import make_vec_env

marks = Marks()
library = importlib.import_module(marks.settings[0])
torch.set_num_threads(1)  # two are slower with a network this small
# SBX compiles the updates between two collections into one call, so many in a row suit it best.
settings = {"train_freq": int(marks.settings[1]), "gradient_steps": int(marks.settings[1])}
settings |= {"learning_starts": 1_000, "policy_kwargs": {"net_arch": [128, 128]}}
if marks.task == "small-dqn":
    model = library.DQN("MlpPolicy", make_vec_env("CartPole-v1", 16), batch_size=128, **settings)
else:
    cheetahs = make_vec_env("HalfCheetah-v5", 16)
    model = library.TD3("MlpPolicy", cheetahs, batch_size=256, policy_delay=1, **settings)
noted = [0]


def go_on(*_):
    if model._n_updates == noted[0]:
        return True
    noted[0] = model._n_updates
    return marks.note(model._n_updates, [])


model.learn(10**9, callback=go_on)
marks.hand_in()
