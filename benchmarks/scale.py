"""What a large run asks of the loader, the replay and Redis: python -m benchmarks.scale COMMAND"""

import contextlib
import itertools
import time

import click
import numpy as np
import psutil
import torch

from apex_zmq.actor.actor import Actor
from apex_zmq.actor.parameter_client import ParameterClient
from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.flows import Prioritized
from apex_zmq.learner.cluster.publishing_pace import PublishingPace
from apex_zmq.networks.weights import snapshot, to_arrays
from apex_zmq.system.memory import keep_freed_memory
from apex_zmq.system.signals import Interrupt
from apex_zmq.transport.codec import encode
from apex_zmq.transport.messages import Delivery
from apex_zmq.transport.records import ActorAssignment, Parameters
from benchmarks.stand_in import RUN, StandIn, cpu_seconds
from tests.pipeline import make_actor, resolve_config

STEPS_IN, SAMPLES_OUT = 12_500, 9_700  # each second, in the Ape-X paper


@click.group(help=__doc__)
def main():
    keep_freed_memory()
    torch.set_num_threads(1)


@main.command()
@click.option("--batches", default=64, show_default=True, help="In a request: 100 ms of a GPU.")
@click.option("--capacity", default=2_000_000, show_default=True)
def loader(batches, capacity):
    """The CPU time of a GPU learner's host and of the replay, on Pong.

    There is one new step for 8 samples. The GPU's work is left out, and so is sending the steps.
    """
    sets = {"replay.capacity": capacity}
    with StandIn(sets | {"actors": {"envs": 32, "chunk_length": 100}}, batches=batches) as run:
        run.insert(capacity)
        with run.prefetcher() as source:

            def train(requests):
                """Returns the samples, and the CPU time that sending the steps took here."""
                samples = steps = sending = 0
                for _ in range(requests):
                    began = time.thread_time()
                    steps += run.insert(samples // 8 - steps)
                    sending += time.thread_time() - began
                    samples += run.take(source, batches)
                return samples, sending

            while run.take(source, 1) and run.pipeline.loader.copy.fetched_share:
                pass  # the copy catches up with the table
            train(5)
            for _ in range(3):
                before = cpu_seconds(run.replay), time.process_time()
                samples, sending = train(100)
                host = time.process_time() - before[1] - sending
                print(
                    f"samples a CPU second: the learner's host {samples / host:,.0f}, the replay "
                    f"{samples / (cpu_seconds(run.replay) - before[0]):,.0f}; windows fetched: "
                    f"{run.pipeline.loader.copy.fetched_share:.1%}"
                )


@main.command()
@click.option("--config", default="apex/atari", show_default=True)
@click.option("--envs", default=112, show_default=True, help="As on 16 cores with a GPU.")
def actor(config, envs):
    """The time of an Atari actor's own thread, without the emulator and the network.

    The emulator's frames are recorded Pong. The time covers checks, frame stacks, chunks, initial
    priorities, compression and msgpack.
    """
    resolved = resolve_config(config, {"env.id": "ALE/Pong-v5", "learner.capture": False})
    environments = resolved.environments(envs, threads=2)
    actor = Actor(resolved, environments, ActorAssignment(index=0, first_env=0, total_envs=envs))
    actor.step()
    rng = np.random.default_rng(0)
    for half in environments._stepper._halves:
        games = half._simulator.env._games
        games.recv() if half._simulator.env._is_stepping else None
        played = [games.step(rng.integers(6, size=half.count)) for _ in range(200)]
        games.send, games.recv = lambda _: None, itertools.cycle(played).__next__
    act, decided = actor._agent._act, {}
    actor._agent._act = lambda *given: (
        decided.get(len(given[0])) or decided.setdefault(len(given[0]), act(*given))
    )
    for number in range(4):
        began, before = time.thread_time(), actor.env_steps
        while actor.env_steps - before < 100_000:
            actor.step()
            if actor.chunk_is_full:
                encode(
                    Delivery(run_id=RUN, sequence=1, chunk=actor.cut(), progress=actor.progress())
                )
        if number:
            print(
                f"{1e6 * (time.thread_time() - began) / (actor.env_steps - before):.1f} µs a step"
            )


@main.command()
@click.option("--seconds", default=20, show_default=True)
@click.option("--device", default="auto", show_default=True)
def learner(seconds, device):
    """The learner's samples a second from a real replay, and from one batch on its device."""
    settings = {"learner.device": device}
    with StandIn(settings, config="apex/atari", batches=None) as run, run.trainer.kernels():
        run.insert(100_000)
        with run.prefetcher(has_device=True) as source:

            def rate(fetch):
                began, batches = time.monotonic(), 0
                while time.monotonic() - began < seconds:
                    for update in run.pipeline.train(fetch()):
                        source.priorities.extend(update.priorities)
                    batches += 1
                run.trainer.take_statistics()  # waits for the device
                return 512 * batches / (time.monotonic() - began)

            rate(lambda: source.get(30))  # to warm up
            fed, resident = rate(lambda: source.get(30)), source.get(30)._replace(writes=[])
            alone = rate(lambda: resident._replace(is_last=True))
        print(
            f"apex/atari on {run.trainer.device} ({run.trainer.path}), samples a second: "
            f"{fed:,.0f} from a replay and {alone:,.0f} from one batch, {fed / alone:.0%}"
        )


@main.command()
@click.option("--actors", default=360, show_default=True)
@click.option("--capacity", default=2_000_000, show_default=True)
def load(actors, capacity):
    """A full replay's CPU under the paper's load, from actors of one environment each."""
    with StandIn({"actors.envs": 1, "replay.capacity": capacity}, actors) as run:
        run.insert(capacity)
        with run.prefetcher() as source:
            began, before, steps, samples = time.monotonic(), cpu_seconds(run.replay), 0, 0
            while (seconds := time.monotonic() - began) < 20:
                steps += run.insert(STEPS_IN * seconds - steps)
                samples += run.take(source, int(SAMPLES_OUT * seconds - samples) // 512)
                time.sleep(0.002)
            share, links = (
                (cpu_seconds(run.replay) - before) / seconds,
                run.replay.net_connections(),
            )
        print(
            f"{sum(link.status == 'ESTABLISHED' for link in links)} connections, capacity "
            f"{capacity:,}: {steps / seconds:,.0f} in and {samples / seconds:,.0f} out a second, "
            f"on {share:.1%} of a core"
        )


@main.command()
@click.option("--actors", default=360, show_default=True)
@click.option("--per-host", default=16, show_default=True)
def pollers(actors, per_host):
    """Redis under actors' own threads for statuses and for the Nature network's weights.

    One actor of each host fetches. The others would read its file, which Redis does not feel, and
    here leave that out: one process could not keep up.
    """
    with StandIn({"actors.envs": 1}, config="apex/atari") as run, contextlib.ExitStack() as stack:
        run.actors = actors
        weights, threads = to_arrays(snapshot(run.trainer.network)), []

        pace, updates = PublishingPace(run.trainer.algorithm, 0), itertools.count(10, 10)
        pace.other_hosts = -(-actors // per_host)

        def publish(seconds):
            for _ in range(10 * seconds):
                if pace.is_due(next(updates)):
                    run.store.post(Parameters(run_id=RUN, version=run.version + 1, weights=weights))
                    run.version += 1
                time.sleep(0.1)

        publish(1)
        progress = make_actor(run.resolved).progress().model_copy(update={"returns": [0.5] * 100})
        for number in range(actors):
            watcher = stack.enter_context(RunWatcher(run.store, "actor", Interrupt()))
            watcher.details = {"progress": progress}
            parameter_client = ParameterClient(run.store, RUN, "", Prioritized.poll_seconds, None)
            if number % per_host:
                parameter_client._weight_cache.fetch = lambda *_: threads[0].parameters
            parameter_client.assignment = ActorAssignment(
                index=number, first_env=number, total_envs=actors
            )
            threads.append(stack.enter_context(contextlib.closing(parameter_client)))
            time.sleep(1 / actors)
        publish(5)
        server, process = run.store.backend._redis, psutil.Process(run.redis.process.pid)
        began, cpu, before = time.monotonic(), cpu_seconds(process), server.info("stats")
        publish(20)
        seconds, after = time.monotonic() - began, server.info("stats")
        commands, sent = (
            (after[name] - before[name]) / seconds
            for name in ("total_commands_processed", "total_net_output_bytes")
        )
        age = max(
            run.version - parameter_client.parameters.version
            for parameter_client in threads[::per_host]
        )
        print(
            f"{commands:,.0f} commands and {sent / 1e6:,.0f} MB a second, on "
            f"{(cpu_seconds(process) - cpu) / seconds:.1%} of a core; {age} sets behind at most"
        )


if __name__ == "__main__":
    main()
