"""Imports the user's own code and the optional extras, with errors that say what to do."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from apex_zmq.errors import ConfigError, describe_error

T = TypeVar("T")


def import_own(module: str, key: str) -> ModuleType:
    """Imports a module from the working directory or the path. Errors name the config's `key`."""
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


def is_own_function(value: object, module: ModuleType) -> bool:
    """Returns whether a config may name this value: a Python function that the module defines.

    The standard library's functions are refused, since a config could run commands through them.
    """
    is_standard = module.__name__.partition(".")[0] in sys.stdlib_module_names
    return inspect.isfunction(value) and value.__module__ == module.__name__ and not is_standard


def find_function(name: str, key: str) -> Callable[..., Any]:
    """Returns the function that `module:function` names."""
    module, _, attribute = name.rpartition(":")
    found: Any = getattr(own := import_own(module, key), attribute, None)
    if not is_own_function(found, own):
        raise ConfigError(f"{key}: {module} defines no function of your own named {attribute}")
    return found


def require(extra: str, user: str, *modules: str) -> None:
    """Raises ConfigError if `modules` are missing, saying that `user` needs the pip `extra`."""
    if not all(map(importlib.util.find_spec, modules)):
        raise ConfigError(f"{user} needs: pip install 'apex-zmq[{extra}]'")
