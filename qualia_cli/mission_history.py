"""Looks up the missions of every run, with the stack up or down, and prints them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qualia_cli.options import connect, find_home, live_run
from qualia_core.errors import QualiaError
from qualia_core.rfc3339 import datetime_of
from qualia_core.text import printable

if TYPE_CHECKING:
    from qualia_agent.mission_history import MissionHistory

PAGE = 1000
UNKNOWN = "-"
_HEADINGS = "SENT", "ID", "FROM", "TOOK", "STATUS", "CODE", "ENDED AT", "TITLE"


def stored_history(home: Path | None, url: str | None) -> "MissionHistory | None":
    """None if the missions are on another computer, whose agent must be asked."""
    from qualia_agent.mission_history import MissionHistory

    if url:
        return None
    found = find_home(home).existing()
    with suppress(QualiaError):  # no stack is running, or it is still starting
        if (run := live_run(home)).settings.agent.url and not run.has("agent"):
            return None
    return MissionHistory(found, found.live_run_id())


def past_missions(
    home: Path | None, url: str | None, limit: int | None, before: int | None
) -> list[Any]:
    """The newest of every run's, oldest first."""
    from qualia_runners.missions.store import MAX_SEQUENCE

    history = stored_history(home, url)
    agent = None if history else connect(home, url)
    records: list[Any] = []
    before = min(MAX_SEQUENCE if before is None else before, MAX_SEQUENCE)
    while wanted := PAGE if limit is None else min(PAGE, limit - len(records)):
        if history:
            page = [each.model_dump(mode="json") for each in history.page(wanted, before)]
        elif agent:
            query = {"all": True, "limit": wanted, "before": before}
            page = agent.request("GET", "missions", query=query)
        records += page
        if len(page) < wanted:
            break
        before = page[-1]["sequence"]
    return records[::-1]


def stored_record(
    history: "MissionHistory", mission_id: str | None, run_id: str | None, *, every: bool
) -> Any:
    """By default the newest mission. `every` gives all of its results that are kept."""
    from qualia_runners.missions.tasks import results

    if not mission_id:
        if not (newest := history.page(1)):
            raise QualiaError("no stack is running, and there are no past missions")
        mission_id, run_id = newest[0].id, newest[0].run_id
    count = results.KEPT_IN_ALL if every else results.PAGE
    return history.record(mission_id, count, run_id).model_dump(mode="json")


def table_lines(records: list[Any]) -> Iterator[str]:
    """A row for each mission, under its run, and below it why it did not complete."""
    rows = [list(map(printable, _cells(record))) for record in records]
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]

    def aligned(cells: Any) -> str:
        return "  ".join(map(str.ljust, cells, widths)).rstrip()

    yield aligned(_HEADINGS)
    for run_id, of_run in groupby(zip(records, rows, strict=True), lambda pair: pair[0]["run_id"]):
        yield f"run {run_id}"
        for record, cells in of_run:
            yield aligned(cells)
            if record["reason"] and record["status"] != "completed":
                yield f"    {record['reason']}"
            if record["verdict"]:
                yield f"    audit: {record['verdict']['text']}"


def detail_lines(record: Any) -> Iterator[str]:
    """What is known of a mission, beside its status."""
    from qualia_core.missions import SOURCES

    sender = f" by {SOURCES[record['source']]}" if record["source"] else ""
    where = f" at {_where(record)}" if record["ended_pose"] else ""
    facts = {
        "title": record["title"],
        "run": record["run_id"],
        "sent": record["created_at"] and _local(record["created_at"]) + sender,
        "started": record["started_at"] and _local(record["started_at"]),
        "ended": record["ended_at"] and _local(record["ended_at"]) + where,
        "code": record["code"],
        "audit": record["verdict"] and record["verdict"]["text"],
    }
    return (f"  {name:<8}{fact}" for name, fact in facts.items() if fact)


def _cells(record: Any) -> tuple[str, ...]:
    sent = _local(record["created_at"]) if record["created_at"] else UNKNOWN
    sender, code = record["source"] or UNKNOWN, record["code"] or UNKNOWN
    where, title = _where(record), record["title"] or record["kind"]
    return sent, record["id"], sender, _took(record), record["status"], code, where, title


def _took(record: Any) -> str:
    """From its start to its end, pauses included."""
    if not (record["started_at"] and record["ended_at"]):
        return UNKNOWN
    took = datetime_of(record["ended_at"]) - datetime_of(record["started_at"])
    if (seconds := round(took.total_seconds())) < 0:  # the computer's clock was set meanwhile
        return UNKNOWN
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _where(record: Any) -> str:
    if not (pose := record["ended_pose"]):
        return UNKNOWN
    near = f" near {record['ended_near']}" if record["ended_near"] else ""
    return f"({pose['x']:.2f}, {pose['y']:.2f}){near}"


def _local(time: str) -> str:
    return f"{datetime_of(time).astimezone():%Y-%m-%d %H:%M:%S}"
