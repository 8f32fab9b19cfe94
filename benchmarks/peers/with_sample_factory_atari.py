"""Sample Factory on ale-py's vector emulator, which is the one that apex-zmq uses."""

import os
import tempfile

import ale_py
import gymnasium as gym
import numpy as np
from marks import Marks
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

GAMES = 16  # in each of a worker's two halves
FLAGS = f"""--use_rnn=False --recurrence=1 --num_epochs=1 --rollout=20 --batch_size=640
--nonlinearity=relu --normalize_input=False --encoder_conv_architecture=convnet_atari
--obs_scale=255 --batched_sampling=True --num_envs_per_worker=2 --worker_num_splits=2
--kl_loss_coeff=0 --num_workers={len(os.sched_getaffinity(0))}"""

# It reads these through its own wrappers, as Gymnasium let it before version 1.
for name in ("num_agents", "is_multiagent"):
    setattr(
        gym.Wrapper,
        name,
        property(lambda self, name=name: getattr(self.env, name), lambda *_: None),
    )


class Emulator(gym.Env):
    """To Sample Factory, a batch of games is one environment of many agents."""

    num_agents, is_multiagent = GAMES, True

    def __init__(self, game, *_, **__):
        self._games = ale_py.AtariVectorEnv(game, GAMES, num_threads=1, autoreset_mode="SameStep")
        self.observation_space = self._games.single_observation_space
        self.action_space = self._games.single_action_space

    def reset(self, **_):
        return self._games.reset(seed=os.getpid())[0], {}

    def step(self, actions):
        frames, rewards, *ends, _ = self._games.step(np.int64(actions))
        return frames, np.float32(rewards), *ends, {}


class Observer(AlgoObserver, Marks):
    def on_training_step(self, runner, training_iteration_since_resume):
        if not self.note(runner.env_steps.get(0, 0), []):
            runner.cfg.train_for_env_steps = 0  # its limit in seconds has no effect


if __name__ == "__main__":
    observer = Observer()
    register_env(observer.task, Emulator)
    with tempfile.TemporaryDirectory() as scratch:
        flags = [f"--env={observer.task}", f"--train_dir={scratch}", f"--seed={observer.seed}"]
        flags += [*FLAGS.split(), *observer.settings]
        runner = make_runner(parse_full_cfg(parse_sf_args(flags)[0], flags))[1]
        runner.register_observer(observer)
        runner.init()
        runner.run()
    observer.hand_in()
