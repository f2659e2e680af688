"""What waypoint tasks use: Trigger services, and a best-effort camera that lags by a second."""

import io

import rclpy
from PIL import Image
from qualia.srv import ArmSince
from rclpy.duration import Duration
from rclpy.qos import qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage
from std_srvs.srv import Trigger

from support.programs.json_lines import report, spin


def main():
    rclpy.init()
    node = rclpy.create_node("task_devices")
    camera = node.create_publisher(CompressedImage, "lagging/compressed", qos_profile_sensor_data)
    lit_ns = []

    def on_lamp(_, response):
        lit_ns.append(on_clock.now_ns)
        report(called="lamp")
        response.success, response.message = True, "lit"
        return response

    def on_clock(message):
        """A frame is white if the lamp was on when it was taken."""
        now = rclpy.time.Time.from_msg(message.clock)
        on_clock.now_ns = now.nanoseconds
        if camera.get_subscription_count():
            taken = now - Duration(seconds=1)
            is_lit = bool(lit_ns) and taken.nanoseconds >= lit_ns[0]
            Image.new("L", (8, 8), 255 * is_lit).save(file := io.BytesIO(), "PNG")
            frame = CompressedImage(format="png", data=file.getvalue())
            frame.header.stamp = taken.to_msg()
            camera.publish(frame)

    on_clock.now_ns = 0
    node.create_service(Trigger, "lamp", on_lamp)
    node.create_subscription(Clock, "/clock", on_clock, qos_profile_sensor_data)
    guard = rclpy.create_node("drive", namespace="other")  # another robot's, with `arm` remapped
    guard.create_service(ArmSince, "arm_since", lambda _, response: response)
    guard.create_service(Trigger, "enable", lambda _, response: response)
    spin(node)
    rclpy.shutdown()


if __name__ == "__main__":
    main()
