"""Prints the results of a mission's waypoints, and saves their pictures."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qualia_cli.options import print_error
from qualia_core.errors import QualiaError
from qualia_core.rfc3339 import datetime_of

if TYPE_CHECKING:
    from qualia_cli.agent_client import AgentClient
    from qualia_core.state.home import Home

PAGE = 1000


def result_lines(result: Any) -> Iterator[str]:
    date = datetime_of(result["time"]).astimezone()
    pose = " at ({x:.2f}, {y:.2f}, {yaw:.2f})".format(**result["pose"]) if result["pose"] else ""
    head = f"{result['leg'] + 1:>4} {date:%Y-%m-%d %H:%M:%S} {result['waypoint']}"
    is_explained = result["code"] == "task_failed"  # by its task's line
    yield f"{head} {result['status']}{pose}{'' if is_explained else _because(result)}"
    for task in result["tasks"]:
        picture = f" {task['picture'][:12]}" if task["picture"] else ""
        yield f"       {task['status']:<11} {task['title']}{picture}{_because(task)}"


def every_result(agent: "AgentClient", record: Any) -> list[Any]:
    """Those of the record, and all that are kept from before them."""
    results = page = record["results"]
    while page and page[0]["leg"]:
        query = {"before": page[0]["leg"], "limit": PAGE}
        page = agent.request("GET", "missions", record["id"], "results", query=query)
        results = page + results
    return list(results)


def stored_picture(home: "Home", sha256: str) -> bytes:
    from qualia_arena_recorder.pictures import find_picture

    if not (picture := find_picture(home, sha256)):
        raise QualiaError("the evidence has no such picture, or no longer")
    return picture.data


def save_pictures(read: Callable[[str], bytes], results: list[Any], folder: Path) -> None:
    """Each is named MISSION-WAYPOINT-TASK, by numbers from 1. One that has expired is left out."""
    from qualia_cli.agent_client import AgentUnreachableError

    folder.mkdir(parents=True, exist_ok=True)
    saved = 0
    for result in results:
        for number, task in enumerate(result["tasks"], 1):
            if not task["picture"]:
                continue
            name = Path(f"{result['mission']}-{result['leg'] + 1:04}-{number}").name
            try:
                data = read(task["picture"])
            except AgentUnreachableError:
                raise
            except QualiaError as error:
                print_error(f"{name}: {error}")
                continue
            suffix = "png" if data.startswith(b"\x89PNG") else "jpg"
            (folder / f"{name}.{suffix}").write_bytes(data)
            saved += 1
    print_error(f"saved {saved} picture{'' if saved == 1 else 's'} in {folder}")


def _because(outcome: Any) -> str:
    return f": {outcome['reason']}" if outcome["reason"] else ""
