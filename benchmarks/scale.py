"""What a large run asks of the loader, the replay and Redis: python -m benchmarks.scale COMMAND"""

import contextlib
import time

import click
import psutil
import torch

from apex_zmq.actor.parameter_client import ParameterClient
from apex_zmq.cluster.run_watcher import RunWatcher
from apex_zmq.networks.weights import snapshot, to_arrays
from apex_zmq.system.memory import keep_freed_memory
from apex_zmq.system.signals import Interrupt
from apex_zmq.transport.records import ActorAssignment, Parameters
from benchmarks.stand_in import RUN, StandIn, cpu_seconds, per_cpu_second
from tests.pipeline import make_actor

STEPS_IN, SAMPLES_OUT = 12_500, 9_700  # each second, in the Ape-X paper


@click.group(help=__doc__)
def main():
    keep_freed_memory()
    torch.set_num_threads(1)


@main.command()
@click.option("--threads", default=1, show_default=True)
def loader(threads):
    """Pong samples that the loader delivers, with nothing for a training step."""
    with StandIn({}) as run:
        run.insert(100_000)
        with run.prefetcher(threads) as source:
            run.take(source, 20)
            began = time.monotonic()
            rate = per_cpu_second(psutil.Process(), lambda: run.take(source, 600))
            print(
                f"{600 * 512 / (time.monotonic() - began):,.0f} a second; {rate:,.0f} a CPU second"
            )


@main.command()
@click.option("--threads", default=4, show_default=True)
@click.option("--seconds", default=20, show_default=True)
@click.option("--device", default="auto", show_default=True)
@click.option("--capture", is_flag=True, help="On a GPU too.")
def learner(threads, seconds, device, capture):
    """The learner's samples a second from a real replay, and from one batch on its device."""
    settings = {"learner.device": device, "learner.capture": capture or None}
    with StandIn(settings, config="apex/atari") as run:
        run.insert(100_000)
        with run.prefetcher(threads) as source:

            def rate(fetch):
                began, batches = time.monotonic(), 0
                while time.monotonic() - began < seconds:
                    for update in run.pipeline.train(fetch()):
                        source.priorities.extend(update.priorities)
                    batches += 1
                run.trainer.take_statistics()  # waits for the device
                return 512 * batches / (time.monotonic() - began)

            resident = source.get(30)
            rate(lambda: source.get(30))  # to warm up
            fed, alone = rate(lambda: source.get(30)), rate(lambda: resident)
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
        with run.prefetcher(unpacking=False) as source:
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
@click.option("--poll-seconds", default=2.8, show_default=True, help="The paper's 400 frames.")
def pollers(actors, per_host, poll_seconds):
    """Redis under actors' own threads for statuses and for the Nature network's weights.

    One actor of each host fetches. The others would read its file, which Redis does not feel, and
    here leave that out: one process could not keep up.
    """
    with StandIn({"actors.envs": 1}, config="apex/atari") as run, contextlib.ExitStack() as stack:
        run.actors = actors
        weights, threads = to_arrays(snapshot(run.trainer.network)), []

        def publish(seconds):
            for _ in range(seconds):
                run.store.post(Parameters(run_id=RUN, version=run.version + 1, weights=weights))
                run.version += 1
                time.sleep(1)

        publish(1)
        progress = make_actor(run.resolved).progress().model_copy(update={"returns": [0.5] * 100})
        for number in range(actors):
            watcher = stack.enter_context(RunWatcher(run.store, "actor", Interrupt()))
            watcher.details = {"progress": progress}
            parameter_client = ParameterClient(run.store, RUN, "", poll_seconds, None)
            if number % per_host:
                parameter_client._weight_cache.fetch = lambda *_: threads[0].parameters
            parameter_client.assignment = ActorAssignment(
                index=number, first_env=number, total_envs=actors
            )
            threads.append(stack.enter_context(contextlib.closing(parameter_client)))
            time.sleep(poll_seconds / actors)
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
            f"{(cpu_seconds(process) - cpu) / seconds:.1%} of a core; no weights over {age} s old"
        )


if __name__ == "__main__":
    main()
