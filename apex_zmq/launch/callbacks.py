"""Calls the user's callback with each line of a run's metrics."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from apex_zmq.config.environment import Stage
from apex_zmq.config.validate import validate
from apex_zmq.config.variables import expect_consent, variables_in
from apex_zmq.storage.curriculum import read_chosen, write_chosen
from apex_zmq.storage.run_dir import RunDirectory

if TYPE_CHECKING:
    from apex_zmq.resolve import ResolvedConfig

Callback = Callable[[dict[str, Any]], object]


class MetricsCallback:
    """Feeds the callback from the metrics file, so the learner may be in another process."""

    def __init__(
        self, callback: Callback | None, run_dir: RunDirectory, resolved: "ResolvedConfig"
    ) -> None:
        self._resolved = resolved
        self._callback = callback
        self._run_dir = run_dir
        self._read_bytes = (
            len(self._whole_lines(0)) if callback else 0
        )  # skips a resumed run's past
        self._error: Exception | None = None
        self._has_ended = False

    def poll(self) -> None:
        """Calls the callback with each new line. A true result or an exception stops the run.

        A result that is a mapping instead sets keyword arguments of the actors' environments.
        """
        if self._callback is None or self._error:
            return
        for line in self._whole_lines(self._read_bytes).splitlines(keepends=True):
            self._read_bytes += len(line)
            try:
                result = self._callback(report := json.loads(line))
                if isinstance(result, Mapping):
                    self._change_environments(result, report["env_steps"])
                    continue
                should_stop = bool(result)
            except Exception as error:
                self._error = error
                self._stop("stopped")
                return
            if should_stop:
                self._stop("callback")

    def finish(self) -> None:
        """Passes on the last lines after the run, and raises any exception of the callback."""
        self._has_ended = True
        self.poll()
        if self._error:
            raise self._error

    def _change_environments(self, kwargs: Mapping[str, Any], env_steps: int) -> None:
        """Hands new keyword arguments to the actors, after trying them on one environment."""
        from apex_zmq.envs.building.variants import expect_to_fit

        plain = {key: v.tolist() if hasattr(v, "tolist") else v for key, v in kwargs.items()}
        stage = validate(Stage, {"env_steps": env_steps, "kwargs": plain}, "callback.")
        config, before = self._resolved.config, read_chosen(self._run_dir)
        if (chosen := before | stage.kwargs) != before:
            named = variables_in({"kwargs": chosen}) - variables_in(config.model_dump(mode="json"))
            expect_consent(named, "the callback's result", "Name it in the config too")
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
