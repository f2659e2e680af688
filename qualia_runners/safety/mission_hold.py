"""Holds a mission back from the moment that it loses the robot, until the broker has paused it."""


class MissionHold:
    def __init__(self) -> None:
        self.running = ""
        """The id of the mission that has the robot."""
        self.held = self.taken_over = False

    def on_mission(self, mission_id: str, *, running: bool) -> None:
        if (mission_id == self.running) != running:
            self.running = mission_id if running else ""
            self.held = self.taken_over = False

    def halt(self) -> None:
        """A stop or a disarm. The broker learns of those by itself."""
        self.held |= bool(self.running)

    def take_over(self) -> None:
        self.halt()
        self.taken_over = self.held
