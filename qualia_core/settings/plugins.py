"""Loads the classes that the settings name by dotted path."""

from importlib import import_module
from inspect import isabstract
from typing import Any

from qualia_core.errors import QualiaError


def load_plugin(setting: str, path: str, base: type) -> Any:
    """Import a subclass of `base`. An error names the setting and the cause."""
    module, _, name = path.rpartition(".")
    try:
        plugin = getattr(import_module(module), name)
    except Exception as error:  # importing runs the user's module
        cause = f"{type(error).__name__}: {error}"
        raise QualiaError(f"{setting}: cannot import {path} ({cause})") from error
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise QualiaError(f"{setting}: {path} is not a subclass of {base.__name__}")
    if isabstract(plugin):
        missing = ", ".join(sorted(vars(plugin)["__abstractmethods__"]))
        raise QualiaError(f"{setting}: {path} does not define {missing}")
    return plugin
