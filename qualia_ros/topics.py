"""Every topic and service of the stack. Names are relative, so a namespace moves them all."""

import importlib
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any

from qualia_core.errors import ErrorCode
from qualia_core.settings.obstacles import ObstacleSources
from qualia_core.settings.schema import FROM_TF, Ros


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


@dataclass(frozen=True)
class Action:
    name: str
    type_name: str


def interface(type_name: str) -> Any:
    """The class of a type such as `sensor_msgs/msg/LaserScan`."""
    package, kind, name = type_name.split("/")
    return getattr(importlib.import_module(f"{package}.{kind}"), name)


TWIST, TWIST_STAMPED = "geometry_msgs/msg/Twist", "geometry_msgs/msg/TwistStamped"
LASER_SCAN, POINT_CLOUD = "sensor_msgs/msg/LaserScan", "sensor_msgs/msg/PointCloud2"
MULTI_ECHO_SCAN, RANGE = "sensor_msgs/msg/MultiEchoLaserScan", "sensor_msgs/msg/Range"
IMU = "sensor_msgs/msg/Imu"
LIDAR_TYPES = frozenset((LASER_SCAN, MULTI_ECHO_SCAN, POINT_CLOUD))

# From the robot
SCAN = Topic("scan", LASER_SCAN, Delivery.SENSOR)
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
CALIBRATION = Topic("calibration", "std_msgs/msg/String", Delivery.LATCHED, depth=1)
MAP = Topic("map", "nav_msgs/msg/OccupancyGrid", Delivery.LATCHED, depth=1)
COVERAGE = Topic("coverage", MAP.type_name, Delivery.LATCHED, depth=1, recorded=False)
PLAN = Topic("plan", "nav_msgs/msg/Path", Delivery.LATCHED, depth=1)
MOVING_OBSTACLES = Topic("moving_obstacles", POINT_CLOUD, recorded=False)
NEAR_OBSTACLES = Topic("near_obstacles", "qualia/msg/NearObstacles", Delivery.SENSOR, 1, False)
REMEMBERED_OBSTACLES = Topic("remembered_obstacles", POINT_CLOUD, Delivery.LATCHED, 1, False)
BELIEF_RISK = Topic("belief_risk", "qualia/msg/BeliefRisk", Delivery.LATCHED, depth=1)
DRIVE_STATUS = Topic("drive_status", "qualia/msg/DriveStatus")
ARM_STATE = Topic("arm_state", "qualia/msg/ArmState", Delivery.LATCHED, depth=1)
PARKED = Topic("parked", "std_msgs/msg/Bool", Delivery.LATCHED, depth=1, recorded=False)
SETTING_CHANGES = Topic("setting_changes", "std_msgs/msg/String", Delivery.LATCHED)
AMCL_POSE = Topic("amcl_pose", POSE.type_name, Delivery.LATCHED, depth=1, recorded=False)
MISSION = Topic("mission", "qualia/msg/Mission", Delivery.LATCHED)
WAYPOINT_RESULTS = Topic("waypoint_results", "std_msgs/msg/String", Delivery.LATCHED, depth=20)
PICTURES = Topic("waypoint_pictures", "sensor_msgs/msg/CompressedImage", Delivery.LATCHED, depth=4)
BRAID_EVENTS = Topic("braid_events", "std_msgs/msg/String", Delivery.LATCHED, depth=100)
MODEL_TICK = Topic("model_tick", "qualia/msg/ModelTick", depth=100)
MODEL_ALARM = Topic("model_alarm", "std_msgs/msg/String", depth=1)
DIAGNOSTICS = Topic("diagnostics", "diagnostic_msgs/msg/DiagnosticArray", Delivery.SENSOR, 100)
BELIEF = Topic("belief", "qualia/msg/BeliefSummary")
SITE = Topic("site", "std_msgs/msg/String", Delivery.LATCHED, depth=1)
RUN_INFO = Topic("run_info", "std_msgs/msg/String", Delivery.LATCHED, depth=1)
LOGS = Topic("/rosout", "rcl_interfaces/msg/Log")

# For viewers. They are latched, since Nav2's RViz configuration subscribes that way.
_VIEW = partial(Topic, delivery=Delivery.LATCHED, depth=1, recorded=False)
GLOBAL_COSTMAP = _VIEW("global_costmap/costmap", MAP.type_name)
LOCAL_COSTMAP = _VIEW("local_costmap/costmap", MAP.type_name)
FOOTPRINT = _VIEW("local_costmap/published_footprint", "geometry_msgs/msg/PolygonStamped")
LOCAL_PLAN = _VIEW("local_plan", PLAN.type_name)
PEOPLE_MARKERS = _VIEW("markers/people", "visualization_msgs/msg/MarkerArray")
FRONTIER_MARKERS = _VIEW("markers/frontiers", PEOPLE_MARKERS.type_name)
SITE_MARKERS = _VIEW("markers/site", PEOPLE_MARKERS.type_name)

# Between our own nodes
# A lost command must not hold up the next, nor be delivered when a link comes back.
CMD_VEL_REQUEST = Topic("cmd_vel_request", TWIST, Delivery.SENSOR, depth=1)
DOCKING_GOAL = Topic("docking_goal", "geometry_msgs/msg/PoseStamped", Delivery.SENSOR, depth=1)
OPERATOR = Topic("cmd_vel_operator", TWIST, Delivery.SENSOR, depth=1)
MISSION_REPORT = Topic("mission_report", "qualia/msg/MissionReport", recorded=False)
PICTURES_SAVED = Topic("pictures_saved", "std_msgs/msg/String", recorded=False)
KEYFRAMES = Topic("keyframes", "qualia/msg/GraphUpdate", Delivery.LATCHED, 50, recorded=False)
KEYFRAME_POSES = Topic("keyframe_poses", "qualia/msg/GraphUpdate", Delivery.LATCHED, 1, False)
TRAIL = Topic("trail", "std_msgs/msg/Float64MultiArray", Delivery.LATCHED, 1, False)
KEYFRAMES_WANTED = Topic("keyframes_wanted", "std_msgs/msg/Empty", recorded=False)
GUARD_SETTINGS = Topic("guard_settings", "std_msgs/msg/String", Delivery.LATCHED, depth=1)
ACTION_RESULTS = Topic("action_results", "qualia/msg/ActionResult", Delivery.LATCHED, 20, False)
SCAN_TAKEN = Topic("scan_taken", "std_msgs/msg/Header", Delivery.SENSOR, 100, recorded=False)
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

SERVICE_CODES = {
    None: 200,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.EXPIRED: 408,
    ErrorCode.CONFLICT: 409,
    ErrorCode.INVALID: 422,
    ErrorCode.UNAVAILABLE: 503,
}
"""The `code` in the answers of our own services."""

ARM = Service("arm", "std_srvs/srv/Trigger")
DISARM = Service("disarm", ARM.type_name)
STOP = Service("stop", ARM.type_name)
ARM_SINCE = Service("arm_since", "qualia/srv/ArmSince")
SAVE_MAP = Service("save_map", "qualia/srv/SaveMap")
TRAIN = Service("train", ARM.type_name)
CLEAR_FAR_OBSTACLES = Service("clear_far_obstacles", ARM.type_name)
FORGET_OBSTACLES = Service("forget_obstacles", ARM.type_name)
SUBMIT_MISSION = Service("submit_mission", "qualia/srv/SubmitMission")
CONTROL_MISSION = Service("control_mission", "qualia/srv/ControlMission")
EDIT_SITE = Service("edit_site", "qualia/srv/EditSite")
ADD_DOCK = Service("add_dock", EDIT_SITE.type_name)
LIST_MODELS = Service("list_models", "qualia/srv/DescribeModels")
SHOW_MODEL = Service("show_model", "qualia/srv/DescribeModels")
IMPORT_MODEL = Service("import_model", "qualia/srv/ImportModel")
APPROVE_MODEL = Service("approve_model", "qualia/srv/ApproveModel")
ROLL_BACK_MODEL = Service("roll_back_model", "qualia/srv/RollBackModel")

# Nav2's. A service's name starts with that of the Nav2 node which would serve it.
_GET_STATE, _MANAGER = "lifecycle_msgs/srv/GetState", "lifecycle_manager"
AMCL_STATE = Service("amcl/get_state", _GET_STATE)
SLAM_STATE = Service("slam_toolbox/get_state", _GET_STATE)
NAVIGATOR_STATE = Service("bt_navigator/get_state", _GET_STATE)
LOCALIZATION_IS_ACTIVE = Service(f"{_MANAGER}_localization/is_active", ARM.type_name)
NAVIGATION_IS_ACTIVE = Service(f"{_MANAGER}_navigation/is_active", ARM.type_name)
MANAGE_NODES = Service(f"{_MANAGER}_navigation/manage_nodes", "nav2_msgs/srv/ManageLifecycleNodes")
MAP_SAVER = Service("map_saver/save_map", "nav2_msgs/srv/SaveMap")
_CLEAR, _GET_COSTMAP = "nav2_msgs/srv/ClearEntireCostmap", "nav2_msgs/srv/GetCostmap"
CLEAR_GLOBAL_COSTMAP = Service("global_costmap/clear_entirely_global_costmap", _CLEAR)
CLEAR_LOCAL_COSTMAP = Service("local_costmap/clear_entirely_local_costmap", _CLEAR)
GET_GLOBAL_COSTMAP = Service("global_costmap/get_costmap", _GET_COSTMAP)
GET_LOCAL_COSTMAP = Service("local_costmap/get_costmap", _GET_COSTMAP)

NAVIGATE_TO_POSE = Action("navigate_to_pose", "nav2_msgs/action/NavigateToPose")
NAVIGATE_THROUGH_POSES = Action("navigate_through_poses", "nav2_msgs/action/NavigateThroughPoses")
FOLLOW_WAYPOINTS = Action("follow_waypoints", "nav2_msgs/action/FollowWaypoints")
FOLLOW_PATH = Action("follow_path", "nav2_msgs/action/FollowPath")
SPIN = Action("spin", "nav2_msgs/action/Spin")
BACKUP = Action("backup", "nav2_msgs/action/BackUp")
DRIVE_ON_HEADING = Action("drive_on_heading", "nav2_msgs/action/DriveOnHeading")
DOCK_ROBOT = Action("dock_robot", "nav2_msgs/action/DockRobot")
UNDOCK_ROBOT = Action("undock_robot", "nav2_msgs/action/UndockRobot")
COMPUTE_PATH_TO_POSE = Action("compute_path_to_pose", "nav2_msgs/action/ComputePathToPose")
COMPUTE_PATH_THROUGH_POSES = Action(
    "compute_path_through_poses", "nav2_msgs/action/ComputePathThroughPoses"
)
SMOOTH_PATH = Action("smooth_path", "nav2_msgs/action/SmoothPath")

ACTIONS = tuple(action for action in tuple(globals().values()) if isinstance(action, Action))
PLANNING_ACTIONS = (COMPUTE_PATH_TO_POSE, COMPUTE_PATH_THROUGH_POSES, SMOOTH_PATH)
"""`explore` serves these. The others move the robot, and `mission_broker` serves them."""
DOCKING_ACTIONS = (DOCK_ROBOT, UNDOCK_ROBOT)
"""Humble's `nav2_msgs` lacks their types."""
MOVING_ACTIONS = tuple(a for a in ACTIONS if a not in PLANNING_ACTIONS + DOCKING_ACTIONS)


def lidars(ros: Ros) -> dict[str, Topic]:
    """The topics of the lidars that map, by the `topic` of their readings."""
    return {"": SCAN} | {name: replace(SCAN, name=name) for name in ros.extra_scan_topics}


def gyro(ros: Ros, *, playing: bool = False) -> Topic | None:
    """A log's gyro is played and used even if the settings name none."""
    name = ros.gyro_topic or ("imu" if playing and not ros.imu_topic else "")
    return Topic(name, IMU, Delivery.SENSOR, depth=200) if name else None


def obstacle_sources(sources: ObstacleSources) -> list[Topic]:
    """Several frames may share a topic, so each queue has room for them."""
    kinds = (
        (sources.cloud_topics, POINT_CLOUD, 3),
        (sources.scan_topics, LASER_SCAN, 10),
        (sources.range_topics, RANGE, 64),
    )
    return [Topic(n, kind, Delivery.SENSOR, depth) for names, kind, depth in kinds for n in names]


def remappings(ros: Ros) -> list[str]:
    """The topic names of the settings, as `--ros-args`. A rule that comes before them wins."""
    rules = {
        SCAN.name: ros.scan_topic,
        ODOM.name: ODOM.name if ros.odom_topic == FROM_TF else ros.odom_topic,
        CMD_VEL.name: ros.cmd_vel_topic,
        HAZARD.name: ros.hazard_topic,
        BATTERY.name: ros.battery_topic,
    }
    if ros.global_tf:
        rules |= {TF.name: "/tf", TF_STATIC.name: "/tf_static"}
    return ["--ros-args", *(word for old, new in rules.items() for word in ("-r", f"{old}:={new}"))]
