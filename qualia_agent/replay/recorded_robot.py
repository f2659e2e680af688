"""The robot as its evidence gives it: its settings, and where it took itself to be."""

import json
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from pydantic import ValidationError

from qualia_arena_recorder.sealed import Record, RunEvidence, text_of
from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.odom_frames import LocalizationListener
from qualia_core.settings import Settings
from qualia_core.state.private_paths import PrivatePaths
from qualia_ros import cdr, topics

TF_TIMEOUT_NS = 2_000_000_000
_SECTIONS = ("robot", "lidar", "ros", "obstacles")


class RecordedRobot:
    """Under another SLAM, `pose` may be rare or absent, so tf and odometry come first."""

    def __init__(self, evidence: RunEvidence, from_ns: int, to_ns: int) -> None:
        run: dict[str, Any] = {}
        if info := next(evidence.records(from_ns, to_ns, [topics.RUN_INFO.name]), None):
            with suppress(ValueError, LookupError, TypeError):
                run = json.loads(text_of(info))["run"]
        self.settings = _settings_of(run.get("settings", {}))
        homes = [PurePath(path) for path in [run.get("home", {}).get("path")] if path]
        self.hide_paths = PrivatePaths.of(evidence.index.home, recorded=homes).hide
        self.has_odometry = bool(run.get("has_odometry", True))
        self.pose_topics = {topics.POSE.name}
        if "pose" not in run.get("nodes", ["pose"]):
            self.pose_topics |= {topics.TF.name, topics.TF_STATIC.name, topics.ODOM.name}
        self._listener = LocalizationListener(self.settings.ros.map_frame)

    def pose_in(self, record: Record) -> tuple[int, Pose2] | None:
        """Give it the records of `pose_topics` in order. A pose comes with its stamp."""
        if record.topic == topics.POSE.name:
            has_tf = self._listener.fresh(record.time_ns, TF_TIMEOUT_NS) is not None
            return None if has_tf else cdr.pose(record.data)[:2]
        if record.topic != topics.ODOM.name:
            for edge in cdr.transforms(record.data, record.topic == topics.TF_STATIC.name):
                self._listener.on_transform(edge, record.time_ns)
            return None
        odometry = cdr.odometry(record.data)
        self._listener.on_odometry(odometry, record.time_ns)
        map_from_odom = self._listener.fresh(record.time_ns, TF_TIMEOUT_NS)
        return map_from_odom and (odometry.stamp_ns, map_from_odom @ odometry.pose)


def _settings_of(recorded: dict[str, Any]) -> Settings:
    """Another version may have had other settings, so each section that fits is taken."""
    taken: dict[str, Any] = {}
    for section in filter(recorded.__contains__, _SECTIONS):
        with suppress(ValidationError):
            Settings.model_validate(taken | {section: recorded[section]})
            taken[section] = recorded[section]
    return Settings.model_validate(taken)
