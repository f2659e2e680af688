"""The default planner and controller, with a fault that a trial can switch on from outside."""

from qualia_runners.navigation.controllers.mppi import MppiController
from qualia_runners.navigation.planners.hybrid_astar.planner import HybridAStarPlanner


class Planner(HybridAStarPlanner):
    fault = None

    def plan(self, costmap, start, goal):
        sound = super().plan
        return (
            Planner.fault(sound, costmap, start, goal)
            if Planner.fault
            else sound(costmap, start, goal)
        )


class Controller(MppiController):
    fault = None

    def compute_velocity(self, request):
        command = super().compute_velocity(request)
        return Controller.fault(command) if Controller.fault else command
