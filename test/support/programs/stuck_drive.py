"""A `drive` whose main thread is not spinning. It must still obey `hazard` and `stop`."""

import sys
import time
from pathlib import Path

import rclpy
from geometry_msgs.msg import Twist
from std_msgs.msg import Bool
from std_srvs.srv import Trigger

from qualia_braid.belief.arena import Arena, LedgerRow
from qualia_core.geometry.pose import Velocity
from qualia_core.state import flags
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import attach
from qualia_runners.nodes.drive import DriveNode

run = Run.load(Path(sys.argv[1]))
Arena(attach(run.shm_name)).append_row(LedgerRow(0, time.monotonic_ns(), Velocity(0.2, 0)))
rclpy.init()
drive, robot, commands = DriveNode("drive", run), rclpy.create_node("robot"), []
robot.create_subscription(Twist, "cmd_vel", commands.append, 10)
hazard, stop = robot.create_publisher(Bool, "hazard", 1), robot.create_client(Trigger, "stop")
while drive.ros.count_publishers("/cmd_vel") == 0 or hazard.get_subscription_count() < 2:
    drive.spin_once(0.05)

hazard.publish(Bool(data=True))
while not commands:
    rclpy.spin_once(robot, timeout_sec=0.05)
assert commands == [Twist()]
stop.wait_for_service()
rclpy.spin_until_future_complete(robot, stop.call_async(Trigger.Request()))
assert flags.stop_of(run.home)
drive.shutdown()
rclpy.shutdown()
