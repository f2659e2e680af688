"""Collects the status for `GET /pulse`: belief, the nodes, the host, the guard and the battery."""

import math
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime, timezone
from typing import Any

import psutil

from qualia_agent.alerts import lost_alert, mission_alerts, node_alerts
from qualia_agent.health import Health, HealthMonitor
from qualia_agent.schemas import (
    Alert,
    ArmStatus,
    BatteryView,
    DriveView,
    Host,
    LayerStatus,
    NodeStatus,
    Pace,
    Pulse,
)
from qualia_braid.belief.arena import Arena, BeliefClock, Layer
from qualia_braid.belief.pace import state_at
from qualia_core.battery import BatteryReading, ChargeGauge
from qualia_core.errors import QualiaError
from qualia_core.geometry.pose import NS_PER_MS, NS_PER_S
from qualia_core.missions import Mission
from qualia_core.settings import Settings
from qualia_core.state.flags import ArmState
from qualia_core.state.run import Run
from qualia_core.state.site import Site
from qualia_ros.health import NodeHealth
from qualia_runners.missions.store import MissionStore

MB = 1e6
NO_GUARD_OUTPUT = {"linear_mps": 0, "angular_radps": 0, "reason": "", "code": "", "teleop": False}
"""The fields of `DriveStatus` that are shown, with their values before the first message."""


def arm_status_of(state: ArmState) -> ArmStatus:
    armed, stop, _ = state
    if stop is None:
        return ArmStatus(armed=armed, stopped=False)
    return ArmStatus(armed=armed, stopped=True, stop_reason=stop.reason, stopped_at=stop.stopped_at)


class StatusCollector:
    def __init__(
        self,
        run: Run,
        arena: Arena,
        health_monitor: HealthMonitor,
        arm_state: Callable[[], ArmState],
    ) -> None:
        self._run, self._arena, self._health_monitor = run, arena, health_monitor
        self._clock = BeliefClock(arena, time.monotonic_ns())
        self._processes: dict[str, psutil.Process] = {}
        self._arm_state, self._robot = arm_state, run.settings.robot
        self.mission: Mission | None = None
        self.lost = False
        self._zones = 0, False
        self._queue: tuple[Mission | None, list[Mission]] = None, []
        self.guard_output: dict[str, Any] = NO_GUARD_OUTPUT
        self._gauge = ChargeGauge()
        self._battery: BatteryView | None = None
        psutil.cpu_percent()

    def configure(self, settings: Settings) -> None:
        self._robot = settings.robot

    def on_battery(self, reading: BatteryReading | None) -> None:
        """The newest reading, or None if there is no recent one."""
        self._battery = reading and self._battery_view(reading)

    def collect(self) -> Pulse:
        now_ns, pace_ms = time.monotonic_ns(), self._run.settings.belief.pace_ms
        health, age_ms = self._health_monitor.read(now_ns), self._clock.age_ns(now_ns) // NS_PER_MS
        mission, drive = self.mission, self._drive(health.nodes.get("drive"))
        is_reporting = self._health_monitor.is_reporting
        has_lag = is_reporting("belief", now_ns) and is_reporting("drive", now_ns)
        return Pulse(
            stamp_ns=time.time_ns(),
            source=self._run.source,
            belief_lag_ms=health.belief_lag_ms if has_lag else None,
            pace=Pace(state=state_at(age_ms, pace_ms), pace_ms=pace_ms, belief_age_ms=age_ms),
            layers=[self._layer(layer, health, now_ns) for layer in Layer],
            nodes={name: self._node(name, node) for name, node in health.nodes.items()},
            host=self._host(),
            drive=drive,
            mission=mission,
            queue=self._queued_behind(mission),
            battery=self._battery,
            alerts=self._alerts(health, mission, drive),
        )

    def _alerts(self, health: Health, mission: Mission | None, arm: ArmStatus) -> list[Alert]:
        alerts = list(node_alerts(health.nodes, datetime.now(timezone.utc)))
        if self._run.source != "player":  # a log's robot takes no advice
            alerts += mission_alerts(mission, arm)
            if self.lost:
                on_saved_map = self._run.map_path is not None
                alerts.append(lost_alert(on_saved_map=on_saved_map, has_zones=self._has_zones()))
        return sorted(alerts, key=lambda alert: alert.level != "error")

    def _has_zones(self) -> bool:
        """Read again only when the file has changed, since a site may be large."""
        with suppress(QualiaError, OSError):
            if (changed_ns := self._run.site_path.stat().st_mtime_ns) != self._zones[0]:
                self._zones = changed_ns, bool(Site.load(self._run.site_path).zones)
        return self._zones[1]

    def _battery_view(self, reading: BatteryReading) -> BatteryView:
        charge, limits = self._gauge.update(reading), self._run.settings.battery
        voltage = round(reading.voltage, 2) if 0 < reading.voltage < math.inf else None
        level, limit = (
            (voltage, limits.low_voltage) if limits.low_voltage else (charge, limits.low_charge)
        )
        return BatteryView(
            charge=charge and round(charge, 3),
            voltage=voltage,
            charging=reading.charging,
            full=reading.is_full,
            low=level is not None and level < limit,
        )

    def _queued_behind(self, mission: Mission | None) -> list[Mission]:
        """Read from the store at each change, since the topic keeps only the latest messages."""
        if mission and mission is not self._queue[0]:
            with (
                suppress(QualiaError, sqlite3.Error),
                closing(MissionStore(self._run.home.missions, self._run.id)) as store,
            ):
                others = [entry for entry in store.open_ones() if entry.id != mission.id]
                self._queue = mission, [Mission(**dict(entry)) for entry in others]
        return self._queue[1]

    def _layer(self, layer: Layer, health: Health, now_ns: int) -> LayerStatus:
        name, belief = layer.name.lower(), self._arena.read(layer)
        writer = health.nodes.get("jepa_runtime" if layer is Layer.LATENT else "belief")
        is_abandoned = writer and writer.status in ("down", "stalled")
        if is_abandoned or not (belief and math.isfinite(belief.free_energy)):
            return LayerStatus(name=name, free_energy=None, age_s=None)
        age_s = max(now_ns - belief.stamp_ns, 0) / NS_PER_S
        return LayerStatus(name=name, free_energy=belief.free_energy, age_s=age_s)

    def _node(self, name: str, health: NodeHealth) -> NodeStatus:
        node, process = NodeStatus(**dict(health)), self._processes.get(name)
        with suppress(psutil.Error):
            if health.pid and process and process.pid == health.pid:
                node.cpu_cores = process.cpu_percent() / 100
            elif health.pid:
                process = self._processes[name] = psutil.Process(health.pid)
                process.cpu_percent()  # each reading covers the time since the last
            if health.pid and process:
                node.memory_mb = process.memory_info().rss / MB
        return node

    def _host(self) -> Host:
        memory, disk = psutil.virtual_memory(), shutil.disk_usage(self._run.home.path)
        cores = psutil.cpu_count() or 1
        return Host(
            cores=cores,
            cpu_cores=cores * psutil.cpu_percent() / 100,
            memory_used_mb=(memory.total - memory.available) / MB,
            memory_total_mb=memory.total / MB,
            disk_free_mb=disk.free / MB,
            disk_total_mb=disk.total / MB,
        )

    def _drive(self, health: NodeHealth | None) -> DriveView:
        output, robot = self.guard_output, self._robot
        if not health or health.status == "down":
            reason = f"drive is {health.reason if health else 'not running'}"
            output = NO_GUARD_OUTPUT | {"reason": reason, "code": "drive_down"}
        return DriveView(
            **dict(arm_status_of(self._arm_state())),
            **output,
            max_speed_mps=robot.max_speed_mps,
            max_turn_radps=robot.max_turn_radps,
        )
