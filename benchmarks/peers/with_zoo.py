"""One run with RL Baselines3 Zoo's tuned settings. Each mark is a greedy evaluation.

Its settings are the library's module, the algorithm, the Zoo's entry, the most steps, the steps
between evaluations, and torch's threads. The clock stands still during an evaluation.
"""

import argparse
import importlib
import tempfile
import time
from pathlib import Path

import rl_zoo3
import torch
import yaml
from marks import Marks
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

EPISODES, FINAL_EPISODES = 10, 50

marks = Marks()
library, algorithm, entry, *numbers = marks.settings
most_steps, every_steps, threads = map(int, numbers)
torch.set_num_threads(threads)
kind = rl_zoo3.ALGOS[algorithm] = getattr(importlib.import_module(library), algorithm.upper())
tuned = Path(rl_zoo3.__file__).parent / f"hyperparams/{algorithm}.yml"


def score(model, episodes, seed):
    envs = make_vec_env(marks.task, EPISODES, seed)
    return float(evaluate_policy(model, envs, episodes)[0])


class Run:
    def __init__(self, folder):
        manager = ExperimentManager(
            argparse.Namespace(),
            algorithm,
            marks.task,
            folder,
            hyperparams=yaml.safe_load(tuned.read_text())[entry],
            seed=marks.seed,
            eval_freq=-1,
            verbose=0,
        )
        self.model, _ = manager.setup_experiment()
        # The schedules end at the Zoo's own number of steps, however long the run goes on.
        update, planned = self.model._update_current_progress_remaining, manager.n_timesteps
        self.model._update_current_progress_remaining = lambda steps, _: update(
            min(steps, planned), planned
        )
        self.best_path, self.best = f"{folder}/best.zip", -float("inf")
        self.began = time.time()

    def go_on(self, *_):
        seconds, steps = time.time() - self.began, self.model.num_timesteps
        is_over = seconds >= marks.seconds or steps >= most_steps
        if is_over or steps >= every_steps * (len(marks.marks) + 1):
            mean = score(self.model, EPISODES, 1_000 + steps)
            marks.marks.append((seconds, steps, mean))
            if mean > self.best:
                self.best = mean
                self.model.save(self.best_path, exclude=["_update_current_progress_remaining"])
            self.began = time.time() - seconds
        return not is_over


with tempfile.TemporaryDirectory() as scratch:
    run = Run(scratch)
    run.model.learn(10**9, callback=run.go_on)
    final = score(kind.load(run.best_path), FINAL_EPISODES, 10**8)
marks.marks = {"curve": marks.marks, "final": final}
marks.hand_in()
