"""A plain rclpy node that prints when each message arrives: `listener.py TOPIC…`."""

import json
import sys
import threading
import time

import rclpy

from qualia_ros import topics


def main():
    told = threading.Thread(target=sys.stdin.read, daemon=True)
    told.start()
    rclpy.init()
    node = rclpy.create_node("listener")
    for topic in topics.TOPICS:
        if topic.name in sys.argv[1:]:

            def heard(_, name=topic.name):
                print(json.dumps({"topic": name, "at_s": time.monotonic()}), flush=True)

            node.create_subscription(topics.interface(topic.type_name), topic.name, heard, 100)
    while told.is_alive():
        rclpy.spin_once(node, timeout_sec=0.1)
    rclpy.shutdown()


if __name__ == "__main__":
    main()
