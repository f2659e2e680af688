"""The probe: `python -m qualia_cli.doctor.probe PROMPT_FD`, with a `ProbeRequest` on stdin.

Reads `scan`, `odom`, tf, `/clock`, `diagnostics` and the graph. Publishes on none of the robot's
topics. Prints its findings as JSON.
"""

import math
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

import rclpy
from pydantic import TypeAdapter, ValidationError
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from qualia_cli.doctor.findings import ODOMETRY, SCAN, TF, TURN, Finding
from qualia_cli.doctor.observations import Arrival, Endpoint, Observations, Sensed, full_name
from qualia_cli.doctor.robot_checks import MAX_S, MIN_S, TURN_S, ProbeRequest
from qualia_cli.doctor.sensors import judge_tf
from qualia_core.sensors.from_messages import odometry_from, scan_from, transforms_from
from qualia_core.sensors.odom_frames import OdomFrames
from qualia_core.sensors.plausibility import is_possible
from qualia_core.sensors.readings import Reading, Transform
from qualia_core.settings.schema import Ros
from qualia_ros import convert, topics
from qualia_ros.context import ros_context
from qualia_ros.topics import Delivery, Topic, interface

NAME = "qualia_doctor"


class Probe:
    def __init__(self, ros: Ros) -> None:
        self.heard = Observations(frames=OdomFrames(ros.map_frame))
        self.edges: dict[str, Transform] = {}
        self.on_reading: Callable[[Reading], None] = lambda _: None
        self._settings = ros
        self._ros = rclpy.create_node(NAME, enable_rosout=False, start_parameter_services=False)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self._ros)
        heard = self.heard
        self._follow(topics.SCAN, lambda m: self._update(heard.scans, scan_from(m)), ros.scan_topic)
        self._follow(topics.ODOM, self._on_odometry, ros.odom_topic)
        self._follow(topics.TF, lambda m: self._on_tf(m, static=False))
        self._follow(topics.TF_STATIC, lambda m: self._on_tf(m, static=True))
        self._follow(topics.CLOCK, self._on_clock)
        self._follow(topics.DIAGNOSTICS, self._on_health)

    def listen(self, duration_s: float, until: Callable[[], bool] = lambda: False) -> None:
        deadline_s = time.monotonic() + duration_s
        while time.monotonic() < deadline_s and not until():
            self._executor.spin_once(timeout_sec=0.05)

    def survey(self) -> Observations:
        """All that has been heard, and the graph as it is now."""
        ros, heard = self._ros, self.heard
        heard.until_ns = time.monotonic_ns()
        heard.nodes = [name for name in ros.get_node_names() if name != NAME]
        heard.publishers = list(self._ends(ros.get_publishers_info_by_topic))
        heard.subscriptions = list(self._ends(ros.get_subscriptions_info_by_topic))
        return heard

    def _ends(self, list_endpoints: Callable[[str], list[Any]]) -> Iterator[Endpoint]:
        for topic, _ in self._ros.get_topic_names_and_types():
            for end in list_endpoints(topic):
                yield Endpoint(
                    topic,
                    f"{end.node_namespace.rstrip('/')}/{end.node_name}",
                    end.topic_type,
                    reliable=end.qos_profile.reliability != ReliabilityPolicy.BEST_EFFORT,
                    latched=end.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL,
                )

    def _follow(self, topic: Topic, callback: Callable[[Any], None], name: str = "") -> None:
        """With the stack's own QoS, so that what cannot reach it cannot reach us."""
        qos = QoSProfile(depth=100)
        if topic.delivery is Delivery.SENSOR or topic is topics.CLOCK:
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        if topic.delivery is Delivery.LATCHED:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        name = full_name(self._settings, name or topic.name)
        self._ros.create_subscription(interface(topic.type_name), name, callback, qos)

    def _update(self, arrivals: list[Arrival[Sensed]], reading: Sensed) -> None:
        arrivals.append(Arrival(reading, time.monotonic_ns(), time.time_ns(), self.heard.clock_ns))
        self.on_reading(reading)

    def _on_odometry(self, message: Any) -> None:
        self._update(self.heard.odometry, odometry := odometry_from(message))
        if math.isfinite(sum(odometry.pose)):
            self.heard.frames.on_odometry(odometry)

    def _on_tf(self, message: Any, static: bool) -> None:
        for edge in transforms_from(message, static):
            if not is_possible(edge):
                self.heard.impossible.add(f"{edge.frame} → {edge.child_frame}")
                continue
            self.heard.tree.add(edge)
            self.heard.frames.on_transform(edge)
            self.edges[edge.child_frame] = edge

    def _on_clock(self, message: Any) -> None:
        self.heard.clock_ns = convert.stamp_ns(message.clock)

    def _on_health(self, message: Any) -> None:
        with suppress(ValidationError):  # another program's report, under a name like ours
            self.heard.health.update(convert.health_from(message))


def examine(visit: ProbeRequest, prompt: TextIO) -> list[Finding]:
    probe = Probe(visit.settings.ros)
    deadline_s = time.monotonic() + MAX_S
    probe.listen(MIN_S)
    while True:
        findings = visit.judge(probe.survey())
        if time.monotonic() > deadline_s or not any(finding.is_problem for finding in findings):
            break
        probe.listen(0.5)  # what is missing may only be slow to be discovered
    failed = {finding.check for finding in findings if finding.status == "failed"}
    if not visit.turn:
        turn = TURN.skipped("it needs you to turn the robot", "run `qualia doctor --turn`")
    elif failed & {SCAN.name, ODOMETRY.name, TF.name}:
        turn = TURN.skipped("it needs the scan, odometry and tf")
    else:
        turn = _watch_a_turn(probe, visit, prompt)
        if probe.heard.frames.differ:  # two stories that began alike part once the robot moves
            findings = [finding for finding in findings if finding.check != TF.name]
            findings.append(judge_tf(probe.survey(), visit.settings))
    return [*findings, turn]


def _watch_a_turn(probe: Probe, visit: ProbeRequest, prompt: TextIO) -> Finding:
    print("Loading the scan matcher; the first time, this takes a minute.", file=prompt, flush=True)
    from qualia_cli.doctor.turn import Turn
    from qualia_runners.slam.slam import warm_up

    warm_up()
    probe.listen(0.5)  # what queued up meanwhile has a gap in it
    turn = Turn(visit.settings)
    for edge in probe.edges.values():
        turn.add(edge)
    probe.on_reading = turn.add
    print(
        "Now turn the robot LEFT (anticlockwise from above) on the spot, slowly, by half a turn "
        f"or more. You have {TURN_S:.0f} s.",
        file=prompt,
        flush=True,
    )
    probe.listen(TURN_S, lambda: turn.is_enough)
    return turn.judge()


def main(prompt_fd: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    visit = ProbeRequest.model_validate_json(sys.stdin.read())
    with os.fdopen(os.dup(1), "wb") as answer, os.fdopen(int(prompt_fd), "w") as prompt:
        os.dup2(2, 1)  # DDS logs on stdout
        with tempfile.TemporaryDirectory() as folder, ros_context(Path(folder)):
            answer.write(TypeAdapter(list[Finding]).dump_json(examine(visit, prompt)))


if __name__ == "__main__":
    main(*sys.argv[1:])
