"""The settings as ROS parameters of a running stack."""

import math

import pytest

from qualia_ros import topics
from support.nav2_robot import A
from support.ros_client import SUCCEEDED
from support.waiting import until


class ParameterTests:
    """`TestNav2` inherits these, which saves a stack. They need its `robot`."""

    def test_each_node_declares_its_settings(self, robot):
        names = robot.parameters("recorder", "list_parameters", "ListParameters")["result"]["names"]
        assert {"evidence.quota_mb", "evidence.topics", "ros.scan_topic"} < set(names)
        asked = ["robot.max_speed_mps", "robot.radius_m"]
        described = robot.parameters(
            "drive", "describe_parameters", "DescribeParameters", names=asked
        )
        speed, radius = described["descriptors"]
        assert speed["description"]
        assert speed["floating_point_range"][0]["to_value"] == 3
        assert (speed["read_only"], radius["read_only"]) == (False, True)

    @pytest.mark.parametrize(
        ("name", "value"),
        [
            *(("robot.max_speed_mps", value) for value in (9.0, 0.0, math.nan, "fast", True)),
            ("robot.radius_m", 0.1),
        ],
    )
    def test_a_bad_value_is_refused_by_name(self, robot, name, value):
        result = robot.set_parameter("drive", name, value)
        assert not result["successful"]
        assert name in result["reason"]
        described = robot.parameters(
            "drive", "describe_parameters", "DescribeParameters", names=[name]
        )
        assert described["descriptors"][0]["type"] == 3  # still a double

    def test_a_change_holds_on_every_node_and_through_a_restart(self, stack, robot):
        assert robot.set_parameter("explore", "fly.coupling_scale", 9)["successful"]
        until(lambda: stack.get("/dial")["scale"] == 4, "the agent to follow")
        assert robot.get_parameter("explore", "fly.coupling_scale") == 4
        assert robot.set_parameter("explore", "robot.max_speed_mps", 0.123)["successful"]
        until(lambda: robot.get_parameter("drive", "robot.max_speed_mps") == 0.123, "drive")
        stack.kill("drive")
        stack.until_ok("drive")
        robot.until_ready()
        robot.goal(topics.DRIVE_ON_HEADING, target={"x": -0.3}, speed=-0.5).ends(SUCCEEDED)
        assert robot.mission()["elapsed_s"] > 0.3 / 0.123
        robot.limit_speed()
        assert robot.set_parameter("explore", "fly.coupling_scale", 1)["successful"]
        robot.go_to(A)
