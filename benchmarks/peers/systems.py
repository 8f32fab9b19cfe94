"""Installs each peer in an environment of its own, and runs it or apex-zmq for its marks."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from benchmarks.peers.marks import SOLVED
from tests.processes import ROOT, latest, read_metrics

UPDATE_TASKS = ("small-dqn", "small-dpg", "r2d2")  # whose marks count updates, not steps
TORCH = ["torch==2.13.0"]
PACKAGES = {
    "sample_factory": [
        TORCH,
        ["sample-factory==2.1.1", "gymnasium==0.29.1", "numpy<2"],
    ],
    # Its own requirements rule out the versions of Gymnasium and NumPy that this emulator needs.
    "sample_factory_atari": [
        TORCH,
        [
            f"--constraint={ROOT / 'constraints.txt'}",
            "ale-py",
            "gymnasium",
            "psutil",
            "tensorboard",
        ],
        ["signal-slot-mp", "faster-fifo", "colorlog", "tensorboardX", "threadpoolctl"],
        ["--no-deps", "sample-factory==2.1.1", "opencv-python-headless"],
    ],
    "rllib": [TORCH, ["ray[rllib]==2.61.*"]],
    "stable_baselines3": [TORCH, ["stable-baselines3==2.9.*", "ale-py", "opencv-python-headless"]],
    "sbx": [TORCH, ["sbx-rl==0.28.*", "stable-baselines3==2.9.*", "gymnasium[mujoco]"]],
    "zoo": [TORCH, ["rl-zoo3==2.9.*", "sbx-rl==0.28.*", "gymnasium[mujoco,box2d]"]],
    "d3rlpy": [TORCH, ["d3rlpy==2.8.1", "minari[hdf5]", "pillow", "gymnasium[mujoco]"]],
    "reverb": [["dm-reverb[tensorflow]==0.14.0", "numpy<2", "psutil"]],
}
# A peer gets loopback and no other network: some listen on every interface, or report home.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up; exec "$@"', "sh"]


def python_of(peer, folder):
    venv = folder / peer
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        for packages in PACKAGES[peer]:
            subprocess.run([venv / "bin/pip", "install", "-q", *packages], check=True)
        (venv / "installed").touch()
    return venv / "bin/python"


def run_peer(peer, folder, *arguments):
    """Returns when it was started, and what it handed in."""
    command = [python_of(peer, folder), Path(__file__).with_name(f"with_{peer}.py"), *arguments]
    env = os.environ | {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"), "PYTHONPATH": ""}
    began = time.time()
    result = subprocess.run(
        [*ISOLATED, *map(str, command)], env=env, capture_output=True, text=True
    )
    if "\nMARKS " not in result.stdout:
        raise RuntimeError(f"{peer} failed:\n{result.stderr[-3000:]}")
    return began, json.loads(result.stdout.rpartition("\nMARKS ")[2].splitlines()[0])


def run_ours(config, task, seconds, seed, *settings, checkout=ROOT):
    """As `run_peer`.

    No peer has an evaluator, so ours has none. An older checkout needs one, which plays one step.
    """
    common = [f"seed={seed}", f"evaluation={{episodes: {int(checkout != ROOT)}, max_steps: 1}}"]
    common.append(f"learner.metrics_seconds={0.1 if task == 'solve' else 1}")
    common.append("stop={seconds: 900, eval_return: null, env_steps: null}")
    with tempfile.TemporaryDirectory() as folder:
        run_dir, sets, marks = Path(folder), [f"--set={s}" for s in (*common, *settings)], []
        command, began = (
            [checkout / "bin/train", config, f"--run-dir={run_dir}", *sets],
            time.time(),
        )
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=checkout) as train:
            while train.poll() is None:
                time.sleep(0.05 if task == "solve" else 0.5)
                if not (line := latest(run_dir)).get("updates") or "stop_reason" in line:
                    continue
                score = line["episode_return"] if line["episodes"] >= 100 else 0
                at = time.time() if task.startswith(("solve", "laggy")) else line["wall_seconds"]
                count = line["updates"] if task in UPDATE_TASKS else line["env_steps"]
                marks.append((at, line.get("steps_trained", count), score))
                if at - marks[0][0] >= seconds or (task == "solve" and score >= SOLVED):
                    train.terminate()
                    break
            said = train.stderr.read()
        if train.returncode or not read_metrics(run_dir):
            raise RuntimeError(said)
    return began, marks
