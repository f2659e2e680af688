"""Checks this computer: shared memory, disk space, the active model and the running nodes."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress

from qualia_braid.belief.arena import ARENA_SIZE
from qualia_cli.doctor.findings import DISK, MODEL, NODES, SHM, Finding
from qualia_core.errors import QualiaError
from qualia_core.settings.evidence import EvidenceSettings
from qualia_core.state.flags import Stop, stop_of
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.storage.shared_memory import DDS_ROOM_BYTES, FOLDER
from qualia_jepa_runtime.model.fault_detector import self_test
from qualia_jepa_runtime.registry.paths import ModelFolder
from qualia_ros.health import NodeHealth

MAX_USED_FRACTION = 0.9
MB = 1_000_000


def check_shm(*, running: bool) -> Finding:
    try:
        total, used, free = shutil.disk_usage(FOLDER)
    except OSError as error:
        return SHM.failed(f"{FOLDER}: {error.strerror}", f"mount a tmpfs on {FOLDER}")
    space = f"{free / MB:,.1f} MB free of {total / MB:,.0f}"
    needed = DDS_ROOM_BYTES // 4 if running else ARENA_SIZE + DDS_ROOM_BYTES
    if free >= needed and used < MAX_USED_FRACTION * total:
        return SHM.ok(f"{FOLDER} has {space}")
    return (SHM.failed if free < needed else SHM.warning)(
        f"{FOLDER} is nearly full: {space}, and the stack needs {needed / MB:.0f}{_largest_file()}",
        "remove what is unused (`fastdds shm clean` removes dead ROS nodes' files), or enlarge "
        f"it: `sudo mount -o remount,size=256M {FOLDER}`, or Docker's --shm-size",
    )


def _largest_file() -> str:
    sizes = {}
    for path in FOLDER.iterdir():
        with suppress(OSError):
            sizes[path.name] = path.stat().st_blocks * 512
    name = max(sizes, key=sizes.__getitem__, default=None)
    return f". Its largest file is {name}, of {sizes[name] / MB:,.1f} MB" if name else ""


def check_disk(home: Home, evidence: EvidenceSettings) -> Finding:
    folder = next(path for path in (home.path, *home.path.parents) if os.path.lexists(path))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        return DISK.failed(
            f"{folder} is not a folder that you can write in",
            "pass another --home, or correct that folder's owner and mount",
        )
    free_mb = shutil.disk_usage(folder).free / MB
    space = f"{home.path} has {free_mb:,.0f} MB free"
    fix = "free some space, pass a --home on a larger disk, or lower evidence.min_free_mb"
    if free_mb < (min_mb := evidence.min_free_mb):
        return DISK.failed(f"{space}, and below {min_mb:,.0f} nothing is recorded", fix)
    if free_mb < min_mb + 2 * evidence.segment_mb:
        return DISK.warning(f"{space}, and at {min_mb:,.0f} old evidence is deleted", fix)
    return DISK.ok(space)


def check_model(home: Home) -> Finding:
    folder = ModelFolder(home)
    try:
        pointer = folder.pointer()
    except (QualiaError, OSError) as error:
        return MODEL.failed(str(error), "restart the stack to rewrite it, unless it is too new")
    if not pointer.generation:
        return MODEL.skipped("no model has been promoted yet, and driving needs none")
    try:
        network = folder.candidate(pointer.candidate).network()
        started_s = time.monotonic()
        self_test(network)
    except QualiaError as error:
        return MODEL.failed(
            f"generation {pointer.generation} does not load: {error}",
            "`qualia model rollback` goes back to the last good one",
        )
    took_ms = (time.monotonic() - started_s) * 1000
    return MODEL.ok(f"generation {pointer.generation} loads, and runs in {took_ms:.1f} ms")


def check_nodes(run: Run | None, reports: Mapping[str, NodeHealth] | None) -> list[Finding]:
    """`reports` is what arrived on `diagnostics`, or None if the probe could not run."""
    if run is None:
        return [NODES.skipped("no stack is running in this home")]
    findings, members = [], run.members()
    for node in members:
        if (pid := run.pid_of(node)) is None:
            fix = "the launcher's output shows why it exited"
            findings.append(NODES.failed(f"{node} is down", fix))
        elif reports is None:
            continue
        elif (health := reports.get(node)) is None or health.pid != pid:
            fix = f"if it is not just starting, `kill -9 {pid}`, and the launcher restarts it"
            findings.append(NODES.failed(f"{node} is not reporting its health", fix))
        elif health.status != "ok":
            findings.append(_unhealthy(node, health, stop_of(run.home)))
    if not findings and reports is None:
        return [NODES.skipped(f"all {len(members)} are running, but their health is unknown")]
    return findings or [NODES.ok(f"all {len(members)} are ok")]


def _unhealthy(node: str, health: NodeHealth, stopped: Stop | None) -> Finding:
    summary = f"{node} is {health.status}: {health.reason}"
    if health.status != "degraded":
        fix = f"fix any problem above; if this persists, `kill -9 {health.pid}` restarts it"
        return NODES.failed(summary, fix)
    if stopped and node == "drive":
        return NODES.warning(f"{summary} ({stopped})", "`qualia arm` releases the stop")
    return NODES.warning(summary, "fix any problem above, or see docs/reference/troubleshooting.md")
