import subprocess
import sys

SIM_TIME = """
from pathlib import Path
from types import SimpleNamespace
import sys
import rclpy
from qualia_core.settings import Settings
from qualia_ros.base_node import StackNode

rclpy.init()
StackNode.follows_clock = True
run = SimpleNamespace(settings=Settings(ros={"use_sim_time": True}), folder=Path(sys.argv[1]))
node = StackNode("follower", run).ros
assert node.get_parameter("use_sim_time").value is True
assert [each.raw for each in node.subscriptions if each.topic_name == "/clock"] == [True]
"""


def test_a_node_that_follows_the_clock_says_so_and_subscribes_to_it_once(ros, tmp_path):
    local = ros | {"ROS_LOCALHOST_ONLY": "1", "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    subprocess.run([sys.executable, "-c", SIM_TIME, tmp_path], env=local, check=True)
