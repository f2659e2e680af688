"""A node that is flooded with odometry. Prints what it served, in order, as JSON."""

import json
import sys
import threading
import time
from pathlib import Path

import rclpy

from qualia_core.state.run import Run
from qualia_ros import topics
from qualia_ros.base_node import StackNode
from qualia_ros.topics import interface

rclpy.init()
node = StackNode("busy", Run.load(Path(sys.argv[1])))
served, urgent = [], threading.Event()
node.subscribe(topics.ODOM, lambda _: served.append("odom"))
hazards = node.subscribe(topics.HAZARD, lambda _: served.append("hazard"))
battery = node.subscribe(topics.BATTERY, print)
node.side_node("side").subscribe(topics.HAZARD, lambda _: urgent.set())
odom, hazard = node.publisher(topics.ODOM), node.publisher(topics.HAZARD)
node.spin_once(0)
while not odom.get_subscription_count() or hazard.get_subscription_count() < 2:
    time.sleep(0.01)

hazard.publish(interface(topics.HAZARD.type_name)(data=True))
for _ in range(100):
    odom.publish(interface(topics.ODOM.type_name)())
side_heard = urgent.wait(20)  # while the main thread serves nothing
while "hazard" not in served:
    node.spin_once()
names = [hazards.topic_name, battery.topic_name]
node.leave()
rclpy.shutdown()
threads = threading.active_count()
print(json.dumps({"served": served, "side_heard": side_heard, "names": names, "threads": threads}))
