"""Trains with Sample Factory, and prints (seconds, steps) pairs as JSON. `peers.py` calls it.

Arguments: cartpole or pong, the seconds to train for, then Sample Factory's own flags.
"""

import json
import sys
import tempfile
import time

import ale_py
import gymnasium as gym
import numpy as np
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

# One pass over each batch, ReLU, and no normalisation that our side does not do.
COMMON = ["--device=cpu", "--use_rnn=False", "--recurrence=1", "--num_epochs=1"]
COMMON += ["--nonlinearity=relu", "--normalize_input=False"]
NETWORKS = {
    "cartpole": ["--encoder_mlp_layers", "64", "64", "--learning_rate=0.001"],
    "pong": ["--encoder_conv_architecture=convnet_atari", "--obs_scale=255"],
}


def cartpole(*_, **__):
    return gym.make("CartPole-v1")


def pong(*_, **__):
    game = ale_py.AtariEnv("pong", frameskip=1, repeat_action_probability=0.0)
    stacked = gym.wrappers.FrameStack(gym.wrappers.AtariPreprocessing(game), 4)
    return gym.wrappers.TransformObservation(stacked, np.asarray)


class Stopwatch(AlgoObserver):
    def __init__(self, seconds):
        self.seconds, self.marks = seconds, []

    def on_training_step(self, runner, training_iteration_since_resume):
        self.marks.append((time.monotonic(), int(runner.env_steps.get(0, 0))))
        if self.marks[-1][0] - self.marks[0][0] > self.seconds:
            runner.cfg.train_for_env_steps = 0  # its limit in seconds has no effect


def main(task, seconds, *flags):
    register_env(task, {"cartpole": cartpole, "pong": pong}[task])
    stopwatch = Stopwatch(float(seconds))
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [f"--env={task}", f"--train_dir={scratch}", *COMMON, *NETWORKS[task], *flags]
        runner = make_runner(parse_full_cfg(parse_sf_args(arguments)[0], arguments))[1]
        runner.register_observer(stopwatch)
        runner.init()
        runner.run()
    print(json.dumps(stopwatch.marks))


if __name__ == "__main__":
    main(*sys.argv[1:])
