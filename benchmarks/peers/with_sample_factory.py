"""Sample Factory, asynchronous, with one pass over each batch."""

import tempfile

import gymnasium as gym
from laggy import LaggyCartPole
from marks import Marks
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

COMMON = "--device=cpu --use_rnn=False --recurrence=1 --num_epochs=1 --rollout=32"
EQUAL = " --nonlinearity=relu --normalize_input=False"  # as on our side
SMALL = " --encoder_mlp_layers 64 64 --batch_size=512 --learning_rate=0.001"
FLAGS = {
    "cartpole": EQUAL + SMALL,
    "laggy": EQUAL + SMALL + " --reward_scale=0.1",
    "solve": SMALL + " --reward_scale=0.1",
}


def cartpole(*_, **__):
    return gym.make("CartPole-v1")


class Observer(AlgoObserver, Marks):
    def on_training_step(self, runner, training_iteration_since_resume):
        returns = runner.policy_avg_stats.get("reward", [[]])[0]
        if not self.note(runner.env_steps.get(0, 0), [*returns]):
            runner.cfg.train_for_env_steps = 0  # its limit in seconds has no effect


if __name__ == "__main__":
    observer = Observer()
    task = observer.task.partition("-")[0]
    register_env("task", LaggyCartPole if task == "laggy" else cartpole)
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--env=task", f"--train_dir={scratch}", f"--seed={observer.seed}"]
        flags += [*(COMMON + FLAGS[task]).split(), *observer.settings]
        runner = make_runner(parse_full_cfg(parse_sf_args(flags)[0], flags))[1]
        runner.register_observer(observer)
        runner.init()
        runner.run()
    observer.hand_in()
