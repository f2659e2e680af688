"""What a waypoint's tasks need, without ROS: the simulator's camera, and services that answer."""

from qualia_runners.missions.tasks.devices import Answer, Frame, Picture
from qualia_sim.camera import render
from qualia_sim.world import World


class SimulatedDevices:
    """It is every camera and every call itself. Each call succeeds, and each picture is saved."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.pictures: set[str] = set()
        """The SHA-256 of each."""
        self.calls = 0

    def camera(self, topic: str) -> "SimulatedDevices":
        return self

    def take(self) -> Frame:
        return render(self._world.scene, self._world.truth, self._world.now_ns)

    def call(self, service: str) -> "SimulatedDevices":
        return self

    def check_service(self, service: str) -> None:
        pass

    def is_matching(self) -> bool:
        return False

    def send(self) -> None:
        self.calls += 1

    def answer(self) -> Answer:
        return Answer(True, "")

    def problem(self) -> str:
        return ""

    def close(self) -> None:
        pass

    def save(self, picture: Picture) -> None:
        self.pictures.add(picture.sha256)

    def is_saved(self, picture: Picture) -> bool:
        return picture.sha256 in self.pictures
