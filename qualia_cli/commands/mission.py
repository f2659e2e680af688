"""`qualia mission …`"""

import json
import re
import signal
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qualia_cli.options import (
    HomeOption,
    JsonOption,
    UrlOption,
    connect,
    numbers,
    print_error,
    print_line,
)
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_cli.agent_client import AgentClient
    from qualia_core.state.run import Run

EXIT_STATUS = {"completed": 0, "failed": 3, "cancelled": 4, "interrupted": 5}
POLL_S, RECONNECT_TIMEOUT_S = 0.25, 120.0

MissionId = Annotated[
    str | None, typer.Argument(metavar="[ID]", help="By default, the one that has the robot.")
]
Wait = Annotated[
    bool,
    typer.Option(
        "--wait", help="Exit with the outcome: 0 completed, 3 failed, 4 cancelled, 5 interrupted."
    ),
]
Timeout = Annotated[
    float | None, typer.Option(metavar="S", help="Fail after this long running and armed.")
]
Key = Annotated[str, typer.Option(help="A repeat with the same key submits nothing new.")]


def explore(
    area: Annotated[
        str | None, typer.Option(metavar="'X,Y X,Y …'", help="A polygon to explore within.")
    ] = None,
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Explore until nothing is left unseen."""
    order = {"kind": "explore", "area": corners([area]) if area else None, "timeout_s": timeout}
    _submit(order, key, wait, as_json, connect(home, url))


def goto(
    where: Annotated[list[str], typer.Argument(metavar="PLACE | X Y [YAW]")],
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Go to a place, or to a point in the map."""
    order = {"kind": "goto", **spot(" ".join(where)), "timeout_s": timeout}
    _submit(order, key, wait, as_json, connect(home, url))


def patrol(
    waypoints: Annotated[list[str], typer.Argument(metavar="PLACE | X,Y[,YAW] …")],
    laps: int = 1,
    on_blocked: Annotated[
        str, typer.Option(metavar="skip|wait|fail", help="What to do about a blocked waypoint.")
    ] = "skip",
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Visit places and points in turn."""
    order = {"kind": "patrol", "waypoints": list(map(spot, waypoints)), "laps": laps}
    order |= {"on_blocked": on_blocked, "timeout_s": timeout}
    _submit(order, key, wait, as_json, connect(home, url))


def return_home(
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Go to the place called home."""
    _submit({"kind": "return_home", "timeout_s": timeout}, key, wait, as_json, connect(home, url))


def submit(
    kind: Annotated[str, typer.Argument(help="Any kind that the stack has, such as your own.")],
    fields: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FIELD=VALUE …]", help="A value is JSON, or else plain text."),
    ] = None,
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Submit a mission of any kind, by its fields."""
    order = {"timeout_s": timeout, **dict(map(_field, fields or ())), "kind": kind}
    _submit(order, key, wait, as_json, connect(home, url))


def list_missions(
    as_json: JsonOption = False, home: HomeOption = None, url: UrlOption = None
) -> None:
    """List this run's missions."""
    records = connect(home, url).request("GET", "missions")
    for line in [json.dumps(records)] if as_json else map(_line, records):
        print_line(line)


def show(
    mission_id: MissionId = None,
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Show a mission."""
    agent = connect(home, url)
    record = agent.request("GET", "missions", mission_id or _current(agent))
    _print_result(agent, record, wait, as_json)


def pause(
    mission_id: MissionId = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Pause a mission."""
    _control(mission_id, "pause", as_json, connect(home, url))


def resume(
    mission_id: MissionId = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Resume a paused mission."""
    _control(mission_id, "resume", as_json, connect(home, url))


def cancel(
    mission_id: MissionId = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Cancel a mission. Returns once the robot is at rest."""
    agent = connect(home, url)
    record = agent.request("POST", "missions", mission_id or _current(agent), "cancel")
    record = _wait_for_end(agent, record)
    print_line(json.dumps(record) if as_json else _line(record))
    with suppress(QualiaError):  # the stack may have ended with its last mission
        for other in _active(agent.request("GET", "missions")):
            print_error(f"still open: {_line(other)}")


def paused_note(run: "Run") -> str:
    """Which mission waits for a resume, if one does. It needs no node to answer."""
    import sqlite3

    from qualia_runners.missions.store import MissionStore

    if run.home.missions.exists():
        with (
            suppress(QualiaError, sqlite3.Error),
            closing(MissionStore(run.home.missions, run.id)) as store,
        ):
            active = (e for e in store.open_ones() if e.run_id == run.id and not e.stopping)
            if (first := next(active, None)) and first.status == "paused":
                return f"{first.id} is paused: `qualia mission resume` continues it"
    return ""


def spot(text: str) -> dict[str, Any]:
    """`kitchen`, or `1.5 -2`, or `1.5,-2,3.14`."""
    values = numbers(text)
    if values is None and (flag := re.search(r"(^| )(--\S+)", text)):
        raise QualiaError(f"no such option: {flag[2]}")
    if values is None or len(values) < 2:
        return {"place": text}
    if len(values) > 3 or (re.search(r"\d,\d", text) and re.search(r"\d ", text)):
        raise QualiaError(f"{text!r} is not X Y or X Y YAW (write decimals with a point)")
    return dict(zip(("x", "y", "yaw"), values, strict=False))


def corners(words: list[str]) -> list[list[float]]:
    values = numbers(" ".join(words))
    if values is None or len(values) % 2:
        raise QualiaError(f"{' '.join(words)!r} is not a list of corners, such as 0,0 2,0 2,1.5")
    return [values[i : i + 2] for i in range(0, len(values), 2)]


def _field(word: str) -> tuple[str, object]:
    name, equals, value = word.partition("=")
    if not (name and equals):
        raise QualiaError(f"{word!r} is not FIELD=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _current(agent: "AgentClient") -> str:
    records = agent.request("GET", "missions")
    if not records:
        raise QualiaError("this run has had no mission")
    still_open = [record for record in records if record["status"] not in EXIT_STATUS]
    return str((_active(records) or still_open or records[-1:])[0]["id"])


def _active(records: Any) -> list[Any]:
    return [r for r in records if r["status"] not in EXIT_STATUS and not r["stopping"]]


def _control(mission_id: str | None, action: str, as_json: bool, agent: "AgentClient") -> None:
    record = agent.request("POST", "missions", mission_id or _current(agent), action)
    _print_result(agent, record, False, as_json)


def _submit(
    order: dict[str, Any], key: str, wait: bool, as_json: bool, agent: "AgentClient"
) -> None:
    before = {record["id"] for record in _active(agent.request("GET", "missions"))}
    record = agent.request("POST", "missions", body=json.dumps(order), key=key)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(QualiaError):  # it has been submitted all the same
            _print_queue_notes(agent, record, before)
        _print_result(agent, record, wait, as_json)
    except KeyboardInterrupt:  # the robot must not drive on after its command is interrupted
        record = agent.request("POST", "missions", record["id"], "cancel")
        _print_result(agent, record, wait, as_json)


def _print_queue_notes(agent: "AgentClient", record: Any, before: set[str]) -> None:
    """The missions that it displaced or must wait for, and whether the robot may move."""
    from qualia_runners.missions.scheduling import ARMING_S

    if record["status"] in EXIT_STATUS:
        return
    for other in agent.request("GET", "missions"):
        if other["id"] in before - {record["id"]}:
            print_error(f"{'ahead of it' if _active([other]) else 'ended'}: {_line(other)}")
    if not _may_move(agent):
        print_error(
            f"the robot will not move until `qualia arm`; after {ARMING_S:g} s, "
            "it needs `qualia mission resume` too"
        )


def _print_result(agent: "AgentClient", record: Any, wait: bool, as_json: bool) -> None:
    if wait:
        record = _wait_for_end(agent, record)
    print_line(json.dumps(record) if as_json else _line(record))
    if wait:
        raise typer.Exit(EXIT_STATUS[record["status"]])


def _may_move(agent: "AgentClient") -> bool:
    drive = agent.request("GET", "pulse")["drive"]
    return bool(drive["armed"] and not drive["stopped"])


def _wait_for_end(agent: "AgentClient", record: Any) -> Any:
    printed = None
    while record["status"] not in EXIT_STATUS:
        if printed != (printed := (record["status"], record["reason"], record["leg"])):
            print_error(_line(record))
        time.sleep(POLL_S)
        record = _from_store(agent.run, record) if agent.run else _from_agent(agent, record)
    return record


def _from_store(run: "Run", record: Any) -> Any:
    """Read the mission store, which works while nodes restart and after the stack has stopped."""
    from qualia_core.missions import Ending, Mission, name_of
    from qualia_runners.missions.store import MissionStore

    running = run.home.live_run_id() == run.id
    with closing(MissionStore(run.home.missions, run.id)) as store:
        record = store.find(record["id"]).model_dump(mode="json", include=set(Mission.model_fields))
    if not running and record["status"] not in EXIT_STATUS:
        code = name_of(Ending.RUN_ENDED)
        record |= {"status": "interrupted", "reason": "the stack has died", "code": code}
    return record


def _from_agent(agent: "AgentClient", record: Any) -> Any:
    """The agent may be restarting, or the robot out of range."""
    from qualia_cli.agent_client import AgentUnreachableError

    deadline_s = time.monotonic() + RECONNECT_TIMEOUT_S
    while True:
        try:
            return agent.request("GET", "missions", record["id"])
        except AgentUnreachableError:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(POLL_S)


def _line(record: Any) -> str:
    waiting = "stopping, " if record["stopping"] else ""
    under_way = record["status"] in ("running", "paused") and record["progress"] > 0
    progress = f" {record['progress']:.0%}" if under_way else ""
    reason = f": {waiting}{record['reason']}" if record["reason"] else ""
    return f"{record['id']} {record['status']}{progress}{reason}"
