"""A plain rclpy node that calls services: a request on each line in, a response on each out."""

import json
import signal
import sys

import rclpy
from rclpy.signals import SignalHandlerOptions

from qualia_ros import topics


def main():
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    node = rclpy.create_node("model_client")
    try:
        for line in sys.stdin:
            fields = json.loads(line)
            service = getattr(topics, fields.pop("service"))
            client = node.create_client(topics.interface(service.type_name), service.name)
            client.wait_for_service()
            call = client.call_async(client.srv_type.Request(**fields))
            rclpy.spin_until_future_complete(node, call)
            print(call.result().json or json.dumps({"error": call.result().error}), flush=True)
    finally:
        rclpy.shutdown()


if __name__ == "__main__":
    main()
