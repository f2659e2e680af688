"""Typed settings. `config/qualia.yaml` lists them with their defaults."""

from qualia_core.settings.load import load_settings
from qualia_core.settings.schema import Settings

__all__ = ["Settings", "load_settings"]
