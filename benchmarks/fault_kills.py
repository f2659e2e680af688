"""Kills `drive` again and again under a stock Fast DDS driver, and counts the deaf successors.

    python -m benchmarks.fault_kills [--kills 300] [--tally FILE] [--seconds N]

A successor hears if it passes the driver's teleop command to the base, for which it needs the
scan, the odometry and the mount too, and if the agent gets its health. Each is forked from a
process that has done the imports, so it starts sooner after the kill than under a launcher. With
`--tally`, a run adds to the kills in that file, and with `--seconds` it pauses after that long.
"""

import argparse
import json
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from benchmarks.launched import Launched
from qualia_bringup import node_main
from qualia_bringup.dds_domain import isolated, private_domain
from qualia_bringup.node_table import NODES
from qualia_bringup.stack import node_environment
from qualia_core.state import flags
from qualia_ros.compile_messages import ros_environment

DEAF_S = 30.0
ODOMETRY_S = 0.02


class Driver:
    """A robot turning in a round room, with Fast DDS's default transports."""

    def __init__(self):
        import rclpy
        from geometry_msgs.msg import TransformStamped, Twist
        from nav_msgs.msg import Odometry
        from rclpy.qos import DurabilityPolicy, QoSProfile
        from sensor_msgs.msg import LaserScan
        from tf2_msgs.msg import TFMessage

        rclpy.init()
        self._ros = ros = rclpy.create_node("base")
        self.moved_s = self.longest_publish_s = self._turn_radps = 0.0
        self._messages = odometry, scan, teleop = Odometry(), LaserScan(), Twist()
        odometry.header.frame_id, odometry.child_frame_id = "odom", "base_link"
        scan.header.frame_id, scan.range_min, scan.range_max = "laser", 0.1, 12.0
        scan.angle_increment, scan.angle_max = math.radians(1), math.radians(359)
        teleop.angular.z = 0.3
        self._publishers = [
            ros.create_publisher(type(message), topic, 10)
            for message, topic in zip(
                self._messages, ("odom", "scan", "cmd_vel_teleop"), strict=True
            )
        ]
        mount = TransformStamped(child_frame_id="laser")
        mount.header.frame_id = "base_link"
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        ros.create_publisher(TFMessage, "tf_static", latched).publish(TFMessage(transforms=[mount]))
        ros.create_subscription(Twist, "cmd_vel", self._obey, 10)
        self._ticks, self._yaw, self._noise = 0, 0.0, np.random.default_rng(0)
        ros.create_timer(ODOMETRY_S, self._tick)
        threading.Thread(target=rclpy.spin, args=[ros], daemon=True).start()

    def _obey(self, command):
        self._turn_radps = command.angular.z
        if command.angular.z:
            self.moved_s = time.monotonic()

    def _tick(self):
        odometry, scan, _ = self._messages
        self._ticks, self._yaw = self._ticks + 1, self._yaw + self._turn_radps * ODOMETRY_S
        odometry.header.stamp = scan.header.stamp = self._ros.get_clock().now().to_msg()
        turn = odometry.pose.pose.orientation
        turn.z, turn.w = math.sin(self._yaw / 2), math.cos(self._yaw / 2)
        odometry.twist.twist.angular.z = self._turn_radps
        due = 1 if self._ticks % 5 else 3
        if due > 1:
            scan.ranges = self._noise.normal(2.0, 0.01, 360).tolist()
        for publisher, message in zip(self._publishers[:due], self._messages, strict=False):
            began_s = time.monotonic()
            publisher.publish(message)
            self.longest_publish_s = max(self.longest_publish_s, time.monotonic() - began_s)


def fork_drives(run_folder):
    """For each line on stdin, kill the last `drive` and start the next. Prints its pid."""
    resolve_name(NODES["drive"].entry)  # import it once, before the forks
    pid = None
    while True:
        goes_on = sys.stdin.readline()
        if pid:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        if not goes_on:
            return None
        if not (pid := os.fork()):
            os.dup2(2, 1)
            return node_main.main("drive", run_folder)
        print(pid, flush=True)


def strike(stack, kills, seconds):
    """Yields what became of each successor."""
    driver, until_s = Driver(), time.monotonic() + seconds
    flags.ArmSwitch(stack.run).arm()
    with subprocess.Popen(
        [sys.executable, "-m", __spec__.name, "--fork", stack.run.folder],
        env=node_environment(stack.run, print),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as forker:
        for life in range(kills + 1):
            print(file=forker.stdin, flush=True)
            pid, born_s = int(forker.stdout.readline()), time.monotonic()

            def hears(pid=pid, born_s=born_s):
                is_driving = driver.moved_s > born_s + 0.1  # not the last words of the dead one
                drive = is_driving and stack.health().get("drive")
                return drive and drive["pid"] == pid and drive["rate_hz"] is not None

            heard_s = None
            with suppress(TimeoutError):
                stack.until(hears, "drive to hear", DEAF_S)
                heard_s = time.monotonic() - born_s
            if life:
                yield {"heard_s": heard_s, "publish_s": driver.longest_publish_s}
            if heard_s is None:
                print("deaf:", stack.health().get("drive"))
            driver.longest_publish_s = 0.0
            if time.monotonic() > until_s:
                break
            time.sleep(random.uniform(0, 0.1))  # so that kills meet every phase of its work


def report(lives):
    heard_s = [life["heard_s"] for life in lives if life["heard_s"] is not None]
    print(
        f"{len(lives)} kills; {len(lives) - len(heard_s)} successors were deaf for {DEAF_S:.0f} s"
    )
    if heard_s:
        print(
            f"Driving and reporting after {np.median(heard_s):.1f} s, at most {max(heard_s):.1f} s"
        )
        print(f"The driver's longest publish: {1000 * max(x['publish_s'] for x in lives):.0f} ms")
    return len(heard_s) == len(lives)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=300)
    parser.add_argument("--tally", type=Path)
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--fork", help=argparse.SUPPRESS)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.fork:
        return fork_drives(given.fork)
    if not given.inside:  # the stack believes in a real robot, so it gets a private domain here
        with tempfile.TemporaryDirectory() as folder, private_domain(folder) as domain:
            again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--inside", folder]
            environment = isolated(ros_environment(print), domain) | {"ROS_LOG_DIR": folder}
            sys.exit(subprocess.run(again, env=environment).returncode)
    tally = given.tally or given.inside / "tally"
    tally.touch()
    stack = Launched(given.inside, ["--only", "agent,recorder,belief"], sim=False)
    stack.start()
    try:
        left = given.kills - len(tally.read_text().splitlines())
        for life in strike(stack, left, given.seconds):
            with tally.open("a") as file:
                print(json.dumps(life), file=file)
    finally:
        stack.stop()
    all_heard = report([json.loads(line) for line in tally.read_text().splitlines()])
    sys.stdout.flush()
    os._exit(not all_heard)  # the driver's thread is still inside rclpy


if __name__ == "__main__":
    main()
