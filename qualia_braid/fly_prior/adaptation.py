"""Adapts the fly prior's coupling scale to how missions end."""

from qualia_core.settings.schema import clamp_coupling_scale

STEP = 1.1


def adapted(scale: float, *, failed: bool, resting: float = 1.0) -> float:
    """A failed mission raises the dial by a tenth. A clean one eases it back towards `resting`."""
    if failed:
        return clamp_coupling_scale(scale * STEP)
    return clamp_coupling_scale(max(scale / STEP, min(resting, scale)))
