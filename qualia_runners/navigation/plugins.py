"""Constructs the planner, controller and costmap layers that the settings choose."""

from typing import cast

from qualia_core.settings import Settings
from qualia_core.settings.plugins import load_plugin
from qualia_runners.navigation.interfaces import Controller, CostmapLayer, GlobalPlanner
from qualia_runners.navigation.layers.keep_out import KeepOutLayer
from qualia_runners.navigation.layers.landmarks import LandmarkLayer
from qualia_runners.navigation.layers.obstacles import ObstacleLayer
from qualia_runners.navigation.layers.pedestals import PedestalLayer
from qualia_runners.navigation.layers.stuck import StuckLayer


def load_planner(settings: Settings) -> GlobalPlanner:
    planner = load_plugin("navigation.planner", settings.navigation.planner, GlobalPlanner)
    return cast(GlobalPlanner, planner(settings))


def load_controller(settings: Settings) -> Controller:
    return controller_class(settings)(settings)


def controller_class(settings: Settings) -> type[Controller]:
    controller = load_plugin("navigation.controller", settings.navigation.controller, Controller)
    return cast(type[Controller], controller)


def load_layers(settings: Settings) -> list[CostmapLayer]:
    """Keep-out is last, so that no other layer can erase a zone."""
    paths = settings.navigation.layers
    added = (load_plugin("navigation.layers", path, CostmapLayer) for path in paths)
    first = [layer(settings) for layer in (ObstacleLayer, PedestalLayer, LandmarkLayer, StuckLayer)]
    return [*first, *(layer(settings) for layer in added), KeepOutLayer(settings)]
