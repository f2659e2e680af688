"""What the command asks of the probe, and how the probe's hearing is judged."""

import os

from pydantic import BaseModel

from qualia_cli.doctor.clocks import judge_clocks
from qualia_cli.doctor.cmd_vel import judge_base, judge_hazard, judge_writers
from qualia_cli.doctor.findings import BASE, HAZARD, ODOMETRY, ROS, WRITERS, Finding
from qualia_cli.doctor.host import judge_nodes
from qualia_cli.doctor.observations import Observations
from qualia_cli.doctor.sensors import judge_odometry, judge_scan, judge_tf
from qualia_core.settings import Settings
from qualia_core.state.run import Run

MIN_S, MAX_S = 3.0, 6.0  # DDS can take 2.3 s to introduce a newcomer
TURN_S = 30.0


class ProbeRequest(BaseModel):
    settings: Settings
    run: Run | None = None
    turn: bool = False

    def judge(self, heard: Observations) -> list[Finding]:
        settings, run = self.settings, self.run
        findings = [
            _judge_graph(heard),
            judge_scan(heard, settings),
            judge_odometry(heard, settings)
            if run is None or run.has_odometry
            else ODOMETRY.skipped("this log has none"),
            judge_tf(heard, settings),
            judge_clocks(heard, settings),
        ]
        if run and run.source == "player":
            findings += [check.skipped("a replay has no base") for check in (BASE, WRITERS, HAZARD)]
        else:
            findings.append(judge_base(heard, settings.ros))
            findings.append(judge_writers(heard, settings.ros, run.members() if run else ()))
            findings.append(judge_hazard(heard, settings.ros))
        return findings + judge_nodes(run, heard.health)


def _judge_graph(heard: Observations) -> Finding:
    domain = f"ROS domain {os.environ.get('ROS_DOMAIN_ID') or 0}"
    if count := len(heard.nodes):
        return ROS.ok(f"{domain} has {count} node{'s' * (count > 1)}")
    return ROS.failed(
        f"{domain} has no nodes",
        "start the robot's drivers, and give this shell their ROS_DOMAIN_ID and "
        "RMW_IMPLEMENTATION. For a simulated stack, pass its --home",
    )
