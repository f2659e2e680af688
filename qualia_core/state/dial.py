"""The fly prior's coupling scale, as `explore` stores it for a restart and for later runs."""

from typing import Literal

from pydantic import BaseModel

from qualia_core.settings.schema import clamp_coupling_scale
from qualia_core.state.run import Run
from qualia_core.storage.files import read_model, write_model


class _StoredScale(BaseModel):
    version: Literal[1] = 1
    scale: float
    configured_scale: float
    run_id: str


def coupling_scale(run: Run) -> float:
    """A value that was set lasts for its run or, with adaptation on, until the setting changes."""
    fly, path = run.settings.fly, run.home.path / "dial.json"
    if path.exists():
        stored = read_model(path, _StoredScale)
        if stored.run_id == run.id or (fly.adapt and stored.configured_scale == fly.coupling_scale):
            return stored.scale
    return fly.coupling_scale


def store_coupling_scale(run: Run, scale: float) -> None:
    coupling_scale(run)  # refuses a newer file before it is overwritten
    configured = run.settings.fly.coupling_scale
    scale = clamp_coupling_scale(scale)
    stored = _StoredScale(scale=scale, configured_scale=configured, run_id=run.id)
    write_model(run.home.path / "dial.json", stored)
