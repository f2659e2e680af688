"""The `sim` node: a simulated robot.

Reads `cmd_vel` and the faults that `qualia fault` requests.
Writes the sensors' topics, `odom`, `battery_state`, tf and `/clock`. Ground truth goes only to the
run's folder.
"""

import array
import json
import math
from contextlib import suppress
from dataclasses import replace
from io import FileIO
from typing import Any

from sensor_msgs.msg import BatteryState, Image

from qualia_core.battery import BatteryReading
from qualia_core.geometry.pose import NS_PER_S, Velocity
from qualia_core.mapfiles import load_map, save_map, tum_line
from qualia_core.sensors.readings import Reading
from qualia_core.settings import Settings
from qualia_core.state.run import Run
from qualia_core.storage.files import write_atomically
from qualia_ros import convert, topics
from qualia_sim.buildings import generate
from qualia_sim.camera import SimulatedCamera
from qualia_sim.faults import COMMAND, FaultyWorld, requested_faults
from qualia_sim.source_node import SourceNode
from qualia_sim.world import TICK_NS, warm_up

_NO_COMMAND = Velocity(math.nan, math.nan)


class _BufferedFile:
    """An append-only file that buffers in memory while the disk is full."""

    def __init__(self, file: FileIO) -> None:
        self._file = file
        self._unsaved = bytearray()

    def add(self, data: bytes) -> None:
        """Append data. What cannot be written now is retried at the next call."""
        self._unsaved += data
        with suppress(OSError):
            del self._unsaved[: self._file.write(self._unsaved)]

    def close(self) -> None:
        self.add(b"")
        self._file.close()


class SimNode(SourceNode):
    sections = (
        "sim",
        "sim_lidar",
        "sim_gyro",
        "sim_dock",
        "sim_battery",
        "obstacles",
        "sim_obstacles",
    )

    @staticmethod
    def warm_up(settings: Settings) -> None:
        warm_up()

    def __init__(self, name: str, run: Run) -> None:
        readers = dict.fromkeys(("pose", "explore", "drive", "jepa_runtime", "obstacles"), 2.0)
        super().__init__(
            name, run, readers | {"belief": 0.5}, clouds=run.settings.sim_lidar.rings > 0
        )
        plan = load_map(run.source_path) if run.source_path else generate(run.seed)
        self._folder = run.folder / "truth"
        save_map(self._folder, plan)
        # The guard holds the limits, which may be raised while the stack runs.
        base = self.settings.robot.model_copy(update={"max_speed_mps": 3.0, "max_turn_radps": 6.0})
        settings = self.settings.model_copy(update={"robot": base})
        self._world = FaultyWorld.from_settings(plan, run.seed, settings)
        self._start_ns = self._world.now_ns
        self._path = _BufferedFile((self._folder / "trajectory.tum").open("wb", buffering=0))
        self._path.add(tum_line(self._world.now_ns, self._world.truth))
        self._command = _NO_COMMAND
        self._faults, self._injected = requested_faults(run), 0
        self.every(0.1, self._read_faults)

        # The world is deterministic, so a restarted simulator catches up by replaying its commands.
        commands = (self._folder / "commands.bin").open("a+b", buffering=0)
        commands.truncate(commands.tell() // COMMAND.size * COMMAND.size)
        commands.seek(0)
        for *command, faults in COMMAND.iter_unpack(commands.read()):
            self._tick(Velocity(*command), faults)
        self._commands = _BufferedFile(commands)

        if self._world.battery:
            self._battery = self.publisher(
                replace(topics.BATTERY, delivery=topics.Delivery.RELIABLE)
            )
        if self.settings.sim.camera:
            topic = topics.Topic(self.settings.missions.image_topic, "sensor_msgs/msg/Image")
            self._camera, self._images = SimulatedCamera(), self.publisher(topic)
        stamped = self.settings.ros.cmd_vel_type == "TwistStamped"
        type_name = topics.TWIST_STAMPED if stamped else topics.TWIST
        self.subscribe(replace(topics.CMD_VEL, type_name=type_name), self._on_cmd_vel)
        for mount in self._world.mounts:
            self.emit(mount)

    def step(self) -> None:
        if not self.wait_until_due(is_scan=True):
            return
        command, self._command = self._command, _NO_COMMAND
        self._commands.add(COMMAND.pack(*command, len(self._faults)))
        collisions, was_dead = self._world.collisions, self._world.is_dead
        readings = self._tick(command, len(self._faults))
        self.advance_clock(self._world.now_ns)  # also while the link delays the readings
        for reading in readings:
            self.emit(reading)
        if self._world.battery_reading:
            self._publish_battery(self._world.battery_reading)
        if self.settings.sim.camera and self._images.get_subscription_count():
            self._publish_image()
        if self._world.is_dead and not was_dead:
            self.warn("the battery is flat")
        self.delay_next(TICK_NS / NS_PER_S)
        if self._world.collisions > collisions:
            self.warn(f"collision at ({self._world.truth.x:.2f}, {self._world.truth.y:.2f})")

    def finish(self) -> None:
        world = self._world
        self._commands.close()
        self._path.close()
        time_s = (world.now_ns - self._start_ns) / NS_PER_S
        score = {"distance_m": world.distance_m, "time_s": time_s}
        score |= {"collisions": world.collisions, "contacts": world.contacts}
        if world.battery:
            score["lowest_charge"] = world.battery.lowest
        write_atomically(self._folder / "score.json", json.dumps(score).encode())
        self.log_info(
            f"drove {world.distance_m:.1f} m in {time_s:.0f} s, with {world.collisions} collisions"
            + (f"; people walked into it {world.contacts} times" if world.contacts else "")
        )

    def _publish_battery(self, reading: BatteryReading) -> None:
        message = BatteryState(
            header=convert.header(self._world.now_ns, "base_link"),
            percentage=reading.percentage,
            voltage=reading.voltage,
            current=reading.current_a,
            power_supply_status=reading.status,
            present=True,
        )
        self._battery.publish(message)

    def _publish_image(self) -> None:
        if frame := self._camera.step(self._world):
            shape = {"width": frame.width, "height": frame.height, "step": frame.step}
            header = convert.header(frame.stamp_ns, frame.frame_id)
            data = array.array("B", frame.data)
            self._images.publish(Image(header=header, encoding=frame.encoding, data=data, **shape))

    def _on_cmd_vel(self, message: Any) -> None:
        self._command = convert.velocity_from(message)

    def _read_faults(self) -> None:
        self._faults = requested_faults(self.run)

    def _tick(self, command: Velocity, faults: int) -> list[Reading]:
        for fault in self._faults[self._injected : faults]:
            self._world.inject(fault)
        self._injected = faults
        if all(map(math.isfinite, command)):
            self._world.command(command)
        readings = self._world.step()
        self._path.add(tum_line(self._world.now_ns, self._world.truth))
        return readings
