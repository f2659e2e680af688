"""`qualia evidence pull` and `key`. Neither needs ROS."""

import json
import re
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from qualia_cli.options import HomeOption, JsonOption, find_home, print_line
from qualia_cli.progress import progress_bar
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_core.state.home import Home


def pull(
    url: Annotated[
        str, typer.Option(metavar="LINK", help="The robot's agent, from `qualia link`.")
    ],
    home: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="The mirror. By default mirrors/HOST in QUALIA_HOME or ~/.qualia."
        ),
    ] = None,
    key: Annotated[
        str | None,
        typer.Option(
            metavar="SHA256",
            help="Accept only this evidence key, and pin it in place of any other. "
            "`qualia evidence key` prints it on the robot.",
        ),
    ] = None,
    acknowledge: Annotated[
        bool,
        typer.Option(
            "--acknowledge", help="Keep the losses found so far, but stop failing for them."
        ),
    ] = False,
    max_mb_per_s: Annotated[
        float | None,
        typer.Option(min=0.01, metavar="RATE", help="Leave the rest of a slow link free."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Mirror a robot's sealed evidence. Exits 1 if the robot has lost any that has not expired."""
    from qualia_arena_recorder.mirror import pull as pulling
    from qualia_arena_recorder.mirror.robot import RobotClient
    from qualia_braid.endpoint import Endpoint
    from qualia_cli import mirror_report

    endpoint, fingerprint = Endpoint.parse(url), _fingerprint(key)
    robot = RobotClient(endpoint, max_mb_per_s and max_mb_per_s * 1e6)
    with closing(robot), progress_bar() as progress:
        options = pulling.PullOptions(fingerprint, acknowledge, partial(progress, "pulling"))
        results = pulling.pull(robot, _mirror_home(home, endpoint.address), options)
    if as_json:
        print(json.dumps([mirror_report.pull_as_json(result) for result in results]))
    else:
        for result in results:
            mirror_report.print_pull(result)
    if any(result.state.unacknowledged for result in results):
        raise typer.Exit(1)


def key(home: HomeOption = None) -> None:
    """Print the fingerprint of the robot's evidence key, or of the one that a mirror pinned."""
    from qualia_arena_recorder.mirror.state import MirrorState
    from qualia_arena_recorder.receipts import Keys
    from qualia_core.storage.files import read_model

    found = find_home(home, prefer_robot=True).existing()
    if found.is_mirror():
        print_line(read_model(found.mirror_state, MirrorState).key)
    elif found.is_used() or found.evidence.is_dir():
        print_line(Keys(found.keys).fingerprint())
    else:
        raise QualiaError(f"there is no evidence in {found.path}")


def _fingerprint(given: str | None) -> str:
    if given is None:
        return ""
    if not re.fullmatch(r"[0-9a-f]{64}", digits := re.sub(r"[\s:]", "", given).lower()):
        raise QualiaError("--key takes the 64 hexadecimal digits that `qualia evidence key` prints")
    return digits


def _mirror_home(given: Path | None, address: str) -> "Home":
    """By default each address has its own, so that another key at that address is noticed."""
    from qualia_core.state.home import Home

    home = Home.candidates(given)[0]
    if given or home.is_mirror():
        return home
    host = urlsplit(address).netloc.rpartition("@")[2].lower()
    return Home(home.path / "mirrors" / (re.sub(r"[^\w.]+", "-", host).strip(".-") or "robot"))
