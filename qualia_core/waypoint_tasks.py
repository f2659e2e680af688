"""The tasks that a waypoint of a patrol or a goto may carry."""

from typing import Annotated, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from qualia_core.missions import Waypoint
from qualia_core.settings.names import TopicName
from qualia_core.strict_model import Strict

MAX_TASKS = 20
MAX_TEXT = 200
Seconds = Annotated[float, Field(gt=0, le=86_400, strict=True)]
RosName = Annotated[TopicName, Field(max_length=MAX_TEXT)]
OnFailure = Literal["continue", "skip", "fail"]
"""Go on to the next task, skip the rest at this waypoint, or fail the mission."""


class WaitTask(Strict):
    """Stand still."""

    kind: Literal["wait"] = "wait"
    seconds: Seconds
    on_failure: OnFailure = "skip"

    def __str__(self) -> str:
        return f"wait {self.seconds:g} s"


class PictureTask(Strict):
    """Save a frame of an Image or CompressedImage topic: by default, `missions.image_topic`."""

    kind: Literal["picture"] = "picture"
    topic: RosName | None = None
    timeout_s: Seconds = 20.0
    on_failure: OnFailure = "continue"

    def __str__(self) -> str:
        return "take a picture" + (f" from {self.topic}" if self.topic else "")


class TriggerTask(Strict):
    """Call a std_srvs/Trigger service, at most once."""

    kind: Literal["trigger"] = "trigger"
    service: RosName
    timeout_s: Seconds = 30.0
    on_failure: OnFailure = "skip"

    def __str__(self) -> str:
        return f"call {self.service}"


class ConfirmTask(Strict):
    """Wait for a person to confirm."""

    kind: Literal["confirm"] = "confirm"
    prompt: str = Field(default="", max_length=MAX_TEXT)
    timeout_s: Seconds = 300.0
    on_failure: OnFailure = "skip"

    def __str__(self) -> str:
        return f"confirm: {self.prompt}" if self.prompt else "confirm"


Task = Annotated[WaitTask | PictureTask | TriggerTask | ConfirmTask, Field(discriminator="kind")]


class TaskWaypoint(Waypoint):
    """A named place or a point in the map, and what to do there, in order and at rest."""

    tasks: list[Task] = Field(default=[], max_length=MAX_TASKS)

    # No return type: with one, pydantic would put that in the API's schema for the whole model.
    @model_serializer(mode="wrap")
    def _without_empty_tasks(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        fields = serialize(self)
        if not self.tasks:
            fields.pop("tasks", None)
        return fields


def tasks_at(waypoint: Waypoint) -> list[Task]:
    return waypoint.tasks if isinstance(waypoint, TaskWaypoint) else []
