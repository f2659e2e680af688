"""Reads the mission to rehearse, in the words that follow `qualia mission`."""

import re
from pathlib import Path

from qualia_cli.commands.mission import corners, field_of, spot
from qualia_cli.mission_orders import Fields, add_tasks, read_order
from qualia_core.errors import QualiaError

TaskFlags = tuple[list[str], float | None, str | None]
"""`--task`, `--task-timeout` and `--on-task-failure`."""
_FIELD = re.compile(r"[a-z_][a-z_0-9]*=")


def order_of(
    words: list[str], file: Path | None, flags: Fields, area: str | None, tasks: TaskFlags
) -> Fields:
    """Words and flags override the file. After `submit`, only fields follow the kind."""
    if unknown := next((word for word in words if word.startswith("--")), None):
        raise QualiaError(f"no such option: {unknown}")
    words = words[words[:1] == ["submit"] :]
    plain = [word for word in words if not _FIELD.match(word)]
    order = read_order(file) if file else {}
    if plain:
        order["kind"] = plain[0].replace("-", "_")
    order |= dict(field_of(word) for word in words if _FIELD.match(word))
    if "kind" not in order:
        raise QualiaError("give a mission, such as `goto kitchen`, or a --file that has `kind`")
    if where := plain[1:]:
        if order["kind"] == "goto":
            order = {k: v for k, v in order.items() if k not in ("place", "x", "y", "yaw")}
        order |= _destination(order["kind"], where)
    order |= {name: value for name, value in flags.items() if value is not None}
    if area is not None:
        order["area"] = corners([area])

    if tasks[0] and not (where and order["kind"] in ("goto", "patrol")):
        raise QualiaError("--task is for a goto or a patrol whose places are on the command line")
    add_tasks(order["waypoints"] if where and order["kind"] == "patrol" else [order], *tasks)
    return order


def _destination(kind: object, where: list[str]) -> Fields:
    match kind, where:
        case "goto", _:
            return spot(" ".join(where))
        case "patrol", _:
            return {"waypoints": list(map(spot, where))}
        case "dock", [name]:
            return {"dock": name}
    raise QualiaError(f"{' '.join(where)!r} is not FIELD=VALUE, which is all that {kind} takes")
