"""What a run, or one host's actors, may use of this machine."""

from typing import NamedTuple

from apex_zmq.config.schema import Config
from apex_zmq.system.devices import pick_device
from apex_zmq.system.resources import learners_on_host, memory_bytes, own_cores, sharers

_MOST_THREADS = 8  # batches are too small to feed more


class Hardware(NamedTuple):
    cores: int
    memory_bytes: int
    has_gpu: bool
    has_learner: bool = True  # on this host, beside the actors

    @classmethod
    def here(cls) -> "Hardware":
        return cls(own_cores(), memory_bytes() // sharers(), pick_device("auto").type != "cpu")

    def __str__(self) -> str:
        gpu = "a GPU" if self.has_gpu else "no GPU"
        return f"{self.cores} cores, {self.memory_bytes / 1e9:.0f} GB and {gpu}"

    def is_gpu(self, device: str) -> bool:
        return self.has_gpu if device == "auto" else device != "cpu"

    @property
    def actor_cores(self) -> int:
        """Returns the cores for actors: all but the learner's one, or two from six cores up."""
        return max(1, self.cores - self.has_learner * (1 + (self.cores >= 6)))


def learner_threads(config: Config, cores: int, actors_on_host: int) -> int:
    """Returns the learner's torch threads: by default the cores that other processes leave."""
    if config.learner.threads is not None:
        return config.learner.threads
    if config.network.torso == "mlp" or config.learner.device.startswith("cuda"):
        return 1  # waking a pool costs more than small dense layers gain from it
    left = cores - max(actors_on_host, config.actors.threads if actors_on_host else 0) - 1
    return max(1, min(left // learners_on_host(), _MOST_THREADS))
