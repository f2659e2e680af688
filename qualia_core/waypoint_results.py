"""What happened at each waypoint of a mission."""

from enum import Enum, auto
from typing import Literal

from pydantic import BaseModel, Field

from qualia_core.strict_model import Strict

Status = Literal["pending", "running", "completed", "failed", "skipped", "interrupted"]


class TaskFailure(Enum):
    TIMEOUT = auto()
    NOT_AT_REST = auto()
    BAD_IMAGE = auto()
    NOT_SAVED = auto()
    REFUSED = auto()
    FORBIDDEN = auto()
    OUTCOME_UNKNOWN = auto()
    EXCEPTION = auto()


class Visit(Strict):
    """`explore`'s report of a waypoint that it has reached without work to do, or given up."""

    leg: int
    ago_s: float = 0.0
    x: float
    y: float
    yaw: float
    status: Literal["completed", "failed", "skipped"] = "completed"
    code: str = ""
    reason: str = ""


class ResultPose(BaseModel):
    x: float
    y: float
    yaw: float


class TaskResult(BaseModel):
    kind: str
    title: str
    status: Status = "pending"
    code: str = Field(default="", description="Why it failed.", examples=["timeout"])
    reason: str = Field(default="", description="Or the service's message, or the person's note.")
    time: str | None = Field(default=None, description="When it ended, in RFC 3339.")
    picture: str | None = Field(default=None, description="The SHA-256 of its picture.")


class WaypointResult(BaseModel):
    mission: str
    leg: int = Field(description="Counts the mission's waypoints from 0, over all laps.")
    lap: int = Field(description="From 0.")
    index: int = Field(description="In the mission's waypoints, from 0.")
    waypoint: str
    status: Status
    code: str = Field(default="", examples=["no_path", "task_failed"])
    reason: str = ""
    time: str = Field(description="When the robot arrived or gave up, in RFC 3339.")
    pose: ResultPose | None = Field(description="Where the robot then was, in the map.")
    picture: str | None = Field(default=None, description="The SHA-256 of its first picture.")
    tasks: list[TaskResult] = []

    @property
    def is_open(self) -> bool:
        return self.status == "running"

    @property
    def failed_tasks(self) -> list[TaskResult]:
        return [task for task in self.tasks if task.status == "failed"]

    @property
    def to_confirm(self) -> int | None:
        """The index of the task that waits for a person, if one does."""
        waiting = ((task.kind, task.status) == ("confirm", "running") for task in self.tasks)
        return next((index for index, is_waiting in enumerate(waiting) if is_waiting), None)
