"""Judges the lidar's clock, the base's and this computer's against each other."""

from collections.abc import Sequence
from typing import Any

from qualia_cli.doctor.findings import CLOCKS, Finding
from qualia_cli.doctor.observations import Arrival, Observations
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.sensors.deskew import Deskewer
from qualia_core.sensors.latency import MAX_ASSUMED_DELAY_S
from qualia_core.settings import Settings

APART_S = 0.3  # of scan and odometry: at 1 rad/s, this pairs a scan with a heading 17° off
ADRIFT_S = MAX_ASSUMED_DELAY_S  # of either from our own: the guard allows for no more
SLOWING_S = 0.3
_SYNCHRONISE = "run chrony on each of the robot's computers, with one as the others' server"


def judge_clocks(heard: Observations, settings: Settings) -> Finding:
    simulated = settings.ros.use_sim_time
    if simulated and heard.clock_ns is None:
        return CLOCKS.failed(
            "use_sim_time is on, but nothing comes on /clock",
            "set ros.use_sim_time: false on a real robot; otherwise start or unpause the simulator",
        )
    if not (leads_s := _leads_s(heard, settings, simulated)):
        return CLOCKS.skipped("there are no stamps to compare")
    ours = "/clock" if simulated else "this computer's clock"
    summary = " and ".join(f"{name} stamps are {_worded(s)}" for name, s in leads_s.items())
    summary += f", by {ours}"
    if max(map(abs, leads_s.values())) > ADRIFT_S:
        return CLOCKS.failed(summary, _cure(heard, settings))
    if max(leads_s.values()) - min(leads_s.values()) > APART_S:
        return CLOCKS.failed(
            summary, f"{_SYNCHRONISE}. If the lidar's driver misdates, set lidar.stamp_offset_s"
        )
    if (delay_s := max(map(abs, leads_s.values()))) > SLOWING_S:
        return CLOCKS.warning(
            f"{summary}. The guard takes that for a delay, and leaves {delay_s:.1f} s more to stop",
            f"if it is no delay, {_SYNCHRONISE}",
        )
    return CLOCKS.ok(summary)


def _cure(heard: Observations, settings: Settings) -> str:
    for name, arrivals in (("lidar", heard.scans), ("base", heard.odometry)):
        if arrivals and not arrivals[-1].reading.stamp_ns:
            return f"have the {name}'s driver fill in header.stamp, which is zero"
    simulated = settings.ros.use_sim_time
    agrees = [
        abs(lead_s) <= ADRIFT_S for lead_s in _leads_s(heard, settings, not simulated).values()
    ]
    if not any(agrees):
        return _SYNCHRONISE
    if all(agrees) and not simulated:
        return "the stamps follow /clock: set ros.use_sim_time: true"
    return "simulated and wall time are mixed: give every node the same use_sim_time"


def _leads_s(heard: Observations, settings: Settings, simulated: bool) -> dict[str, float]:
    """How far each sensor's clock runs ahead of ours. A scan is sent as its sweep ends."""
    sweep_ns = Deskewer(settings.lidar).span_ns(heard.scans[-1].reading)[1] if heard.scans else 0
    leads_s = {
        "scan": _lead_s(heard.scans, sweep_ns, simulated),
        "odometry": _lead_s(heard.odometry, 0, simulated),
    }
    return {name: lead_s for name, lead_s in leads_s.items() if lead_s is not None}


def _lead_s(arrivals: Sequence[Arrival[Any]], sweep_ns: int, simulated: bool) -> float | None:
    """By the message that comes out best, since a queue delays some but a skew moves them all."""
    leads_s: list[float] = [
        (arrival.reading.stamp_ns + sweep_ns - now_ns) / NS_PER_S
        for arrival in arrivals
        if (now_ns := arrival.clock_ns if simulated else arrival.unix_ns) is not None
    ]
    return min(leads_s, key=abs, default=None)


def _worded(lead_s: float) -> str:
    size_s = abs(lead_s)
    if size_s < 0.0005:
        return "on time"
    units = (("years", 365.25 * 86400), ("days", 86400), ("h", 3600), ("s", 1))
    amount = next(
        (f"{size_s / unit_s:.1f} {unit}" for unit, unit_s in units if size_s >= unit_s),
        f"{size_s * 1000:.0f} ms",
    )
    return f"{amount} {'ahead' if lead_s > 0 else 'behind'}"
