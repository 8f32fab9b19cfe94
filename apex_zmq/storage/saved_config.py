"""Reads the config of a run or a checkpoint file, in order to build its environment again."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config
from apex_zmq.config.variables import expect_consent, variables_in
from apex_zmq.errors import ConfigError
from apex_zmq.storage.run_dir import RunDirectory

_OPEN_SECTIONS = ("env.", "evaluation.", "restart.", "self_play.")
_FIXED_KEYS = ("env.frame_stack", "env.layout")  # the weights depend on them


def read_saved_config(
    path: Path,
    overrides: Mapping[str, Any] | None,
    allowed_imports: Collection[str],
    *,
    evaluation: bool,
) -> Config:
    """Returns the saved config with `overrides`, and with `evaluation` its evaluation environment.

    A checkpoint file may come from anyone, unlike a run's config.yaml. So the modules that it names
    must be among the `allowed_imports`, and its environment variables need the user's consent.
    """
    if path.is_file():
        from apex_zmq.storage.checkpoint import Checkpoint

        saved = Checkpoint.load(path).config
    else:
        saved = RunDirectory(path).read_config()
    if evaluation:
        saved = saved.for_evaluation()
    config = load_config(saved.model_dump(mode="json"), overrides) if overrides else saved
    _expect_open_keys(saved, config)
    if evaluation:
        config = config.for_evaluation()
    if path.is_file():
        for name in sorted({*saved.env_names} & {*config.env_names}):
            if (module := name.rpartition(":")[0]) and module not in allowed_imports:
                raise ConfigError(
                    f"{path} names {name}, and a module that only a checkpoint names is not "
                    f"imported unasked. Give the run directory, or --allow-import {module} "
                    "(in Python, allow_import)"
                )
        before, now = (variables_in(each.env.model_dump(mode="json")) for each in (saved, config))
        expect_consent(
            before & now, str(path), "Give the run directory, or the argument with --set"
        )
    return config


def expect_torso_consent(saved: Config, path: Path) -> None:
    """Refuses a checkpoint whose network settings read environment variables without consent."""
    named = variables_in(saved.network.model_dump(mode="json"))
    if named and RunDirectory(path).config.is_file():
        named -= variables_in(RunDirectory(path).read_config().network.model_dump(mode="json"))
    expect_consent(named, f"the torso in {path}", "Give the run directory")


def _expect_open_keys(saved: Config, config: Config) -> None:
    before = saved.dotted()
    for key, value in config.dotted().items():
        is_open = key.startswith(_OPEN_SECTIONS) and key not in _FIXED_KEYS
        if not is_open and (key not in before or before[key] != value):
            advice = (
                "use --seed" if key == "seed" else "only the environment and the evaluation can"
            )
            raise ConfigError(f"{key}: cannot be changed for a trained policy; {advice}")
