"""Undoes a run's namespace and remappings, to tell which topic of the table was recorded."""

from collections.abc import Mapping
from typing import Any

from qualia_core.settings.schema import FROM_TF
from qualia_ros import topics

_REMAPPED = {
    "scan_topic": topics.SCAN,
    "odom_topic": topics.ODOM,
    "cmd_vel_topic": topics.CMD_VEL,
    "hazard_topic": topics.HAZARD,
    "battery_topic": topics.BATTERY,
}


class TopicNames:
    def __init__(self, ros: Mapping[str, Any] | None = None) -> None:
        """From the `ros` settings as they were recorded, by whichever version."""
        ros = ros or {}
        namespace = ros.get("namespace", "").strip("/")
        self._prefix = f"/{namespace}/" if namespace else "/"
        others = [*ros.get("extra_scan_topics", ()), ros.get("imu_topic"), topics.LOGS.name]
        given = {name: name for name in others if name}
        for key, topic in _REMAPPED.items():
            given[topic.name] = topic.name if ros.get(key) in (None, FROM_TF) else ros[key]
        for topic in (topics.TF, topics.TF_STATIC):
            given[topic.name] = f"/{topic.name}" if ros.get("global_tf") else topic.name
        self._taken = set(given)
        self._names = {
            name if name.startswith("/") else self._prefix + name: ours
            for ours, name in given.items()
        }

    def of(self, recorded: str) -> str:
        """A topic that could be mistaken for a remapped one keeps its full name."""
        if recorded in self._names:
            return self._names[recorded]
        relative = recorded.removeprefix(self._prefix)
        return recorded if relative in self._taken else relative
