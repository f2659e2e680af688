"""Follows a mission to its end, also while the agent restarts or after the stack has stopped."""

import time
from typing import TYPE_CHECKING, Any

from qualia_cli.options import print_error

if TYPE_CHECKING:
    from qualia_cli.agent_client import AgentClient
    from qualia_core.state.run import Run

EXIT_STATUS = {"completed": 0, "failed": 3, "cancelled": 4, "interrupted": 5}
POLL_S, RECONNECT_TIMEOUT_S = 0.25, 120.0


def wait_for_end(agent: "AgentClient", record: Any) -> Any:
    printed = None
    while record["status"] not in EXIT_STATUS:
        if printed != (printed := (record["status"], record["reason"], record["leg"])):
            print_error(status_line(record))
        time.sleep(POLL_S)
        record = _from_store(agent.run, record) if agent.run else _from_agent(agent, record)
    return record


def with_results(agent: "AgentClient", record: Any) -> Any:
    from qualia_runners.missions.tasks.results import PAGE

    return _from_store(agent.run, record, PAGE) if agent.run else _from_agent(agent, record, PAGE)


def _from_store(run: "Run", record: Any, results: int = 0) -> Any:
    """Read the mission store, which works while nodes restart and after the stack has stopped."""
    from qualia_agent.mission_history import MissionHistory

    history = MissionHistory(run.home, run.home.live_run_id())
    return history.record(record["id"], results, record["run_id"]).model_dump(mode="json")


def _from_agent(agent: "AgentClient", record: Any, results: int = 0) -> Any:
    """The agent may be restarting, or the robot out of range."""
    from qualia_cli.agent_client import AgentUnreachableError

    deadline_s = time.monotonic() + RECONNECT_TIMEOUT_S
    while True:
        try:
            return agent.request("GET", "missions", record["id"], query={"results": results})
        except AgentUnreachableError:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(POLL_S)


def status_line(record: Any) -> str:
    waiting = "stopping, " if record["stopping"] else ""
    under_way = record["status"] in ("running", "paused") and record["progress"] > 0
    progress = f" {record['progress']:.0%}" if under_way else ""
    reason = f": {waiting}{record['reason']}" if record["reason"] else ""
    return f"{record['id']} {record['status']}{progress}{reason}"
