"""A plain rclpy node that prints when each message arrives: `listener.py TOPIC…`."""

import sys

import rclpy

from qualia_ros import topics
from support.programs.json_lines import report, spin


def main():
    rclpy.init()
    node = rclpy.create_node("listener")
    for topic in topics.TOPICS:
        if topic.name in sys.argv[1:]:

            def on_message(_, name=topic.name):
                report(topic=name)

            node.create_subscription(topics.interface(topic.type_name), topic.name, on_message, 100)
    spin(node)
    rclpy.shutdown()


if __name__ == "__main__":
    main()
