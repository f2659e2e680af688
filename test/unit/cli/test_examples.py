"""The files in config/ that people copy."""

import pytest
import yaml

from qualia_core.settings import Settings, load_settings
from qualia_ros import topics
from qualia_ros.topics import Delivery
from support import ROOT

CONFIG = ROOT / "config"


@pytest.mark.parametrize("robot", ["pinkie", "turtlebot4"])
def test_a_robots_settings_load_and_are_no_bolder_than_the_defaults(robot):
    limits, defaults = load_settings(CONFIG / f"robots/{robot}.yaml").robot, Settings().robot
    assert limits != defaults
    for name in ("max_speed_mps", "max_turn_radps", "max_accel_mps2", "max_turn_accel_radps2"):
        assert getattr(limits, name) <= getattr(defaults, name)


def test_rviz_uses_the_stacks_topics_with_a_qos_that_matches():
    manager = yaml.safe_load((CONFIG / "qualia.rviz").read_text())["Visualization Manager"]
    shown, sent = (
        {part["Topic"]["Value"]: part["Topic"] for part in manager[kind] if "Topic" in part}
        for kind in ("Displays", "Tools")
    )
    delivery = {topic.name: topic.delivery for topic in topics.TOPICS}
    assert shown.keys() > {"map", "scan", "plan", "pose", "local_plan", "markers/site"}
    assert sent.keys() == {topics.GOAL_POSE.name, topics.INITIAL_POSE.name}
    for name, qos in shown.items():
        latched, sensor = (delivery[name] is kind for kind in (Delivery.LATCHED, Delivery.SENSOR))
        assert (qos["Durability Policy"] == "Transient Local") == latched
        assert (qos["Reliability Policy"] == "Best Effort") == sensor
