"""Runs every check: this computer's here, and the robot's in a child that has ROS."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from pydantic import TypeAdapter

from qualia_cli.doctor.findings import CHECKS, ROBOT_CHECKS, ROS, Finding
from qualia_cli.doctor.host import judge_disk, judge_model, judge_nodes, judge_shm
from qualia_cli.doctor.robot_checks import MAX_S, TURN_S, ProbeRequest
from qualia_core.errors import QualiaError
from qualia_core.settings import load_settings
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_ros.build_messages import ros_environment

START_S, COMPILE_S = 30.0, 600.0
_DDS_VARIABLES = (
    "ROS_",
    "RMW_",
    "FASTDDS_",
    "FASTRTPS_",
    "CYCLONEDDS_",
    "ZENOH_",
    "SKIP_DEFAULT_XML",
)


class _UnheardError(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def examine(
    home: Home, robot: str | None, config: Path | None, *, turn: bool, say: Callable[[str], None]
) -> list[Finding]:
    run = Run.live(home) if home.path.is_dir() and home.live_run_id() else None
    if run and not (config or robot):
        settings = run.settings
    else:
        simulated = run is not None and run.source != "robot"
        settings = load_settings(config, {"ros.use_sim_time": simulated or None}, robot)
    shm = judge_shm(running=run is not None)
    findings = [shm, judge_disk(home, settings.evidence), judge_model(home)]
    try:
        if shm.status == "failed":  # one more participant could bring a running robot down
            raise _UnheardError(ROS.skipped("DDS crashes without room in /dev/shm"))
        findings += _probe(ProbeRequest(settings=settings, run=run, turn=turn), say)
    except _UnheardError as error:
        unheard = [check.skipped("it needs ROS") for check in ROBOT_CHECKS if check is not ROS]
        findings += [error.finding, *unheard, *judge_nodes(run, None)]
    order = [check.name for check in CHECKS]
    return sorted(findings, key=lambda finding: order.index(finding.check))


def _probe(visit: ProbeRequest, say: Callable[[str], None]) -> list[Finding]:
    try:
        environment = ros_environment(say)
    except QualiaError as error:
        raise _UnheardError(ROS.failed("rclpy or its messages are missing", str(error))) from error
    if visit.run:
        environment = _joining(visit.run, environment)
    limit_s = START_S + MAX_S + (COMPILE_S + TURN_S if visit.turn else 0)
    fix = "check that `ros2 topic list` works in this shell, with its RMW and DDS settings"
    prompt = os.dup(2)
    try:
        done = subprocess.run(
            [sys.executable, "-m", "qualia_cli.doctor.probe", str(prompt)],
            input=visit.model_dump_json().encode(),
            env={"OPENBLAS_NUM_THREADS": "1"} | environment,
            pass_fds=[prompt],
            capture_output=True,
            timeout=limit_s,
        )
    except subprocess.TimeoutExpired as error:
        raise _UnheardError(ROS.failed(f"a ROS node hung for {limit_s:.0f} s", fix)) from error
    finally:
        os.close(prompt)
    if not done.stdout:
        words = done.stderr.decode(errors="replace").strip().splitlines()
        why = words[-1] if words else signal.strsignal(abs(done.returncode))
        raise _UnheardError(ROS.failed(f"a ROS node does not run: {why}", fix))
    return TypeAdapter(list[Finding]).validate_json(done.stdout)


def _joining(run: Run, environment: dict[str, str]) -> dict[str, str]:
    """With the DDS settings of the run's own nodes, which need not be this shell's."""
    for pid in filter(None, map(run.pid_of, run.nodes)):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if str(run.folder) in process.cmdline():  # in a container, a pid names someone else
                theirs = process.environ().items()
                ours = {k: v for k, v in environment.items() if not k.startswith(_DDS_VARIABLES)}
                return ours | {k: v for k, v in theirs if k.startswith(_DDS_VARIABLES)}
    if run.source == "robot":
        return environment
    raise _UnheardError(
        ROS.failed(
            "no node of the running stack tells its private ROS domain",
            "let it finish starting, and run the doctor as the same user, in the same container",
        )
    )
