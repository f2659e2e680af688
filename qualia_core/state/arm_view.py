"""What a node other than `drive` knows of the arming. `drive` may be on another computer."""

from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from qualia_core.errors import QualiaError
from qualia_core.state.flags import ArmState, ArmSwitch
from qualia_core.state.run import Run
from qualia_core.storage.files import read_model, write_model

_SUFFIX = ".arm_state.json"


class _Heard(BaseModel):
    state: ArmState


def drive_is_elsewhere(run: Run) -> bool:
    return not run.has("drive") and any(run.folder.glob(f"*{_SUFFIX}"))


def has_drive(run: Run) -> bool:
    """If not, nothing can move, and the run keeps its arming itself."""
    return run.has("drive") or drive_is_elsewhere(run)


class ArmView:
    """`drive`'s last word stands while it is silent. A halt on this computer counts at once."""

    def __init__(self, run: Run, node: str) -> None:
        self._run, self._switch = run, ArmSwitch(run)
        self._path = run.folder / f"{node}{_SUFFIX}"
        self._heard: ArmState | None = None
        self._is_local = run.has("drive")
        with suppress(QualiaError, OSError):  # a restart during a cut must not forget it
            self._heard = read_model(self._path, _Heard).state

    def read(self) -> ArmState:
        here, heard = self._switch.read(), self._heard
        if not heard or (self._is_local and here.last_halt_ns > heard.last_halt_ns):
            return here
        is_disarmed = not self._is_local and self._switch.has_latched_disarm
        return ArmState(
            heard.armed and not is_disarmed, heard.stop or here.stop, heard.last_halt_ns
        )

    def on_state(self, state: ArmState) -> Literal["stop", "disarm", None]:
        """Returns what was latched on this computer, and a remote `drive` has yet to get."""
        is_change, self._heard, switch = state != self._heard, state, self._switch
        self._is_local = self._is_local or self._run.has("drive")
        if self._is_local:
            return None
        with suppress(OSError):
            if is_change or not self._path.exists():
                write_model(self._path, _Heard(state=state), durable=False)
        # Once `drive` has a halt, it alone holds it, so that it can be armed from either computer.
        if not state.armed:
            switch.release_disarm()
        if switch.read().stop:
            if not state.stop:
                return "stop"
            with suppress(OSError):
                switch.release_stop()
        return "disarm" if switch.has_latched_disarm else None
