"""The base of every group of settings."""

from qualia_core.strict import Strict


class Section(Strict):
    """A group of settings under one key, such as `lidar`."""
