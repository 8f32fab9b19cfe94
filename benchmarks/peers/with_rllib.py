"""RLlib's IMPALA on a laggy CartPole.

Its settings are the number of runners, and of environments in each.
"""

import os

import ray
from laggy import LaggyCartPole
from marks import Marks
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune.registry import register_env

if __name__ == "__main__":
    marks = Marks()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    runners, envs = map(int, marks.settings)
    os.environ["PYTHONPATH"] = os.path.dirname(os.path.abspath(__file__))  # for the runners
    local = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "log_to_driver": False}
    ray.init(num_cpus=runners + 2, **local)
    register_env("task", lambda _: LaggyCartPole())
    model = DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=True)
    config = (
        IMPALAConfig().environment("task", disable_env_checking=True).debugging(seed=marks.seed)
    )
    config.rl_module(model_config=model).training(train_batch_size_per_learner=256)
    config.learners(num_learners=0).reporting(min_time_s_per_iteration=2)
    config.env_runners(
        num_env_runners=runners,
        num_envs_per_env_runner=envs,
        rollout_fragment_length=8,
        gym_env_vectorize_mode="async",
    )
    algorithm, going = config.build_algo(), True
    while going:
        learner = algorithm.train().get("learners", {}).get("default_policy", {})
        steps = learner.get("num_module_steps_trained_lifetime", 0)
        going = not steps or marks.note(float(steps), [])
    marks.hand_in()
    algorithm.stop()
    ray.shutdown()
