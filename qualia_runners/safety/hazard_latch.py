"""Whether a hazard is active, from the reports of bumpers and cliff sensors.

The state is also kept in the run's folder, for a node that was down when it was reported.

rclpy does not give a message's sender. So if several nodes publish, one sensor's false may follow
another's true, and the hazard ends in a stop, which only an operator can release.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from qualia_core.state.flags import ArmSwitch
from qualia_core.state.run import Run
from qualia_core.storage.files import set_flag

CONFIRM_CLEAR_S = 1.0  # for a sensor that is still active to report again
SEVERAL_PUBLISHERS = (
    "a hazard was reported, and several nodes publish that topic, so it may still be active. "
    "Check the robot's bumpers and cliff sensors, then arm it"
)


class Timer(Protocol):
    """Calls `HazardLatch.on_timer`, `CONFIRM_CLEAR_S` after a reset. It starts canceled."""

    def reset(self) -> None: ...
    def cancel(self) -> None: ...
    def is_canceled(self) -> bool: ...


class HazardLatch:
    def __init__(
        self,
        run: Run,
        on_hazard: Callable[[bool], None],
        timer: Timer,
        has_several_publishers: Callable[[], bool],
    ) -> None:
        self._run, self._on_hazard, self._timer = run, on_hazard, timer
        self._has_several_publishers = has_several_publishers
        self._flag = run.folder / "hazard"
        self._has_report = self._active = self._from_old_report = False

    def read_flag(self) -> None:
        """Until this node receives a report, it follows the flag that another node has stored."""
        if not self._has_report and self._flag.exists() != self._active:
            self._active = not self._active
            self._on_hazard(self._active)

    def is_change(self, active: bool) -> bool:
        return not self._has_report or active != self._active

    def on_report(self, active: bool) -> None:
        self._from_old_report = False
        is_change = self.is_change(active)
        if active:
            self._timer.cancel()
        elif self._active and self._has_several_publishers():
            self._timer.reset()
        self._has_report, self._active = True, active
        if self._timer.is_canceled():
            self._on_hazard(active)
            if is_change:
                set_flag(self._flag, raised=active)

    def on_old_report(self, active: bool) -> None:
        """A transient-local message may be old, so it clears only a hazard that came that way."""
        if active != self._active and (active or self._from_old_report):
            self.on_report(active)
            self._from_old_report = True

    def on_timer(self) -> None:
        """Replace the hazard with a stop."""
        self._timer.cancel()
        with suppress(OSError):  # the hazard then lasts until the next false
            ArmSwitch(self._run).stop(SEVERAL_PUBLISHERS)
            self._on_hazard(False)
            set_flag(self._flag, raised=False)
