"""Prints docs/reference.md, from the settings' classes and each algorithm's defaults."""

import json

from apex_zmq.algorithms import BUILT_IN, OFFLINE
from apex_zmq.config.load import load_config
from apex_zmq.config.schema import Config
from apex_zmq.resolve import resolve

HEAD = """# Config keys

Every key, as `scripts/reference.py` reads it from the code. A default is that for vector
observations, followed by those that differ. A schedule is a number, or points such as
`[[0, 1e-3], [1e6, 0]]`: pairs of `env_steps` and a value, joined by straight lines and level
beyond.
"""


def defaults(algorithm, env_id, recurrent=False):
    """Of each key that the run uses."""
    network = {"recurrent": True} if recurrent else {}
    source = {"env": {"id": env_id}, "algorithm": {"name": algorithm}, "network": network}
    source["data"] = {"datasets": ["unread"] if algorithm in OFFLINE else []}
    resolved = resolve(load_config(source))
    values = resolved.config.dotted() | {
        "env.action_mask": "auto",
        "env.origin": None,
        "data.datasets": [],
    }
    return {key: value for key, value in values.items() if key not in resolved.unused_keys}


def shown(value):
    return f"`{json.dumps(value).strip(chr(34))}`"


def row(key, text, plain, recurrent, atari):
    users = [name for name in BUILT_IN if key in plain[name] | recurrent[name]]
    holders = {}
    for name in users:
        holders.setdefault(shown((recurrent[name] | plain[name])[key]), []).append(name)
    first, *others = holders
    default = "; ".join([first, *(f"{', '.join(holders[value])} {value}" for value in others)])
    if key in atari and atari[key] != plain["apex"][key]:
        default += f"; Atari {shown(atari[key])}"
    default = {"env.id": "", "algorithm.name": first}.get(key, default)
    rest = [name for name in BUILT_IN if name not in users]
    only = (
        f" For {', '.join(users)}." if len(users) <= len(rest) else f" Not for {', '.join(rest)}."
    )
    only = only if rest else ""
    only += "" if any(key in plain[n] for n in users if n != "r2d2") else " Only if recurrent."
    return f"| `{key}` | {default} | {text}{only} |"


def page():
    plain, recurrent = {}, {}
    for name, kind in BUILT_IN.items():
        env_id = "CartPole-v1" if "Discrete" in kind.action_kinds else "Pendulum-v1"
        plain[name], recurrent[name] = (
            defaults(name, env_id),
            defaults(name, env_id, kind.can_recur),
        )
    atari, sections = defaults("apex", "ALE/Pong-v5"), {"The run": Config.descriptions()}
    for heading, field in Config.model_fields.items():
        kinds = [field.annotation] if heading not in sections["The run"] else []
        if heading == "algorithm":
            kinds = [kind.settings_class for kind in BUILT_IN.values()]
        for kind in kinds:
            texts = {f"{heading}.{key}": kind.descriptions()[key] for key in kind.model_fields}
            sections[heading] = sections.get(heading, {}) | texts
    lines = [HEAD]
    for heading, texts in sections.items():
        lines += [f"## {heading}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        lines += [*(row(key, text, plain, recurrent, atari) for key, text in texts.items()), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
