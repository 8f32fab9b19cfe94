"""RLlib's IMPALA on Pong or a laggy CartPole.

Its settings are the number of runners, and of environments in each.
"""

import os

import ale_py
import gymnasium as gym
import ray
from laggy import LaggyCartPole
from marks import Marks
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack
from ray.tune.registry import register_env


def pong(_):
    game = ale_py.AtariEnv("pong", frameskip=1, repeat_action_probability=0.0)
    game.spec = gym.spec("ALE/Pong-v5")
    return wrap_atari_for_new_api_stack(game, dim=84, framestack=4)


if __name__ == "__main__":
    marks = Marks()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    runners, envs = map(int, marks.settings)
    os.environ["PYTHONPATH"] = os.path.dirname(os.path.abspath(__file__))  # for the runners
    local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "log_to_driver": False}
    ray.init(num_cpus=runners + 2, **local)
    register_env("task", pong if marks.task == "pong" else lambda _: LaggyCartPole())
    layers = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]
    model = DefaultModelConfig(conv_filters=layers, head_fcnet_hiddens=[512], vf_share_layers=True)
    if marks.task != "pong":
        model = DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=True)
    config = (
        IMPALAConfig().environment("task", disable_env_checking=True).debugging(seed=marks.seed)
    )
    config.rl_module(model_config=model).training(train_batch_size_per_learner=256)
    config.learners(num_learners=0).reporting(min_time_s_per_iteration=2)
    config.env_runners(
        num_env_runners=runners,
        num_envs_per_env_runner=envs,
        rollout_fragment_length=32 if marks.task == "pong" else 8,
        gym_env_vectorize_mode="sync" if marks.task == "pong" else "async",
    )
    algorithm, going = config.build_algo(), True
    while going:
        learner = algorithm.train().get("learners", {}).get("default_policy", {})
        steps = learner.get("num_module_steps_trained_lifetime", 0)
        going = not steps or marks.note(float(steps), [])
    marks.hand_in()
    algorithm.stop()
    ray.shutdown()
