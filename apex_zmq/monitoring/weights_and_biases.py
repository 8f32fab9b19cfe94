"""Logs to Weights & Biases on a thread, so that a slow network never holds up training."""

import logging
import queue
import threading
from contextlib import suppress
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.config.secrets import shareable_config
from apex_zmq.storage.run_dir import RunDirectory

log = logging.getLogger(__name__)

_MOST_WAITING = 10_000  # reports; later ones are dropped
_FINISH_SECONDS = 30.0


class WandbLogger:
    def __init__(self, config: Config, run_dir: RunDirectory, lineage: str) -> None:
        self._waiting: queue.Queue[dict[str, float] | None] = queue.Queue(_MOST_WAITING)
        arguments = (config, run_dir, lineage)
        self._thread = threading.Thread(target=self._work, args=arguments, daemon=True)
        self._thread.start()

    def log(self, scalars: dict[str, float] | None) -> None:
        with suppress(queue.Full):
            self._waiting.put_nowait(scalars)

    def close(self, *, patiently: bool) -> None:
        self.log(None)
        self._thread.join(_FINISH_SECONDS if patiently else 2.0)

    def _work(self, config: Config, run_dir: RunDirectory, lineage: str) -> None:
        try:
            import wandb

            # Its metadata would hold the command line, and so any password in --redis.
            settings = wandb.Settings(x_disable_meta=True, console="off", quiet=True)
            run: Any = wandb.init(
                project=config.wandb.project,
                entity=config.wandb.entity,
                name=run_dir.path.name,
                id=lineage,
                resume="allow",
                reinit="create_new",
                dir=run_dir.path,
                config=shareable_config(config),
                settings=settings,
            )
            run.define_metric("*", step_metric="run/env_steps")
            run.define_metric("evaluation/*", step_metric="evaluation/env_steps")
            while scalars := self._waiting.get():
                run.log(scalars)
            run.finish()
        except Exception as error:
            log.warning("cannot log to Weights & Biases, and training goes on: %s", error)
