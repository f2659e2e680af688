"""A room for the simulated robot, and a client that sends it Nav2's goals."""

import math

from qualia_core.mapfiles import save_map
from qualia_ros import topics
from support.floor_plans import floor
from support.ros_client import SUCCEEDED, RosClient, pose, xy
from support.waiting import until

BLOCK, IN_BLOCK, OFF_MAP = (5.0, 0.0, 7.0, 1.5), (6.0, 0.7), (50.0, 50.0)
A, B, C = (2.0, 2.5), (3.0, 2.5), (3.0, 3.3)
LONG = {"sec": 600}


def room(folder):
    save_map(folder / "plan", floor(7, 5, BLOCK, (0.0, 4.2, 0.8, 5.0), (2.0, 0.0, 2.4, 0.6)))
    return folder / "plan/map.yaml"


def path(*points):
    return {"header": {"frame_id": "map"}, "poses": [pose(*point) for point in points]}


class Robot(RosClient):
    def __init__(self, stack):
        super().__init__(stack.external_node("ros_client.py"))
        self._stack, self._poses = stack, self.listen(topics.AMCL_POSE)

    @property
    def at(self):
        return xy(until(lambda: self._poses.events("message"), "amcl_pose")[-1]["pose"])

    def state(self, service=topics.NAVIGATOR_STATE):
        return self.call(service)["current_state"]["label"]

    def until_ready(self):
        """It asks again and again, since a call to a node that is restarting is lost."""
        calls = []

        def is_active():
            answers = [answer for call in calls for answer in call.events("result")]
            calls.append(self.start("call", topics.NAVIGATOR_STATE, {}))
            return any(answer["current_state"]["label"] == "active" for answer in answers)

        until(is_active, "navigation to be active")

    def go_to(self, spot):
        self.goal(topics.NAVIGATE_TO_POSE, pose=pose(*spot)).ends(SUCCEEDED)

    def short_goal(self, action):
        """It moves the robot by up to a metre, and keeps it in the middle of the room."""
        x, y = here = self.at
        there = max((A, B), key=lambda spot: math.dist(spot, here))
        by = (x + there[0]) / 2, (y + there[1]) / 2 + 0.2
        nudge = {"target": {"x": 0.2}, "speed": 0.2}
        return {
            topics.NAVIGATE_TO_POSE: {"pose": pose(*there)},
            topics.NAVIGATE_THROUGH_POSES: {"poses": [pose(*by), pose(*there)]},
            topics.FOLLOW_WAYPOINTS: {"poses": [pose(*there)]},
            topics.FOLLOW_PATH: {"path": path(here, by, there)},
            topics.SPIN: {"target_yaw": 1.0},
            topics.BACKUP: nudge,
            topics.DRIVE_ON_HEADING: nudge,
            topics.COMPUTE_PATH_TO_POSE: {"goal": pose(*there)},
            topics.COMPUTE_PATH_THROUGH_POSES: {"goals": [pose(*by), pose(*there)]},
            topics.SMOOTH_PATH: {"path": path(here, by, there)},
        }[action]

    def long_goal(self, action):
        """It is under way when this returns. A single trip lasts only because it is slowed."""
        if action is topics.NAVIGATE_TO_POSE:
            self.limit_speed(0.06)
        laps = [self.at, *[(4.5, 3.5), (1.5, 3.5), (1.5, 1.5), (4.0, 2.0)] * 5]
        creep = {"target": {"x": 0.5}, "speed": 0.01, "time_allowance": LONG}
        far = max(((6.0, 4.0), (1.0, 1.5)), key=lambda spot: math.dist(spot, self.at))
        goal = self.goal(
            action,
            **{
                topics.NAVIGATE_TO_POSE: {"pose": pose(*far)},
                topics.NAVIGATE_THROUGH_POSES: {"poses": [pose(*spot) for spot in laps[1:]]},
                topics.FOLLOW_WAYPOINTS: {"poses": [pose(*A), pose(*B)], "number_of_loops": 99},
                topics.FOLLOW_PATH: {"path": path(*laps)},
                topics.SPIN: {"target_yaw": 100.0, "time_allowance": LONG},
                topics.BACKUP: creep,
                topics.DRIVE_ON_HEADING: creep,
            }[action],
        )
        goal.first("feedback")
        until(lambda: self.mission()["elapsed_s"] > 0.3, "the mission to run")
        return goal

    def limit_speed(self, speed_mps=0.5):
        assert self.set_parameter("explore", "robot.max_speed_mps", speed_mps)["successful"]

    def until_kept(self, goals):
        """Until their server has them on file, for a restart."""
        for action, goal in goals.items():
            goal.first("accepted")
            folder = self._stack.run.folder / "goals" / action.name
            until(lambda folder=folder: any(folder.glob("[!.]*")), "the goal to be kept")

    def mission(self, index=-1):
        return self._stack.get("/missions")[index]
