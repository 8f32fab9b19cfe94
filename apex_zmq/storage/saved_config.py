"""Reads the config of a run or a checkpoint file, in order to build its environment again."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config, is_scripted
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
    """Returns the config with `overrides`. With `evaluation`, its `env` is the one of evaluation.

    A run's config.yaml is the user's own. A checkpoint file may come from anyone, so the modules of
    its environment, wrappers and opponents must be among the `allowed_imports`.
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
        for name in sorted(_names(saved) & _names(config)):
            if (module := name.rpartition(":")[0]) and module not in allowed_imports:
                raise ConfigError(
                    f"{path} names {name}, and a module that only a checkpoint names is not "
                    f"imported unasked. Give the run directory, or --allow-import {module} "
                    "(in Python, allow_import)"
                )
    return config


def _names(config: Config) -> set[str]:
    players = filter(is_scripted, (config.env.other_agents, *config.self_play.fixed_opponents))
    return {config.env.id, *(wrapper.id for wrapper in config.env.wrappers), *players}


def _expect_open_keys(saved: Config, config: Config) -> None:
    before = saved.dotted()
    for key, value in config.dotted().items():
        is_open = key.startswith(_OPEN_SECTIONS) and key not in _FIXED_KEYS
        if not is_open and (key not in before or before[key] != value):
            advice = (
                "use --seed" if key == "seed" else "only the environment and the evaluation can"
            )
            raise ConfigError(f"{key}: cannot be changed for a trained policy; {advice}")
