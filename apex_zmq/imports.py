"""Imports the user's own code and the optional extras, with errors that say what to do."""

import importlib
import importlib.util
import os
import sys
from types import ModuleType
from typing import TypeVar

from apex_zmq.errors import ConfigError, describe_error

T = TypeVar("T")


def import_own(module: str, key: str) -> ModuleType:
    """Imports a module from the working directory or the path.

    `key` is the config key that names it.
    """
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(module)
    except Exception as error:
        raise ConfigError(f"{key}: {module}: {describe_error(error)}") from error


def find_class(name: str, base: type[T], key: str) -> type[T]:
    """Returns the class that `module:Class` names. It refuses anything but a subclass of `base`."""
    module, _, attribute = name.rpartition(":")
    found = getattr(import_own(module, key), attribute, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{key}: {module} has no subclass of {base.__name__} named {attribute}")
    return found


def require(extra: str, user: str, *modules: str) -> None:
    """Raises ConfigError if the extra's `modules` are missing. `user` is what needs them."""
    if not all(map(importlib.util.find_spec, modules)):
        raise ConfigError(f"{user} needs: pip install 'apex-zmq[{extra}]'")
