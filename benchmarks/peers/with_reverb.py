"""Reverb's server, in a process of its own: inserts and samples for each second of its CPU.

An item is 7 consecutive frames of Pong from the .npy file in the first argument; a batch is 512.
"""

import json
import subprocess
import sys

import numpy as np
import psutil
import reverb

WINDOW, BATCH, INSERTS, BATCHES = 7, 512, 20_000, 60


def serve():
    selectors = reverb.selectors.Prioritized(0.6), reverb.selectors.Fifo()
    table = reverb.Table("t", *selectors, 1_000_000, reverb.rate_limiters.MinSize(1))
    server = reverb.Server([table])
    print(server.port, flush=True)
    sys.stdin.read()


def insert(client, frames):
    with client.trajectory_writer(num_keep_alive_refs=2 * WINDOW) as writer:
        for step in range(INSERTS + WINDOW - 1):
            writer.append({"frame": frames[step % len(frames)], "reward": np.float32(0)})
            if step >= WINDOW - 1:
                writer.create_item("t", 1.0, {k: v[-WINDOW:] for k, v in writer.history.items()})
    return INSERTS


def sample(client):
    for _ in range(BATCHES):
        items = client.sample("t", BATCH, emit_timesteps=False)
        client.mutate_priorities("t", {item.info.key: np.random.random() for item in items})
    return BATCH * BATCHES


def main(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__], **pipes) as child:
        client = reverb.Client(f"localhost:{int(child.stdout.readline())}")
        server, rates = psutil.Process(child.pid), []
        for work in (lambda: insert(client, np.load(path)), lambda: sample(client)):
            before = sum(server.cpu_times()[:2])
            rates.append(work() / (sum(server.cpu_times()[:2]) - before))
    print("\nMARKS", json.dumps(rates))


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] else serve()
