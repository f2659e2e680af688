"""A ROS client that a test steers: it sends goals, calls services and listens to topics.

Each line on stdin has a `tag`, a `verb`, a `name`, a `type` and `fields`. Each line on stdout has
that `tag`, an `event`, and the message as plain values.
"""

import queue
from array import array

import numpy as np
import rclpy
from rclpy.action import ActionClient, ActionServer
from rclpy.qos import DurabilityPolicy, QoSProfile

from qualia_ros.topics import interface
from support.programs.json_lines import read_stdin, report

LATCHED = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def filled(message, fields):
    for name, value in fields.items():
        kind = message.get_fields_and_field_types()[name]
        if isinstance(value, dict):
            filled(getattr(message, name), value)
        elif "/" in kind:
            item = interface(kind.removeprefix("sequence<").rstrip(">").replace("/", "/msg/"))
            setattr(message, name, [filled(item(), each) for each in value])
        else:
            setattr(message, name, value)
    return message


def plain(value):
    if hasattr(value, "get_fields_and_field_types"):
        return {name: plain(getattr(value, name)) for name in value.get_fields_and_field_types()}
    if isinstance(value, array | np.ndarray):
        return value.tolist()
    if isinstance(value, list):
        return list(map(plain, value))
    return list(value) if isinstance(value, bytes) else value


class Client:
    def __init__(self):
        self.node = rclpy.create_node("test_client")
        self._ends, self._goals = {}, {}

    def run(self, tag, verb, name="", type="", fields=None):  # noqa: A002
        """Returns false if it must be tried again, since its server has not been found yet."""

        def tell(event, message):
            report(tag=tag, event=event, message=plain(message))

        return getattr(self, verb)(tag, name, type and interface(type), fields, tell) is not False

    def goal(self, tag, name, kind, fields, tell):
        client = self._end(name, lambda: ActionClient(self.node, kind, name))
        if not client.server_is_ready():
            return False

        def on_answer(sent):
            self._goals[tag] = handle = sent.result()
            handle.get_result_async().add_done_callback(lambda done: tell("result", done.result()))
            tell("accepted", handle.accepted)

        sent = client.send_goal_async(
            filled(kind.Goal(), fields), lambda message: tell("feedback", message.feedback)
        )
        return sent.add_done_callback(on_answer)

    def cancel(self, tag, *_):
        return tag in self._goals and self._goals[tag].cancel_goal_async()

    def call(self, _tag, name, kind, fields, tell):
        client = self._end(name, lambda: self.node.create_client(kind, name))
        if not client.service_is_ready():
            return False
        answer = client.call_async(filled(kind.Request(), fields))
        return answer.add_done_callback(lambda done: tell("result", done.result()))

    def listen(self, _tag, name, kind, fields, tell):
        qos = LATCHED if fields["latched"] else 10
        self.node.create_subscription(kind, name, lambda message: tell("message", message), qos)

    def publish(self, _tag, name, kind, fields, _tell):
        publisher = self._end(name, lambda: self.node.create_publisher(kind, name, LATCHED))
        return bool(publisher.get_subscription_count()) and publisher.publish(
            filled(kind(), fields)
        )

    def count(self, _tag, name, _kind, _fields, tell):
        tell("result", [end.node_name for end in self.node.get_publishers_info_by_topic(name)])

    def serve(self, tag, name, kind, *_):
        """As a node that is named after the tag."""
        node = rclpy.create_node(tag)
        self._ends[tag] = node, ActionServer(node, kind, name, print)

    def withdraw(self, tag, *_):
        node, server = self._ends.pop(tag)
        server.destroy()
        node.destroy_node()

    def _end(self, name, create):
        if name not in self._ends:
            self._ends[name] = create()
        return self._ends[name]


if __name__ == "__main__":
    rclpy.init()
    client, orders, waiting = Client(), queue.SimpleQueue(), []
    reader = read_stdin(orders.put)
    while reader.is_alive():
        while not orders.empty():
            waiting.append(orders.get())
        waiting = [order for order in waiting if not client.run(**order)]
        rclpy.spin_once(client.node, timeout_sec=0.02)
