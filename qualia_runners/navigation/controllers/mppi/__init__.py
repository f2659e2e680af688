"""The predictive controller."""

from qualia_runners.navigation.controllers.mppi.controller import MppiController

__all__ = ["MppiController"]
