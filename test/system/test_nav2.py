"""Nav2's actions and services, called by ROS clients on a simulated robot in a saved map."""

import io
import math
import time
from collections import Counter

import pytest
from PIL import Image

from qualia_core.mapfiles import load_map
from qualia_ros import topics
from qualia_ros.topics import MOVING_ACTIONS, PLANNING_ACTIONS
from support.floor_plans import floor
from support.nav2_robot import IN_BLOCK, OFF_MAP, A, B, C, Robot, path, room
from support.ros_client import ABORTED, CANCELED, SUCCEEDED, pose, xy
from support.scenarios import evidence_of, score_of
from support.waiting import until
from system.test_parameters import ParameterTests


def by_name(action):
    return action.name


@pytest.mark.stack(sim=True, plan=room, map=room, speed=6, without="registry,jepa_runtime")
class TestNav2(ParameterTests):
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def robot(cls, stack):
        robot = Robot(stack)
        stack.until_ok()
        robot.until_ready()
        robot.go_to(A)
        return robot

    def test_it_is_active_and_has_latched_its_pose(self, robot):
        assert robot.state(topics.AMCL_STATE) == robot.state(topics.SLAM_STATE) == "active"
        assert robot.call(topics.NAVIGATION_IS_ACTIVE)["success"]
        assert robot.call(topics.LOCALIZATION_IS_ACTIVE)["success"]
        assert xy(robot.listen(topics.AMCL_POSE).first("message")["pose"]) == pytest.approx(
            A, abs=0.1
        )

    def test_a_scripts_default_initial_pose_does_not_displace_a_good_fix(self, stack, robot):
        def is_refused():  # it is repeated, as a script does, until `pose` has been discovered
            robot.start("publish", topics.INITIAL_POSE, {"header": {"frame_id": "map"}})
            time.sleep(0.3)
            return "initialpose refused" in stack.output()

        until(is_refused, "the refusal")
        assert robot.at == pytest.approx(A, abs=0.1)

    @pytest.mark.parametrize("action", MOVING_ACTIONS, ids=by_name)
    def test_a_goal_preempts_the_last_and_succeeds_as_a_mission(self, robot, action):
        old = robot.long_goal(action)
        new = robot.goal(action, **robot.short_goal(action))
        assert "replaced by" in old.ends(ABORTED)["error_msg"]
        robot.limit_speed()
        assert new.ends(SUCCEEDED)["error_code"] == 0
        assert new.events("feedback")
        assert (robot.mission(-2)["code"], robot.mission()["status"]) == ("replaced", "completed")

    @pytest.mark.parametrize("action", MOVING_ACTIONS, ids=by_name)
    def test_a_goal_is_cancelled(self, robot, action):
        goal = robot.long_goal(action)
        goal.send("cancel")
        goal.ends(CANCELED)
        robot.limit_speed()
        assert robot.mission()["status"] == "cancelled"

    def test_feedback_counts_down_to_a_goal_in_the_robots_own_frame(self, robot):
        robot.go_to(A)
        goal = robot.goal(topics.NAVIGATE_TO_POSE, pose=pose(1.0, 0.5, frame="base_link"))
        goal.ends(SUCCEEDED)
        first, *_, last = goal.events("feedback")
        assert first["distance_remaining"] > 1 > last["distance_remaining"]
        assert xy(last["current_pose"])[0] > xy(first["current_pose"])[0]
        assert last["navigation_time"]["sec"] >= 1
        assert robot.at == pytest.approx((A[0] + 1, A[1] + 0.5), abs=0.2)

    def test_waypoints_start_at_the_index_and_report_those_missed(self, robot):
        poses = [pose(*spot) for spot in (OFF_MAP, B, IN_BLOCK, C)]
        goal = robot.goal(topics.FOLLOW_WAYPOINTS, poses=poses, goal_index=1)
        [missed] = goal.ends(SUCCEEDED)["missed_waypoints"]
        assert (missed["index"], xy(missed["goal"])) == (2, IN_BLOCK)
        assert {each["current_waypoint"] for each in goal.events("feedback")} >= {1, 3}

    @pytest.mark.parametrize(
        ("action", "fields", "code"),
        [
            (topics.NAVIGATE_TO_POSE, {"pose": pose(*OFF_MAP)}, 204),
            (topics.NAVIGATE_TO_POSE, {"pose": pose(math.nan, 0)}, 9000),
            (topics.NAVIGATE_TO_POSE, {"pose": pose(*A), "behavior_tree": "mine.xml"}, 9001),
            (topics.NAVIGATE_TO_POSE, {"pose": pose(*A, frame="nowhere")}, 9002),
            (topics.NAVIGATE_THROUGH_POSES, {"poses": []}, 9100),
            (topics.NAVIGATE_THROUGH_POSES, {"poses": [pose(*OFF_MAP), pose(*A)]}, 304),
            (topics.FOLLOW_WAYPOINTS, {"poses": [pose(*OFF_MAP)]}, 600),
            (topics.FOLLOW_PATH, {"path": path()}, 103),
            (topics.FOLLOW_PATH, {"path": path(A, B), "controller_id": "Mine"}, 101),
            (topics.SPIN, {"target_yaw": math.inf}, 700),
            (topics.SPIN, {"target_yaw": 20.0, "time_allowance": {"sec": 1}}, 701),
            (topics.BACKUP, {"target": {"y": 1.0}, "speed": 0.1}, 713),
            (topics.DRIVE_ON_HEADING, {"target": {"x": 1.0}, "speed": -0.1}, 724),
            (topics.DRIVE_ON_HEADING, {"target": {"x": 9.0}, "speed": 0.5}, 723),
            (topics.DOCK_ROBOT, {"dock_id": "hall"}, 901),
            (topics.DOCK_ROBOT, {"use_dock_id": False, "dock_pose": pose(*A)}, 901),
            (topics.COMPUTE_PATH_TO_POSE, {"goal": pose(*OFF_MAP)}, 204),
            (topics.COMPUTE_PATH_TO_POSE, {"goal": pose(*A), "planner_id": "Mine"}, 201),
            (
                topics.COMPUTE_PATH_TO_POSE,
                {"goal": pose(*A), "start": pose(*OFF_MAP), "use_start": True},
                203,
            ),
            (topics.COMPUTE_PATH_THROUGH_POSES, {"goals": [pose(*A), pose(*OFF_MAP)]}, 304),
            (topics.SMOOTH_PATH, {"path": path()}, 505),
            (topics.SMOOTH_PATH, {"path": path(A, IN_BLOCK), "check_for_collisions": True}, 503),
        ],
        ids=lambda value: getattr(value, "name", value if isinstance(value, int) else ""),
    )
    def test_a_goal_that_fails_says_why(self, robot, action, fields, code):
        result = robot.goal(action, **fields).ends(ABORTED)
        assert result["error_code"] == code, result
        assert not result.get("success")
        assert result["error_msg"]

    def test_a_computed_path_is_smoothed_and_followed(self, robot):
        planned = robot.goal(topics.COMPUTE_PATH_TO_POSE, goal=pose(*C)).ends(SUCCEEDED)["path"]
        assert xy(planned["poses"][0]) == pytest.approx(robot.at, abs=0.1)
        smoothed = robot.goal(topics.SMOOTH_PATH, path=planned).ends(SUCCEEDED)
        assert smoothed["was_completed"]
        robot.goal(topics.FOLLOW_PATH, path=smoothed["path"]).ends(SUCCEEDED)
        assert robot.at == pytest.approx(C, abs=0.1)

    @pytest.mark.parametrize("action", PLANNING_ACTIONS, ids=by_name)
    def test_a_second_request_to_plan_does_not_preempt_the_first(self, robot, action):
        for goal in [robot.goal(action, **robot.short_goal(action)) for _ in range(2)]:
            assert len(goal.ends(SUCCEEDED)["path"]["poses"]) >= 3

    def test_old_goals_are_forgotten(self, robot):
        status = topics.Topic("smooth_path/_action/status", "action_msgs/msg/GoalStatusArray")
        statuses = robot.listen(status)

        def oldest_after_a_new_goal():
            robot.goal(topics.SMOOTH_PATH).ends(ABORTED)
            kept = until(lambda: statuses.events("message"), "a status")[-1]["status_list"]
            return [goal["goal_info"]["goal_id"] for goal in kept[:1]]

        first = oldest_after_a_new_goal()
        until(lambda: oldest_after_a_new_goal() != first, "the first goal to expire")

    def test_planning_is_cancelled(self, robot):
        far = [pose(*spot) for spot in [(6.0, 4.0), (1.0, 1.5)] * 100]
        busy = [robot.goal(topics.COMPUTE_PATH_THROUGH_POSES, goals=far)]
        busy += [robot.goal(action, **robot.short_goal(action)) for action in PLANNING_ACTIONS]
        for goal in reversed(busy):
            goal.send("cancel")
        for goal in busy:
            goal.ends(CANCELED)

    @pytest.mark.parametrize("service", [topics.GET_GLOBAL_COSTMAP, topics.GET_LOCAL_COSTMAP])
    def test_a_costmap_shows_the_floor_and_the_walls(self, robot, service):
        robot.call(topics.CLEAR_GLOBAL_COSTMAP), robot.call(topics.CLEAR_LOCAL_COSTMAP)
        costmap = robot.call(service)["map"]
        about, origin = costmap["metadata"], costmap["metadata"]["origin"]["position"]

        def cost_at(x, y):
            column, row = (int(v / about["resolution"]) for v in (x - origin["x"], y - origin["y"]))
            return costmap["data"][row * about["size_x"] + column]

        assert (cost_at(*B), cost_at(3.0, 4.9)) == (0, 253)
        assert 254 in costmap["data"]

    def test_the_map_saver_writes_a_map(self, robot, tmp_path):
        assert robot.call(topics.MAP_SAVER, map_url=str(tmp_path / "a"), image_format="png")[
            "result"
        ]
        assert load_map(tmp_path / "a.yaml").cells.shape == floor(7, 5).cells.shape
        assert not robot.call(topics.MAP_SAVER, map_url=str(tmp_path / "no/folder"))["result"]

    def test_viewers_get_pictures_only_once_they_listen(self, stack, robot):
        stack.command("zone", "add", "stairs", "6,4.5", "6.9,4.5", "6.9,4.9")
        site = robot.listen(topics.SITE_MARKERS).first("message")["markers"]
        assert {marker["text"] for marker in site} == {"", "home", "stairs"}
        listening_ns = robot.goal(topics.COMPUTE_PATH_TO_POSE, goal=pose(*A)).ends(SUCCEEDED)
        footprint = robot.listen(topics.FOOTPRINT).first("message")
        assert footprint["header"]["stamp"]["sec"] >= listening_ns["path"]["header"]["stamp"]["sec"]
        corner = footprint["polygon"]["points"][0]
        assert math.dist((corner["x"], corner["y"]), robot.at) == pytest.approx(0.2, abs=0.05)
        assert 100 in robot.listen(topics.LOCAL_COSTMAP).first("message")["data"]
        robot.listen(topics.FRONTIER_MARKERS).first("message")
        trajectory, goal = robot.listen(topics.LOCAL_PLAN), robot.long_goal(topics.FOLLOW_PATH)
        trajectory.first("message", lambda message: len(message["poses"]) > 5)
        goal.send("cancel")
        goal.ends(CANCELED)

    def test_a_move_from_here_does_not_wait_behind_an_operators_mission(self, stack, robot):
        patrol = stack.post("/missions", json={"kind": "patrol", "waypoints": [A, B], "laps": 99})
        assert "busy" in robot.goal(topics.SPIN, target_yaw=1.0).ends(ABORTED)["error_msg"]
        goal = robot.goal(topics.NAVIGATE_TO_POSE, pose=pose(*C))
        goal.first("feedback")
        stack.post(f"/missions/{patrol.json()['id']}/cancel")
        goal.ends(SUCCEEDED)

    @pytest.mark.parametrize(
        ("service", "word"), [(topics.STOP, "stopped"), (topics.DISARM, "disarmed")]
    )
    def test_a_halt_ends_the_goal_and_refuses_the_next(self, robot, service, word):
        goal = robot.long_goal(topics.FOLLOW_WAYPOINTS)
        assert robot.call(service)["success"]
        assert word in goal.ends(ABORTED)["error_msg"]
        assert robot.mission()["code"] == "halted"
        assert word in robot.goal(topics.SPIN, target_yaw=1.0).ends(ABORTED)["error_msg"]
        assert robot.state() == "inactive"
        assert word in robot.call(topics.NAVIGATION_IS_ACTIVE)["message"]
        assert not robot.call(topics.MANAGE_NODES, command=0)["success"]
        assert robot.call(topics.ARM)["success"]
        robot.until_ready()

    def test_a_reason_cannot_forge_a_log_line(self, stack, robot):
        goal = robot.long_goal(topics.SPIN)
        forged = "x\nqualia-drive: forged\x1b[2J"
        robot.call(topics.CONTROL_MISSION, id=robot.mission()["id"], action="cancel", reason=forged)
        goal.ends(ABORTED)
        stack.wait_for_log(r"cancelled: x\\nqualia-drive: forged\\x1b")

    def test_a_waypoints_tasks_reach_services_a_camera_and_the_evidence(self, stack, robot):
        def submit(*tasks):
            x, y = robot.at
            order = {"kind": "goto", "waypoints": [{"x": x, "y": y, "tasks": list(tasks)}]}
            return robot.call(topics.SUBMIT_MISSION, order=order)

        def trigger(service):
            return {"kind": "trigger", "service": service, "timeout_s": 600.0}

        devices = stack.external_node("task_devices.py")
        assert submit(trigger("/arm"))["code"] == 422
        picture = {"kind": "picture", "topic": "lagging/compressed", "timeout_s": 600.0}
        other_arm = trigger("other/enable") | {"on_failure": "continue"}
        mission = submit(trigger("lamp"), picture, other_arm, {"kind": "confirm"})["mission"]
        route = f"/missions/{mission['id']}"
        until(lambda: stack.post(f"{route}/confirm").status_code == 200, "the question")

        [result] = stack.get(route)["results"]
        outcomes = [task["code"] or task["status"] for task in result["tasks"]]
        assert outcomes == ["completed", "completed", "forbidden", "completed"]
        assert [line["called"] for line in devices.lines] == ["lamp"]
        image = Image.open(io.BytesIO(stack.http.get(f"/pictures/{result['picture']}").content))
        assert image.getpixel((0, 0)) == 255  # it was taken after the lamp was lit
        until(lambda: stack.get(route)["code"] == "task_failed", "the goto to fail")
        folder = stack.home.path.parent / "pictures"
        shown = stack.command("mission", "show", mission["id"], "--all", "--pictures", str(folder))
        assert "call lamp: lit" in shown
        assert [path.name for path in folder.iterdir()] == [f"{mission['id']}-0001-2.png"]

    def test_goals_outlast_a_restart_of_the_broker(self, stack, robot):
        """One runs on, and the client of each other action is waiting for tf."""
        running = robot.long_goal(topics.FOLLOW_WAYPOINTS)
        nowhere = pose(*A, frame="nowhere")
        fields = {
            topics.NAVIGATE_TO_POSE: {"pose": nowhere},
            topics.NAVIGATE_THROUGH_POSES: {"poses": [nowhere]},
            topics.FOLLOW_PATH: {"path": {"poses": [nowhere]}},
        }
        waiting = {action: robot.goal(action, **fields[action]) for action in fields}
        robot.until_kept(waiting)
        stack.kill("mission_broker")
        for goal in waiting.values():
            assert "nowhere" in goal.ends(ABORTED)["error_msg"]
        running.next("feedback")
        running.send("cancel")
        running.ends(CANCELED)

    @pytest.mark.parametrize("action", MOVING_ACTIONS[-3:], ids=by_name)
    def test_a_move_succeeds_through_a_restart_of_the_broker(self, stack, robot, action):
        robot.until_ready()
        robot.go_to(A)
        fields = (
            {"target_yaw": 12.0} if action is topics.SPIN else {"target": {"x": 0.4}, "speed": 0.05}
        )
        goal = robot.goal(action, **fields)
        goal.first("feedback", lambda feedback: any(feedback.values()))
        stack.kill("mission_broker")
        assert goal.ends(SUCCEEDED)["total_elapsed_time"] != {"sec": 0, "nanosec": 0}

    def test_no_client_hangs_when_explore_restarts(self, stack, robot):
        robot.until_ready()
        driving, nowhere = robot.long_goal(topics.NAVIGATE_TO_POSE), pose(*A, frame="nowhere")
        fields = {"goal": nowhere}, {"goals": [nowhere]}, {"path": {"poses": [nowhere]}}
        planning = {a: robot.goal(a, **f) for a, f in zip(PLANNING_ACTIONS, fields, strict=True)}
        robot.until_kept(planning)
        stack.kill("explore")
        for goal in planning.values():
            assert "nowhere" in goal.ends(ABORTED)["error_msg"]
        robot.limit_speed()
        driving.ends(SUCCEEDED)

    def test_it_gives_way_to_nav2_and_comes_back(self, stack, robot):
        goal, status = robot.long_goal(topics.FOLLOW_WAYPOINTS), "/spin/_action/status"
        nav2 = robot.start("serve", topics.NAVIGATE_TO_POSE, tag="bt_navigator")
        assert "Nav2 is running" in goal.ends(ABORTED)["error_msg"]
        until(lambda: "bt_navigator" in stack.health("mission_broker")["reason"], "health")
        until(lambda: robot.mission()["code"] == "not_ready", "the mission to end")
        until(lambda: not robot.publishers_of(status), "our servers to go")
        nav2.send("withdraw")
        until(lambda: robot.publishers_of(status), "our servers to come back")
        robot.goal(topics.SPIN, target_yaw=0.3).ends(SUCCEEDED)

    def test_the_end_of_the_run_ends_a_goal_and_the_evidence_has_it_all(self, stack, robot):
        goal = robot.long_goal(topics.SPIN)
        stack.shut_down()
        assert "shut down" in goal.ends(ABORTED)["error_msg"]
        assert score_of(stack.run)["collisions"] == 0
        evidence = evidence_of(stack.run, "/mission", "/setting_changes")
        assert any("0.123" in change.data for change in evidence["/setting_changes"])
        kinds = Counter(mission.kind for mission in evidence["/mission"])
        assert kinds.keys() >= {"goto", "goto_through", "follow_path", "turn_in_place"}
