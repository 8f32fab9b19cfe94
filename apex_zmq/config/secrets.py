"""Keeps literal secrets out of what is shared: checkpoints, Weights & Biases and reports.

A secret is recognised by its argument's name, or by how it looks. A `${NAME}` reference to an
environment variable stands in for it, so whoever has only the checkpoint can supply their own.
"""

import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any

from apex_zmq.config.schema import Config
from apex_zmq.config.variables import STAND_IN, has_reference
from apex_zmq.config.yaml_text import KEYWORD_ARGUMENTS

_FREE_FORM = (*KEYWORD_ARGUMENTS, "algorithm")  # the keys under which users choose the names

# These match the end of a name in snake_case.
_PASSWORD = re.compile(
    r"(passwords?|passwd|passphrase|passcode|(^|_)(pwd|pw)|(^|db_|user_)pass)_?\d*$"
)
_SECRET = re.compile(
    r"""(token|(api|access|auth)_?tokens|secrets?|credentials?|creds|authorization|cookies?
    |(^|_)(auth|bearer|jwt|signature)
    |(api|access|secret|private|licen[cs]e|auth|account|client|subscription|app|ssh|service
      |encryption|signing|master)_?keys?
    )(_?\d+|_value|_string)?$""",
    re.VERBOSE,
)
_VOCABULARY = re.compile(r"(^|_)(pad|padding|eos|bos|cls|class|sep|unk|mask|start|end|stop)_token$")
_RANDOM_TEXT = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{16,}")

# The group `secret` of each is a secret, whatever the argument is called.
_FORMS = [
    re.compile(form, re.DOTALL)
    for form in (
        r"://[^/\s:@]*:(?P<secret>(?!\d+[/?#])\S+)@",  # a password, which a port is not
        r"https?://(?P<secret>[^/\s:@]{16,})@",  # a token in place of the user
        r"\b(?:Bearer|Basic) (?P<secret>[\w.~+/=-]{8,})",
        r"hooks\.slack\.com/services/(?P<secret>[\w/]+)",
        r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----.*)",
        r"(?<![\w/-])(?P<secret>(?:sk|pk|xox[a-z]|glpat)-(?=[\w-]*\d)[\w-]{16,}"
        r"|(?:hf|gh[opsur]|github_pat|[sr]k_live)_\w{20,}|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}"
        r"|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]*)",
    )
]
# As in a URL's query, a connection string, a header, JSON, or a command line.
_NAME = re.compile(
    r"""(?<![\w-])(?:(?P<flag>--[\w-]+)[ ]+|(?P<name>[\w-]+)["']?[ ]*(?:=|:(?!//))[ ]*)"""
)
_VALUE = re.compile(r"""(?:Bearer |Basic )?("[^"]*"|'[^']*'|\$\{\w+\}|[^\s&;,{}"']+)""")


def shareable_config(config: Config) -> dict[str, Any]:
    """Returns the config as plain data, without literal secrets."""
    return dict(hide_secrets(config.model_dump(mode="json")))


def hide_secrets(data: Any) -> Any:
    """Returns plain data with a stand-in for each literal secret among its keyword arguments.

    It takes a config, a part of one, or anything that holds such parts. Keys may be dotted.
    """
    return _hide(data, None)


def hide_in_text(text: str) -> str:
    """Returns a message or a command's argument with `***` in place of each secret."""
    return _hide_parts(text, lambda: "***")


def restore_secrets(shared: Any, own: Any) -> Any:
    """Puts the secrets from the config `own` back into the config `shared`.

    It does so only for keyword arguments that are the same in both, apart from their secrets.
    """
    if isinstance(shared, list) and isinstance(own, list) and len(shared) == len(own):
        return [*map(restore_secrets, shared, own)]
    if not (isinstance(shared, Mapping) and isinstance(own, Mapping)):
        return shared
    restored = dict(shared)
    for key in shared.keys() & own.keys():
        if key not in _FREE_FORM:
            restored[key] = restore_secrets(shared[key], own[key])
        elif _hide(own[key], ()) == shared[key]:
            restored[key] = own[key]
    return restored


def _hide(value: Any, path: tuple[str, ...] | None) -> Any:
    """Replaces the secrets in a value.

    `path` holds the keys that lead to it from the keyword arguments, and is None outside them.
    """
    if isinstance(value, Mapping):
        return {key: _hide(each, _descend(path, str(key))) for key, each in value.items()}
    if isinstance(value, list | tuple):
        if path is None:
            return [_hide(each, None) for each in value]
        # In a command line, the name is the item before.
        flags = [[x] if isinstance(x, str) and x.startswith("-") else [] for x in (None, *value)]
        return [_hide(each, (*path, *flags[i], str(i))) for i, each in enumerate(value)]
    if path is None or isinstance(value, bool) or not isinstance(value, str | int):
        return value
    name = STAND_IN + re.sub(r"[^A-Z0-9]+", "_", "_".join(path).upper())
    references = (f"${{{name}{f'_{n}' * (n > 1)}}}" for n in itertools.count(1))
    if not has_reference(str(value)) and any(_is_secret(part, value) for part in path):
        return next(references)
    return _hide_parts(value, references.__next__) if isinstance(value, str) else value


def _descend(path: tuple[str, ...] | None, key: str) -> tuple[str, ...] | None:
    for part in key.split("."):
        path = (*path, part) if path is not None else () if part in _FREE_FORM else None
    return path


def _is_secret(name: str, value: str | int) -> bool:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower().strip("_")
    if _PASSWORD.search(name):
        return value != ""
    if not isinstance(value, str) or len(value) < 4:  # such as a board game's token
        return False
    if _SECRET.search(name):
        return not _VOCABULARY.search(name)
    return name.endswith(("key", "sig")) and bool(_RANDOM_TEXT.fullmatch(value))


def _hide_parts(text: str, stand_in: Callable[[], str]) -> str:
    spans = [match.span("secret") for form in _FORMS for match in form.finditer(text)]
    for match in _NAME.finditer(text):
        if value := _VALUE.match(text, match.end()):
            name, is_quoted = match["flag"] or match["name"], value[1][0] in "\"'"
            start, end = value.start(1) + is_quoted, value.end(1) - is_quoted
            is_in_query = name in ("key", "sig") and text[match.start() - 1] in "?&"
            spans += [(start, end)] * (is_in_query or _is_secret(name, text[start:end]))
    pieces, done = [], 0
    for start, end in sorted(spans):
        if has_reference(text[start:end]):
            continue
        if start >= done:
            pieces += [text[done:start], stand_in()]
        done = max(done, end)
    return "".join([*pieces, text[done:]])
