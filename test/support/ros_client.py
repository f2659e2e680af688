"""The test's end of `programs/ros_client.py`."""

import math
from itertools import count

from qualia_ros import topics
from support.waiting import until

SUCCEEDED, CANCELED, ABORTED = 4, 5, 6


def pose(x, y, yaw=0.0, frame="map"):
    """The fields of a `PoseStamped`."""
    orientation = {"z": math.sin(yaw / 2), "w": math.cos(yaw / 2)}
    where = {"position": {"x": float(x), "y": float(y)}, "orientation": orientation}
    return {"header": {"frame_id": frame}, "pose": where}


def xy(stamped):
    return stamped["pose"]["position"]["x"], stamped["pose"]["position"]["y"]


class Exchange:
    """One goal, call or subscription."""

    def __init__(self, program, tag):
        self._program, self._tag = program, tag

    def events(self, event):
        lines = self._program.lines
        return [m["message"] for m in lines if m["tag"] == self._tag and m["event"] == event]

    def next(self, event, condition=lambda _: True):
        """Wait for one that comes from now on."""
        seen = len(self.events(event))
        return until(lambda: list(filter(condition, self.events(event)[seen:])), event)[-1]

    def first(self, event, condition=lambda _: True):
        return until(lambda: list(filter(condition, self.events(event))), event)[0]

    def ends(self, status):
        """A goal's result, which must have this status."""
        response = self.first("result")
        assert response["status"] == status, response
        return response["result"]

    def send(self, verb):
        self._program.send(tag=self._tag, verb=verb)


class RosClient:
    def __init__(self, program):
        self._program, self._tags = program, count()

    def start(self, verb, end, fields=None, tag=None):
        """`end` is a `Topic`, a `Service` or an `Action`."""
        tag = tag or str(next(self._tags))
        self._program.send(tag=tag, verb=verb, name=end.name, type=end.type_name, fields=fields)
        return Exchange(self._program, tag)

    def goal(self, action, **fields):
        return self.start("goal", action, fields)

    def call(self, service, **fields):
        return self.start("call", service, fields).first("result")

    def listen(self, topic, latched=True):
        return self.start("listen", topic, {"latched": latched})

    def publishers_of(self, name):
        return self.start("count", topics.Topic(name, "")).first("result")

    def parameters(self, node, verb, type_name, **fields):
        service = topics.Service(f"{node}/{verb}", f"rcl_interfaces/srv/{type_name}")
        return self.call(service, **fields)

    def set_parameter(self, node, name, value):
        kind, field = {bool: (1, "bool"), int: (2, "integer"), float: (3, "double")}.get(
            type(value), (4, "string")
        )
        parameter = {"name": name, "value": {"type": kind, f"{field}_value": value}}
        answer = self.parameters(node, "set_parameters", "SetParameters", parameters=[parameter])
        return answer["results"][0]

    def get_parameter(self, node, name):
        [value] = self.parameters(node, "get_parameters", "GetParameters", names=[name])["values"]
        return value["double_value"]
