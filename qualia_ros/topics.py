"""Every topic and service of the stack. Names are relative, so a namespace moves them all."""

import importlib
from dataclasses import dataclass
from enum import Enum
from typing import Any

from qualia_core.settings.schema import Ros


class Delivery(Enum):
    SENSOR = "best effort"  # for subscriptions, to match any driver's QoS
    RELIABLE = "reliable"
    LATCHED = "latched"


@dataclass(frozen=True)
class Topic:
    name: str
    type_name: str
    delivery: Delivery = Delivery.RELIABLE
    depth: int = 10
    recorded: bool = True


@dataclass(frozen=True)
class Service:
    name: str
    type_name: str


def interface(type_name: str) -> Any:
    """The class of a type such as `sensor_msgs/msg/LaserScan`."""
    package, kind, name = type_name.split("/")
    return getattr(importlib.import_module(f"{package}.{kind}"), name)


TWIST, TWIST_STAMPED = "geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped"

# From the robot
SCAN = Topic("scan", "sensor_msgs/msg/LaserScan", Delivery.SENSOR)
ODOM = Topic("odom", "nav_msgs/msg/Odometry", Delivery.SENSOR, depth=100)
TF = Topic("tf", "tf2_msgs/msg/TFMessage", depth=100)
TF_STATIC = Topic("tf_static", "tf2_msgs/msg/TFMessage", Delivery.LATCHED, depth=100)
HAZARD = Topic("hazard", "std_msgs/msg/Bool", Delivery.SENSOR, depth=100)
BATTERY = Topic("battery_state", "sensor_msgs/msg/BatteryState", Delivery.SENSOR)
GOAL_POSE = Topic("goal_pose", "geometry_msgs/msg/PoseStamped")
TELEOP = Topic("cmd_vel_teleop", TWIST, Delivery.SENSOR, depth=1)
INITIAL_POSE = Topic("initialpose", "geometry_msgs/msg/PoseWithCovarianceStamped", Delivery.SENSOR)

# From the stack
CMD_VEL = Topic("cmd_vel", TWIST, depth=1)
POSE = Topic("pose", "geometry_msgs/msg/PoseWithCovarianceStamped")
LOST = Topic("lost", "std_msgs/msg/Bool", Delivery.LATCHED, depth=1)
MAP = Topic("map", "nav_msgs/msg/OccupancyGrid", Delivery.LATCHED, depth=1)
PLAN = Topic("plan", "nav_msgs/msg/Path", Delivery.LATCHED, depth=1)
MOVING_OBSTACLES = Topic("moving_obstacles", "sensor_msgs/msg/PointCloud2", recorded=False)
BELIEF_RISK = Topic("belief_risk", "qualia/msg/BeliefRisk", Delivery.LATCHED, depth=1)
DRIVE_STATUS = Topic("drive_status", "qualia/msg/DriveStatus")
MISSION = Topic("mission", "qualia/msg/Mission", Delivery.LATCHED)
BRAID_EVENTS = Topic("braid_events", "std_msgs/msg/String", Delivery.LATCHED, depth=100)
MODEL_TICK = Topic("model_tick", "qualia/msg/ModelTick", depth=100)
MODEL_ALARM = Topic("model_alarm", "std_msgs/msg/String", depth=1)
DIAGNOSTICS = Topic("diagnostics", "diagnostic_msgs/msg/DiagnosticArray", depth=100)
BELIEF = Topic("belief", "qualia/msg/BeliefSummary")
SITE = Topic("site", "std_msgs/msg/String", Delivery.LATCHED, depth=1)
RUN_INFO = Topic("run_info", "std_msgs/msg/String", Delivery.LATCHED, depth=1)
LOGS = Topic("/rosout", "rcl_interfaces/msg/Log")

# Between our own nodes
CMD_VEL_REQUEST = Topic("cmd_vel_request", TWIST, depth=1)
OPERATOR = Topic("cmd_vel_operator", TWIST, depth=1)
MISSION_REPORT = Topic("mission_report", "qualia/msg/MissionReport", recorded=False)
KEYFRAMES = Topic("keyframes", "qualia/msg/GraphUpdate", Delivery.LATCHED, 50, recorded=False)
KEYFRAME_POSES = Topic("keyframe_poses", "qualia/msg/GraphUpdate", Delivery.LATCHED, 1, False)
KEYFRAMES_WANTED = Topic("keyframes_wanted", "std_msgs/msg/Empty", recorded=False)
SCAN_TAKEN = Topic("scan_taken", "std_msgs/msg/Header", depth=100, recorded=False)
CLOCK = Topic("/clock", "rosgraph_msgs/msg/Clock", depth=1, recorded=False)

TOPICS = tuple(topic for topic in tuple(globals().values()) if isinstance(topic, Topic))
EITHER_TWIST = (CMD_VEL, TELEOP)
"""These carry `Twist` or `TwistStamped`, whichever the other end uses."""
PASSIVE_SUBSCRIBERS = (
    "recorder",
    "qualia_deadman",
    "rosbag2_recorder",
    "foxglove_bridge",
    "_ros2cli",
    "rqt_gui",
    "rviz",
)
"""Name prefixes of nodes that may subscribe to `cmd_vel` but are not a base."""

ARM = Service("arm", "std_srvs/srv/Trigger")
STOP = Service("stop", "std_srvs/srv/Trigger")
SUBMIT_MISSION = Service("submit_mission", "qualia/srv/SubmitMission")
CONTROL_MISSION = Service("control_mission", "qualia/srv/ControlMission")
EDIT_SITE = Service("edit_site", "qualia/srv/EditSite")
LIST_MODELS = Service("list_models", "qualia/srv/DescribeModels")
SHOW_MODEL = Service("show_model", "qualia/srv/DescribeModels")
IMPORT_MODEL = Service("import_model", "qualia/srv/ImportModel")
APPROVE_MODEL = Service("approve_model", "qualia/srv/ApproveModel")
ROLL_BACK_MODEL = Service("roll_back_model", "qualia/srv/RollBackModel")


def remappings(ros: Ros) -> list[str]:
    """The topic names of the settings, as `--ros-args`. A rule that comes before them wins."""
    rules = {
        SCAN.name: ros.scan_topic,
        ODOM.name: ros.odom_topic,
        CMD_VEL.name: ros.cmd_vel_topic,
        HAZARD.name: ros.hazard_topic,
        BATTERY.name: ros.battery_topic,
    }
    if ros.global_tf:
        rules |= {TF.name: "/tf", TF_STATIC.name: "/tf_static"}
    return ["--ros-args", *(word for old, new in rules.items() for word in ("-r", f"{old}:={new}"))]
