"""`init`: a first config for an environment, with each key explained."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from apex_zmq import algorithms
from apex_zmq.config.environment import DATASET
from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config
from apex_zmq.data.dataset import Dataset
from apex_zmq.envs.building.make import find_spec
from apex_zmq.envs.stepping.probe import probe
from apex_zmq.errors import ConfigError
from apex_zmq.resolve import ResolvedConfig, resolve
from apex_zmq.spaces.observations import images_of
from apex_zmq.tools.first_settings import OFFLINE_UPDATES, choose_algorithm, choose_settings

_SHOWN = {
    "env": ("id", "kwargs", "wrappers", "action_mask", "info_metrics", "layout", "frame_stack"),
    "algorithm": ("name", "gamma", "learning_rate", "n_step", "entropy_cost", "normalize_returns"),
    "network": ("torso", "hidden", "recurrent"),
    "actors": ("parallel",),
    "replay": ("capacity", "samples_per_step"),
    "learner": ("batch_size",),
    "evaluation": ("episodes",),
    "stop": ("env_steps", "eval_return"),
}
_SHOWN_FOR_CLIENTS = {
    "env": (
        "id",
        "observation_space",
        "action_space",
        "action_mask",
        "info_metrics",
        "frame_stack",
    ),
    "actors": ("port", "bind", "key_file", "envs"),
}


def write_config(
    env_id: str | None, overrides: Mapping[str, Any], path: Path, datasets: Sequence[str] = ()
) -> str:
    """Writes the config, and returns which algorithm it chose and why. It overwrites no file.

    Without `env_id`, the run learns offline from the `datasets`.
    """
    source: dict[str, Any] = {"env": {"id": env_id}} if env_id else {}
    source |= {"data": {"datasets": [*datasets]}} if datasets else {}
    given = load_config(source, overrides)
    is_data_alone = given.env.id == DATASET and given.data.datasets
    spaces = (Dataset(given.data.datasets[0]).probe if is_data_alone else probe)(given).spaces
    name, reason = choose_algorithm(given, spaces, is_offline=not env_id)
    source["algorithm"] = {"name": name}
    if algorithms.find(name).is_offline():
        source["stop.updates"] = OFFLINE_UPDATES
    else:
        steps = 10_000_000 if images_of(spaces.observation) else 1_000_000
        threshold = find_spec(given.env.id).reward_threshold
        source |= {"stop.env_steps": steps, "stop.eval_return": threshold}
    source |= choose_settings(resolve(load_config(source, overrides)))
    given = load_config(source, overrides)
    choice = f"{name}, for {reason}"
    text = f"# {choice}. A key that is commented out shows its default.\n" + _text(given)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}; pick another --output") from None
    return choice


def _text(given: Config) -> str:
    resolved: ResolvedConfig = resolve(given)
    values, asked = resolved.config.model_dump(mode="json"), given.model_dump(exclude_unset=True)
    lines = [f"seed: {values['seed']}"]
    for heading in (heading for heading, keys in values.items() if isinstance(keys, dict)):
        kind = type(getattr(resolved.config, heading))
        if heading == "algorithm":
            kind = algorithms.find(given.algorithm.name).settings_class
        shown = (_SHOWN | _SHOWN_FOR_CLIENTS if given.has_clients else _SHOWN).get(heading, ())
        keys = dict.fromkeys([*shown, *asked.get(heading, ())])
        lines += ["", f"{heading}:"] if keys else []
        for key in keys:
            if key in values[heading] and f"{heading}.{key}" not in resolved.unused_keys:
                lines += [
                    f"  ## {line}" for line in textwrap.wrap(kind.descriptions().get(key, ""), 90)
                ]
                mark = "" if key in asked.get(heading, ()) else "# "
                lines.append(
                    f"  {mark}{key}: {json.dumps(values[heading][key], ensure_ascii=False)}"
                )
    return "\n".join(lines) + "\n"
