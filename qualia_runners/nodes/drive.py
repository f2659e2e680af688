"""The `drive` node: the stack's only source of motion.

Reads `cmd_vel_request`, `cmd_vel_teleop`, `cmd_vel_operator`, `hazard`, `scan`, `odom`, `pose`,
`lost`, `mission`, `site`, `docking_goal`, `model_alarm` and `near_obstacles`. Writes `cmd_vel`,
`drive_status`, `arm_state` and the ledger. Serves `arm`, `disarm` and `stop`. `hazard` and `stop`
have a thread of their own.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from qualia.msg import DriveStatus
from std_msgs.msg import String

from qualia_braid.belief.arena import Arena
from qualia_core.geometry.pose import NS_PER_S, REST, Velocity
from qualia_core.sensors.readings import Odometry
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import attach
from qualia_ros import cdr, convert, topics
from qualia_ros.cmd_vel import CmdVelPublisher
from qualia_ros.parameters import LiveSettings
from qualia_ros.sensor_subscriber import SensorSubscriber
from qualia_ros.site_subscriber import SiteSubscriber
from qualia_ros.stack_node import StackNode
from qualia_ros.tf_listener import TfListener
from qualia_runners.nodes.arm_server import ArmServer
from qualia_runners.nodes.convert_obstacles import report_from
from qualia_runners.nodes.hazard_subscriber import HazardSubscriber
from qualia_runners.nodes.parked_publisher import ParkedPublisher
from qualia_runners.safety.drive_core import DriveCore
from qualia_runners.safety.drive_loop import PERIOD_NS
from qualia_runners.safety.guard import Decision
from qualia_runners.safety.reasons import GuardReason

PARKED_PAUSE_NS = 3 * PERIOD_NS


class DriveNode(StackNode):
    follows_clock, sections = True, ("robot", "lidar", "belief")

    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name, run)
        self._base = CmdVelPublisher(self)
        self._core = core = DriveCore(run, Arena(attach(run.shm_name)), self._base, self)
        self._loop, self._guard, commands = core.loop, core.guard, core.commands
        self._statuses = self.publisher(topics.DRIVE_STATUS)
        self._control_mission = self.request_sender(topics.CONTROL_MISSION)
        self._ticked_ns, self._paused_ns, self._lost = 0, 0, False

        side_node = self.side_node("stop")
        self._arming = ArmServer(self, core, side_node)
        self._hazards = HazardSubscriber(self, core.on_hazard, side_node, core.on_hazard_heard)
        self._localization = None if "pose" in run.nodes else TfListener(self)
        self._sensors = SensorSubscriber(
            self,
            on_odometry=self._on_odometry,
            unbuffered=(core.loop.pipeline, core.on_reading),
        )
        self.subscribe(
            topics.DOCKING_GOAL,
            lambda goal: commands.on_docking_goal(convert.pose_from(goal.pose), self.now_ns()),
        )
        self.subscribe(topics.CMD_VEL_REQUEST, partial(self._on_twist, self._on_request))
        self.subscribe_to_either_twist(
            topics.TELEOP, lambda _, message: self._on_twist(commands.on_gamepad, message)
        )
        self.subscribe(topics.OPERATOR, partial(self._on_twist, commands.on_page))
        self.subscribe(topics.MODEL_ALARM, lambda m: core.guard.alarm(m.data, self.now_ns()))
        self.subscribe_decoded(replace(topics.POSE, depth=1), cdr.pose, self._on_pose)
        self.subscribe(topics.LOST, self._on_lost)
        if self.settings.obstacles.topics:
            self.subscribe(
                topics.NEAR_OBSTACLES,
                lambda message: core.loop.on_obstacles(report_from(message), self.now_ns()),
            )
        self.subscribe(topics.MISSION, self._on_mission)
        LiveSettings(self, core.guard.configure)
        self.publisher(topics.GUARD_SETTINGS).publish(
            String(data=run.settings.robot.model_dump_json())
        )

        # Many zones take long to read, and the guard must not wait for that.
        reader = ThreadPoolExecutor(1)
        self._site = SiteSubscriber(self, core.guard.on_site, stores=True, thread=reader)
        self.every(0.25, self._report_take_over)
        self._parking = ParkedPublisher(self, core)

    def is_batched(self, topic: topics.Topic) -> bool:
        """The guard takes every reading as it comes. Only this node's timers slow down."""
        return False

    def problem(self) -> str:
        if self.run.source == "player":
            return ""
        guard_problem = self._core.status.problem(self._loop.decision, time.monotonic_ns())
        return self._sensors.problem() or self._base.problem() or guard_problem

    def step(self) -> None:
        """Ticks follow the control clock, and go on in real time if a simulated one is slower.

        While it is parked and sends nothing, they are further apart. A command ends that at once.
        """
        pause_ns = PARKED_PAUSE_NS if self.is_dozing and self._loop.decision.velocity is None else 0
        self._paused_ns, due_ns = max(self._paused_ns, pause_ns), self._loop.due_ns + pause_ns
        wait_ns = self._ticked_ns + PERIOD_NS + pause_ns - time.monotonic_ns()
        if not self.settings.ros.use_sim_time:
            wait_ns = due_ns - self.now_ns()
        if wait_ns <= 0 or self.now_ns() >= due_ns:
            if self._paused_ns:
                self._loop.excuse(self._paused_ns, self.now_ns())
                self._paused_ns = 0
            self._tick()
            wait_ns = 0
        self.spin_once(wait_ns / NS_PER_S)

    def halt(self) -> None:
        self._core.shut_down()

    def publish_status(self, status: Decision, *, armed: bool) -> None:
        velocity = status.velocity or REST
        message = DriveStatus(
            stamp=convert.stamp(self.stamp_ns()),
            linear_mps=float(velocity.linear_mps),
            angular_radps=float(velocity.angular_radps),
            reason=status.reason,
            code=status.code.name.lower() if status.code else "",
            armed=armed,
            teleop=status.teleop,
        )
        self._statuses.publish(message)

    def _tick(self) -> None:
        self._ticked_ns = time.monotonic_ns()
        self._ignoring_disk_errors(self._hazards.latch.read_flag)
        if self._localization and (latest := self._localization.listener.latest(self.now_ns())):
            self._guard.on_localization(latest.map_from_odom, latest.updated_ns or self.now_ns())
        self._guard.has_base = self._base.connected or self._base.is_forced
        self._core.tick()
        self._arming.publish_if_due()
        self._parking.update()
        self.health_tracker.on_output()

    def _on_odometry(self, odometry: Odometry) -> None:
        self._base.on_odometry(odometry)
        if self._localization:
            self._localization.on_odometry(odometry)

    def _on_twist(self, on_command: Callable[[Velocity, int], None], message: Any) -> None:
        sideways_mps = getattr(message, "twist", message).linear.y
        if self._core.status.on_sideways(sideways_mps, time.monotonic_ns()):
            self.warn(GuardReason.SIDEWAYS_IGNORED.value)
        on_command(command := convert.velocity_from(message), self.now_ns())
        if command != REST:  # an idle gamepad sends zeros
            self.stay_awake()

    def _on_mission(self, message: Any) -> None:
        self._core.on_mission(
            message.id, message.status, stopping=message.stopping, seeking=message.seeking
        )
        self.stay_awake()

    def _on_pose(self, stamped: cdr.StampedPose) -> None:
        stamp_ns = stamped.stamp_ns + self._loop.pipeline.clock_offset_ns
        self._guard.on_pose(stamp_ns, stamped.pose, self.now_ns(), lost=self._lost)

    def _on_lost(self, message: Any) -> None:
        self._lost = message.data
        self._guard.on_lost(self.now_ns(), lost=self._lost)

    def _on_request(self, command: Velocity, now_ns: int) -> None:
        """A mission comes from a broker, whose zones must have arrived too."""
        if self._site.is_known or not self._core.commands.hold.running:
            self._core.commands.on_request(command, now_ns)

    def _report_take_over(self) -> None:
        if (hold := self._core.commands.hold).taken_over:
            self._control_mission(id=hold.running, action="take_over")
