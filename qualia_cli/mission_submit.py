"""Submits a mission, and prints what becomes of it."""

import json
import secrets
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from qualia_cli.mission_results import result_lines
from qualia_cli.mission_wait import EXIT_STATUS, status_line, wait_for_end, with_results
from qualia_cli.options import (
    connect,
    print_error,
    print_line,
)
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_cli.agent_client import AgentClient

RETRY_S = 1.0


def active_of(records: Any) -> list[Any]:
    return [r for r in records if r["status"] not in EXIT_STATUS and not r["stopping"]]


def submit_order(
    order: dict[str, Any],
    key: str,
    wait: bool,
    as_json: bool,
    home: Path | None,
    url: str | None,
    connect_timeout_s: float = 0.0,
) -> None:
    from qualia_cli.agent_client import UnavailableError

    # A timer may fire before the stack is up. With a key, the request can be repeated safely.
    deadline_s, sent_key = time.monotonic() + connect_timeout_s, key or secrets.token_hex(16)
    while True:
        agent = None
        try:
            agent = connect(home, url)
            earlier = agent.request("GET", "missions")
            record = agent.request("POST", "missions", body=json.dumps(order), key=sent_key)
            break
        except QualiaError as error:
            may_pass = isinstance(error, UnavailableError) or not (agent or url)
            if not may_pass or time.monotonic() >= deadline_s:
                raise
            time.sleep(RETRY_S)
    before = {other["id"] for other in active_of(earlier)}
    if key and any(other["id"] == record["id"] for other in earlier):
        print_error(f"nothing new was submitted: {record['id']} has the key {key!r}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(QualiaError):  # it has been submitted all the same
            _print_queue_notes(agent, record, before)
        print_result(agent, record, wait, as_json)
    except KeyboardInterrupt:  # the robot must not drive on after its command is interrupted
        record = agent.request("POST", "missions", record["id"], "cancel")
        print_result(agent, record, wait, as_json)


def _print_queue_notes(agent: "AgentClient", record: Any, before: set[str]) -> None:
    """The missions that it displaced or must wait for, and whether the robot may move."""
    from qualia_runners.missions.scheduling import ARMING_S

    if record["status"] in EXIT_STATUS:
        return
    for other in agent.request("GET", "missions"):
        if other["id"] in before - {record["id"]}:
            print_error(f"{'ahead of it' if active_of([other]) else 'ended'}: {status_line(other)}")
    if not _may_move(agent):
        print_error(
            f"the robot will not move until `qualia arm`; after {ARMING_S:g} s, "
            "it needs `qualia mission resume` too"
        )


def print_result(agent: "AgentClient", record: Any, wait: bool, as_json: bool) -> None:
    if wait:
        record = with_results(agent, wait_for_end(agent, record))
        for result in record.get("results", ()):
            if result["tasks"] or result["status"] == "skipped":
                for line in result_lines(result):
                    print_error(line)
    print_line(json.dumps(record) if as_json else status_line(record))
    if wait:
        raise typer.Exit(EXIT_STATUS[record["status"]])


def _may_move(agent: "AgentClient") -> bool:
    drive = agent.request("GET", "pulse")["drive"]
    return bool(drive["armed"] and not drive["stopped"])
