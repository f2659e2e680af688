"""Reads a mission's tasks from the command line, and a whole mission from a file."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from qualia_core.errors import QualiaError

TASK_FORMS = "wait=SECONDS, picture[=TOPIC], trigger=SERVICE or confirm[=PROMPT]"
_FIELDS = {"wait": "seconds", "picture": "topic", "trigger": "service", "confirm": "prompt"}
_TASK = re.compile(rf"(?:(.+?):)??({'|'.join(_FIELDS)})(?:=(.*))?", re.DOTALL)
Fields = dict[str, Any]


def add_tasks(
    waypoints: list[Fields], words: list[str], timeout_s: float | None, on_failure: str | None
) -> None:
    """Each word is `[WHERE:]TASK`. WHERE is a place, or else a waypoint's number from 1."""
    if not words and (timeout_s is not None or on_failure):
        raise QualiaError("--task-timeout and --on-task-failure need a --task")
    for word in words:
        if not (match := _TASK.fullmatch(word)):
            raise QualiaError(f"{word!r} is not a task: give {TASK_FORMS}")
        where, kind, value = match.groups()
        task = _task(kind, value)
        if timeout_s is not None and kind != "wait":
            task["timeout_s"] = timeout_s
        if on_failure:
            task["on_failure"] = on_failure
        for waypoint in _chosen(waypoints, where) if where else waypoints:
            waypoint.setdefault("tasks", []).append(task)


def read_order(path: Path) -> Fields:
    """YAML or JSON, with the fields of `POST /missions`. `-` is the standard input."""
    from qualia_core.storage.yaml_files import MAX_BYTES, parse_yaml, read_yaml

    is_file = str(path) != "-"
    with path.open("rb") if is_file else sys.stdin.buffer as file:
        data = file.read(MAX_BYTES + 1)
    try:
        order = json.loads(data)  # to YAML, 1e3 is a string
    except (ValueError, RecursionError):
        order = (
            read_yaml(path)
            if path.is_file() and is_file
            else parse_yaml(data.decode(errors="replace"))
        )
    if not isinstance(order, dict):
        raise QualiaError(f"{path} must hold a mission's fields, such as `kind: patrol`")
    try:
        json.dumps(order)
    except TypeError as error:
        raise QualiaError(f"{path} has a date or the like: put it in quotes ({error})") from error
    return order


def _task(kind: str, value: str | None) -> Fields:
    if not value:
        if kind in ("wait", "trigger"):
            raise QualiaError(f"{kind} needs a value, as in {kind}={_FIELDS[kind].upper()}")
        return {"kind": kind}
    try:
        return {"kind": kind, _FIELDS[kind]: float(value) if kind == "wait" else value}
    except ValueError:
        raise QualiaError(f"wait={value} is not a number of seconds") from None


def _chosen(waypoints: list[Fields], where: str) -> list[Fields]:
    named = [each for each in waypoints if each.get("place") == where]
    numbered = [each for number, each in enumerate(waypoints, 1) if str(number) == where]
    if not (named or numbered):
        raise QualiaError(
            f"{where!r} is neither one of the mission's places nor a number from 1 to "
            f"{len(waypoints)}"
        )
    return named or numbered
