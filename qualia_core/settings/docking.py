"""Settings of docking."""

import shlex

from pydantic import Field, field_validator, model_validator

from qualia_core.strict_model import Strict


class Docking(Strict):
    dock_command: str = Field(
        default="",
        description="A program that docks the base from in front of its dock, in place of "
        "docking by lidar. It is split into words as a shell would, and run without one.",
    )
    undock_command: str = Field(default="", description="The program that undocks that base.")
    command_timeout_s: float = Field(
        default=120, ge=1, le=3600, description="How long either program may take."
    )

    @field_validator("dock_command", "undock_command")
    @classmethod
    def _splits(cls, command: str) -> str:
        return command if shlex.split(command) else ""

    @model_validator(mode="after")
    def _both_or_neither(self) -> "Docking":
        if bool(self.dock_command) != bool(self.undock_command):
            raise ValueError("give both dock_command and undock_command, or neither")
        return self
