"""Calls the user's callback with each line of a run's metrics."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from apex_zmq.config.schema import Stage
from apex_zmq.config.validate import validate
from apex_zmq.storage.curriculum import read_chosen, write_chosen
from apex_zmq.storage.run_dir import RunDirectory

if TYPE_CHECKING:
    from apex_zmq.resolve import ResolvedConfig

Callback = Callable[[dict[str, Any]], object]


class MetricsCallback:
    """Follows the metrics file, so it works alike in processes and in a serial run."""

    def __init__(
        self, callback: Callback | None, run_dir: RunDirectory, resolved: "ResolvedConfig"
    ) -> None:
        self._resolved = resolved
        self._callback = callback
        self._run_dir = run_dir
        self._read_bytes = len(self._whole_lines(0)) if callback else 0  # of earlier starts
        self._error: Exception | None = None
        self._has_ended = False

    def poll(self) -> None:
        """Delivers the new lines. A true result or an exception asks the learner to stop.

        A mapping instead holds new keyword arguments for the actors' environments.
        """
        if self._callback is None or self._error:
            return
        for line in self._whole_lines(self._read_bytes).splitlines(keepends=True):
            self._read_bytes += len(line)
            try:
                result = self._callback(report := json.loads(line))
                if isinstance(result, Mapping):
                    self._change_environments(result, report["env_steps"])
                should_stop = not isinstance(result, Mapping) and bool(result)
            except Exception as error:
                self._error = error
                self._stop("stopped")
                return
            if should_stop:
                self._stop("callback")

    def finish(self) -> None:
        """Delivers the last lines once the run is saved, and raises what the callback raised."""
        self._has_ended = True
        self.poll()
        if self._error:
            raise self._error

    def _change_environments(self, kwargs: Mapping[str, Any], env_steps: int) -> None:
        """Builds one environment with them first, so that a mistake reaches no actor."""
        from apex_zmq.envs.variants import expect_to_fit

        plain = {key: v.tolist() if hasattr(v, "tolist") else v for key, v in kwargs.items()}
        stage = validate(Stage, {"env_steps": env_steps, "kwargs": plain}, "callback.")
        config, before = self._resolved.config, read_chosen(self._run_dir)
        if (chosen := before | stage.kwargs) != before:
            env = config.env.with_kwargs(config.curriculum.kwargs_at(env_steps) | chosen)
            expect_to_fit(config.model_copy(update={"env": env}), self._resolved.spaces, "callback")
            write_chosen(self._run_dir, chosen)

    def _stop(self, reason: str) -> None:
        if not self._has_ended:
            self._run_dir.request_stop(reason)
        self._has_ended = True

    def _whole_lines(self, start: int) -> bytes:
        if not self._run_dir.metrics.exists():
            return b""
        with self._run_dir.metrics.open("rb") as file:
            file.seek(start)
            data = file.read()
        return data[: data.rfind(b"\n") + 1]
