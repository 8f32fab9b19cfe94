"""The figures of a machine with a GPU: python -m benchmarks.gpu [PIECE...]

Each piece takes under ten minutes, and runs in a process of its own, so a failure costs only it.
"""

import contextlib
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import torch

from apex_zmq.system.devices import pick_device
from apex_zmq.system.memory import keep_freed_memory
from benchmarks import suite
from benchmarks.gpu import limits, updates
from benchmarks.peers.systems import run_peer
from benchmarks.programs import run_programs
from tests.processes import ROOT

PONG = "env.id=ALE/Pong-v5"
say = functools.partial(print, flush=True)


class Pieces:
    """With `small`, each runs for a moment on little data. That only shows that it works."""

    def __init__(self, device, small):
        self.device, self.small = device, small

    def tests(self):
        command = ["env", f"TEST_DEVICE={self.device}", sys.executable, "-m", "pytest", "-q"]
        subprocess.run([*command, "tests/gpu/test_on_the_device.py"], check=True, cwd=ROOT)

    def updates(self):
        seconds, sets = (0.2, {"learner.batch_size": 4}) if self.small else (2, {})
        for config in updates.UPDATES:
            rates = (
                updates.updates(config, self.device, on, seconds, sets) for on in (False, True)
            )
            say(f"{config}, updates a second from one batch: {' and '.join(rates)}")
        rates = (updates.acting(self.device, on, seconds) for on in (False, True))
        say(f"the Nature network, actions a second: {' and '.join(rates)}")

    def apex(self):
        run = self._run("apex/atari", 60, PONG, table=True)
        limit = limits.q_learning_samples(self.device, *(8, 1) if self.small else (512, 3))
        rate = run.rate("samples_trained")
        say(f"apex/atari: {rate:,.0f} samples a second, {rate / limit:.0%} of the limit")

    def impala(self):
        rate = self._run("impala/atari", 60, PONG).rate("env_steps")
        limit = limits.emulator_on_all_cores("pong", 1 if self.small else 5)
        say(f"impala/atari: {rate:,.0f} steps a second, {rate / limit:.0%} of the emulator")

    def sample_factory(self):
        device = "cpu" if self.device.type == "cpu" else "gpu"
        arguments = ("pong", 10 if self.small else 60, 0, f"--device={device}")
        marks = run_peer("sample_factory_atari", ROOT / "build/peers", *arguments)[1]
        first, last = marks[len(marks) // 4], marks[-1]
        say(f"Sample Factory: {(last[1] - first[1]) / (last[0] - first[0]):,.0f} steps a second")

    def pong(self):
        run = self._run("apex/pong", 240)
        say(f"apex/pong: {run.summary['eval_return']} after {run.seconds:.0f} s")

    def breakout(self):
        with self._from_init("ALE/Breakout-v5", *["algorithm.name=btr"] * self.small) as config:
            run = self._run(config, 560, "evaluation.final_seconds=20", table=True)
        for seconds in (240, 600):
            means = [each["mean"] for each in run.evaluations if each["wall_seconds"] <= seconds]
            say(f"Breakout from init, the last evaluation by {seconds} s: {(means or [None])[-1]}")

    def small_networks(self):
        with self._from_init("Hopper-v5") as hopper:
            for name, config in (("apex/cartpole", "apex/cartpole"), ("Hopper from init", hopper)):
                for sets in ([], ["learner.device=cpu"], [f"learner.device={self.device}"]):
                    rate = self._run(config, 30, "stop.eval_return=null", *sets).rate("updates")
                    say(f"{name}, {(sets or ['as fitted'])[0]}: {rate:,.0f} updates a second")

    def humanoid(self):
        self._control("Humanoid-v5")

    def ant(self):
        self._control("Ant-v5")

    def _control(self, task):
        with tempfile.TemporaryDirectory() as folder:
            result = suite.run(task, 0, 20 if self.small else 300, [], Path(folder, "task"))
        say(f"{task} from init: {result.score:,.0f} after {result.env_steps:,} steps")

    def _run(self, config, seconds, *sets, table=False):
        sets = [*sets, f"stop.seconds={20 if self.small else seconds}"]
        if self.small:
            sets += ["learner={batch_size: 8, metrics_seconds: 1}", "evaluation.max_steps=50"]
            sets += ["replay={capacity: 20000, warmup_steps: 500}"] * table
        run = run_programs(config, *sets)
        say(f"  chose {'; '.join(run.choices)}. Updates: {run.summary['update_path']}")
        return run

    @contextlib.contextmanager
    def _from_init(self, env_id, *assignments):
        with tempfile.TemporaryDirectory() as folder:
            config, sets = Path(folder, "config.yaml"), [f"--set={each}" for each in assignments]
            subprocess.run([ROOT / "bin/init", env_id, f"--output={config}", *sets], check=True)
            yield config


NAMES = [name for name in vars(Pieces) if not name.startswith("_")]


@click.command(help=__doc__)
@click.argument("pieces", type=click.Choice(NAMES), nargs=-1)
@click.option("--device", default="cuda", show_default=True, help="With cpu, all is small.")
def main(pieces, device):
    if len(pieces) == 1:
        keep_freed_memory()
        torch.set_num_threads(1)
        getattr(Pieces(pick_device(device, "--device"), device == "cpu"), pieces[0])()
        return
    command = [sys.executable, "-m", "benchmarks.gpu", f"--device={device}"]
    if failed := [piece for piece in pieces or NAMES if subprocess.call([*command, piece])]:
        raise click.ClickException(f"these pieces failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
