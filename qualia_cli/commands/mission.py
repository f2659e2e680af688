"""`qualia mission …`"""

import json
import re
import time
from contextlib import closing, suppress
from enum import Enum
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qualia_cli.mission_history import (
    detail_lines,
    past_missions,
    stored_history,
    stored_record,
    table_lines,
)
from qualia_cli.mission_orders import TASK_FORMS, add_tasks, read_order
from qualia_cli.mission_results import every_result, result_lines, save_pictures, stored_picture
from qualia_cli.mission_submit import active_of, print_result, submit_order
from qualia_cli.mission_wait import EXIT_STATUS, status_line, wait_for_end, with_results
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
Tasks = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[WHERE:]TASK",
        help=f"{TASK_FORMS}. Repeat it for more. It is done at every waypoint, or only WHERE: a "
        "place, or a waypoint's number from 1.",
    ),
]
TaskTimeout = Annotated[
    float | None, typer.Option(metavar="S", help="For each picture, trigger and confirm.")
]
OnTaskFailure = Annotated[
    str | None,
    typer.Option(
        metavar="continue|skip|fail",
        help="Do the next task, skip the waypoint's other tasks, or fail the mission.",
    ),
]


class Period(str, Enum):
    HOUR, DAY, WEEK = "hour", "day", "week"


_PERIOD_FORMATS = {Period.HOUR: "%Y-%m-%dT%H%z", Period.DAY: "%Y-%m-%d", Period.WEEK: "%G-W%V"}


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
    submit_order(order, key, wait, as_json, home, url)


def goto(
    where: Annotated[list[str], typer.Argument(metavar="PLACE | X Y [YAW]")],
    task: Tasks = None,
    task_timeout: TaskTimeout = None,
    on_task_failure: OnTaskFailure = None,
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Go to a place, or to a point in the map."""
    order = {"kind": "goto", **spot(" ".join(where)), "timeout_s": timeout}
    add_tasks([order], task or [], task_timeout, on_task_failure)
    submit_order(order, key, wait, as_json, home, url)


def patrol(
    waypoints: Annotated[list[str], typer.Argument(metavar="PLACE | X,Y[,YAW] …")],
    laps: int = 1,
    on_blocked: Annotated[
        str, typer.Option(metavar="skip|wait|fail", help="What to do about a blocked waypoint.")
    ] = "skip",
    task: Tasks = None,
    task_timeout: TaskTimeout = None,
    on_task_failure: OnTaskFailure = None,
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Visit places and points in turn."""
    route = list(map(spot, waypoints))
    add_tasks(route, task or [], task_timeout, on_task_failure)
    order = {"kind": "patrol", "waypoints": route, "laps": laps}
    order |= {"on_blocked": on_blocked, "timeout_s": timeout}
    submit_order(order, key, wait, as_json, home, url)


def return_home(
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Go to the place called home."""
    submit_order({"kind": "return_home", "timeout_s": timeout}, key, wait, as_json, home, url)


def dock(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="By default, the nearest.")
    ] = None,
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Drive onto a charging dock."""
    order = {"kind": "dock", "timeout_s": timeout, **_given(dock=name)}
    submit_order(order, key, wait, as_json, home, url)


def undock(
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Leave the dock. Any other mission does so by itself."""
    submit_order({"kind": "undock", "timeout_s": timeout}, key, wait, as_json, home, url)


def cover(
    width: Annotated[
        float | None, typer.Option(metavar="M", help="The tool's. By default, the robot's own.")
    ] = None,
    area: Annotated[
        str | None, typer.Option(metavar="'X,Y X,Y …'", help="A polygon to sweep within.")
    ] = None,
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Sweep the whole floor, or an area."""
    fields = _given(width_m=width, area=corners([area]) if area is not None else None)
    order = {"kind": "cover", "timeout_s": timeout, **fields}
    submit_order(order, key, wait, as_json, home, url)


def submit(
    kind: Annotated[
        str | None,
        typer.Argument(metavar="[KIND]", help="Any kind that the stack has, such as your own."),
    ] = None,
    fields: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FIELD=VALUE …]", help="A value is JSON, or else plain text."),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file",
            metavar="FILE",
            help="The mission, as YAML or JSON; - for stdin. Fields given here override it.",
        ),
    ] = None,
    once_per: Annotated[
        Period | None, typer.Option(help="Add the local hour, day or week to --key.")
    ] = None,
    connect_timeout: Annotated[
        float, typer.Option(metavar="S", min=0, help="Wait this long for the stack to start.")
    ] = 0,
    timeout: Timeout = None,
    key: Key = "",
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Submit a mission of any kind, by its fields or from a file."""
    if kind and "=" in kind:
        fields, kind = [kind, *(fields or ())], None
    order = (read_order(file) if file else {}) | _given(timeout_s=timeout)
    order |= dict(map(field_of, fields or ())) | _given(kind=kind)
    if "kind" not in order:
        raise QualiaError("give the mission's KIND, or a --file that has `kind`")
    if once_per:
        if not key:
            raise QualiaError("--once-per needs a --key, which names the job")
        key += time.strftime(f"/{_PERIOD_FORMATS[once_per]}")
    submit_order(order, key, wait, as_json, home, url, connect_timeout)


def list_missions(
    every_run: Annotated[
        bool, typer.Option("--all", help="Those of every run. It needs no running stack.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="With --all, only the newest N.")
    ] = None,
    before: Annotated[
        int | None,
        typer.Option(metavar="SEQUENCE", min=0, help="With --all, only those before this one."),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """List this run's missions, or every run's. The newest is last."""
    from qualia_core.state.home import Home

    if every_run:
        records = past_missions(home, url, limit, before)
    elif limit is not None or before is not None:
        raise QualiaError("--limit and --before go with --all")
    elif not (url or Home.running(home)):
        where = Home.find(home).path
        raise QualiaError(f"no stack is running in {where}; --all lists the missions of past runs")
    else:
        records = connect(home, url).request("GET", "missions")
    if as_json:
        print_line(json.dumps(records))
    elif every_run and not records:
        print_error("there are no missions")
    else:
        for line in table_lines(records) if every_run else map(status_line, records):
            print_line(line)


def show(
    mission_id: MissionId = None,
    every: Annotated[
        bool, typer.Option("--all", help="Give every result that is kept, not the newest 200.")
    ] = False,
    pictures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the results' pictures here.")
    ] = None,
    run: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN", help="Whose explore-frontier: each run has one."),
    ] = None,
    wait: Wait = False,
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Show a mission, and the result of each waypoint. It needs no running stack."""
    from qualia_core.state.home import Home

    if run and not mission_id:
        raise QualiaError("--run needs the mission's ID")
    history = None if url or Home.running(home) else stored_history(home, url)
    if history:
        record = stored_record(history, mission_id, run, every=every)
        read_picture = partial(stored_picture, Home.find(home))
    else:
        agent = connect(home, url)
        query = _given(run=run)
        record = agent.request("GET", "missions", mission_id or _current(agent), query=query)
        if wait and record["status"] not in EXIT_STATUS:
            record = with_results(agent, wait_for_end(agent, record))
        if every:
            record["results"] = every_result(agent, record)
        read_picture = partial(agent.download, "pictures")
    print_line(json.dumps(record) if as_json else status_line(record))
    if not as_json:
        for line in chain(detail_lines(record), *map(result_lines, record["results"])):
            print_line(line)
    if pictures:
        save_pictures(read_picture, record["results"], pictures)
    if wait:
        raise typer.Exit(EXIT_STATUS[record["status"]])


def confirm(
    mission_id: MissionId = None,
    note: Annotated[str, typer.Option(help="Kept in the task's result.")] = "",
    as_json: JsonOption = False,
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Confirm the task that a mission waits for."""
    agent, body = connect(home, url), json.dumps({"note": note})
    record = agent.request("POST", "missions", mission_id or _current(agent), "confirm", body=body)
    print_result(agent, record, False, as_json)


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
    record = wait_for_end(agent, record)
    print_line(json.dumps(record) if as_json else status_line(record))
    with suppress(QualiaError):  # the stack may have ended with its last mission
        for other in active_of(agent.request("GET", "missions")):
            print_error(f"still open: {status_line(other)}")


def paused_note(run: "Run") -> str:
    """Which mission waits for a resume, if one does. It needs no node to answer."""
    import sqlite3

    from qualia_runners.missions.scheduling import active, in_turn
    from qualia_runners.missions.store import MissionStore

    if run.home.missions.exists():
        with (
            suppress(QualiaError, sqlite3.Error),
            closing(MissionStore(run.home.missions, run.id)) as store,
        ):
            waiting = active(in_turn(e for e in store.open_ones() if e.run_id == run.id))
            if waiting and waiting[0].status == "paused":
                return f"{waiting[0].id} is paused: `qualia mission resume` continues it"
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


def field_of(word: str) -> tuple[str, object]:
    name, equals, value = word.partition("=")
    if not (name and equals):
        raise QualiaError(f"{word!r} is not FIELD=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}


def _current(agent: "AgentClient") -> str:
    records = agent.request("GET", "missions")
    if not records:
        raise QualiaError("this run has had no mission")
    still_open = [record for record in records if record["status"] not in EXIT_STATUS]
    # A mission that is charging waits, queued, behind its newer trip to the dock.
    active = sorted(active_of(records), key=lambda record: record["status"] == "queued")
    return str((active or still_open or records[-1:])[0]["id"])


def _control(mission_id: str | None, action: str, as_json: bool, agent: "AgentClient") -> None:
    record = agent.request("POST", "missions", mission_id or _current(agent), action)
    print_result(agent, record, False, as_json)
