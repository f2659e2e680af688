"""Passes the commands of the mission, the gamepad and the page to the guard."""

from qualia_core.geometry.pose import NS_PER_MS, REST, Pose2, Velocity
from qualia_runners.docking.lane import DockingVelocity
from qualia_runners.safety.guard import Guard

DOCKING_GOAL_NS = 350 * NS_PER_MS  # one is sent before each request, and either may come first


class MissionHold:
    """Blocks a mission from a stop, a disarm or a take-over, until the broker has paused it."""

    def __init__(self) -> None:
        self.running = ""
        """The id of the mission that controls the robot."""
        self.held = self.taken_over = False

    def on_mission(self, mission_id: str, *, running: bool) -> None:
        if (mission_id == self.running) != running:
            self.running = mission_id if running else ""
            self.held = self.taken_over = False

    def halt(self) -> None:
        """A stop or a disarm. The broker reads those itself."""
        self.held |= bool(self.running)

    def take_over(self) -> None:
        self.halt()
        self.taken_over = self.held


class CommandMux:
    def __init__(self, guard: Guard) -> None:
        self.hold = MissionHold()
        self._guard = guard
        self._page_command = REST
        self._docking_goal: tuple[Pose2, int] | None = None

    def on_docking_goal(self, odom_from_docked: Pose2, now_ns: int) -> None:
        self._docking_goal = odom_from_docked, now_ns

    def on_request(self, command: Velocity, now_ns: int) -> None:
        if self._docking_goal and now_ns - self._docking_goal[1] <= DOCKING_GOAL_NS:
            command = DockingVelocity.of(command, self._docking_goal[0])
        self._guard.request(REST if self.hold.held else command, now_ns)

    def on_gamepad(self, command: Velocity, now_ns: int) -> None:
        """An idle gamepad's zeros do not interrupt the page."""
        if command != REST or self._page_command == REST:
            self._guard.teleop(command, now_ns)
            self._page_command = REST

    def on_page(self, command: Velocity, now_ns: int) -> None:
        self._page_command = command
        self._guard.teleop(command, now_ns)
