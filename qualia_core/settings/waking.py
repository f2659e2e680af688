"""Settings of what the robot does when the stack starts."""

from pydantic import Field

from qualia_core.strict_model import Strict


class Waking(Strict):
    arm: bool = Field(
        default=False,
        description="Arm the robot once in each run, when it is first localized in a saved map, or "
        "is charging with a `docking.dock_command`. A stop or a disarm before that keeps it "
        "disarmed.",
    )
