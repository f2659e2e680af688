"""`qualia arm`, `disarm`, `stop`, `prior dial` and `fault`: they control a running stack."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qualia_cli.commands.mission import paused_note
from qualia_cli.options import HomeOption, UrlOption, connect, live_run, print_error
from qualia_core.errors import QualiaError

if TYPE_CHECKING:
    from qualia_core.state.home import Home

_LIDAR_WARNING = "warning: to a 2D lidar, stairs and glass look like open floor"


def arm(home: HomeOption = None, url: UrlOption = None) -> None:
    """Release the stop, and let the robot move for the rest of this run."""
    asked_ns = time.monotonic_ns()
    from qualia_cli.ros_call import call_stack
    from qualia_core.state import flags
    from qualia_core.state.arm_view import drive_is_elsewhere, has_drive

    if url:
        connect(home, url).request("POST", "arm")
        print_error(_LIDAR_WARNING)
        print_error("armed")
        return
    run = live_run(home)
    if run.source == "player":
        raise QualiaError("a replay has no robot to arm")
    switch = flags.ArmSwitch(run)
    before = switch.read()
    if not before.armed or drive_is_elsewhere(run):
        print_error(_LIDAR_WARNING)
    if has_drive(run):
        call_stack(run, "arm", asked_ns)
    else:
        switch.arm(asked_ns)
        print_error("warning: no drive node has been found. One on another computer is not armed")
    if before.stop:
        print_error(f"released: it was {before.stop}")
    print_error(f"armed the {'simulated' if run.settings.ros.use_sim_time else 'real'} robot")
    if note := paused_note(run):
        print_error(note)


def disarm(home: HomeOption = None, url: UrlOption = None) -> None:
    """Stop the robot and release cmd_vel to other publishers, until `qualia arm`."""
    from qualia_cli.ros_call import call_stack
    from qualia_core.state import flags
    from qualia_core.state.arm_view import drive_is_elsewhere

    if url:
        connect(home, url).request("POST", "disarm")
    elif not flags.ArmSwitch(run := live_run(home)).latch_disarm() or drive_is_elsewhere(run):
        call_stack(run, "disarm")
    print_error("disarmed")


def stop(home: HomeOption = None, url: UrlOption = None) -> None:
    """Stop the robot, and keep it stopped through restarts, until `qualia arm`.

    Without --home, it stops both the real robot and a simulation, if both are running.
    """
    if url:
        try:
            warning = connect(home, url).request("POST", "stop").get("warning")
        except (QualiaError, OSError) as error:
            raise QualiaError(f"NOTHING WAS STOPPED: {error}") from error
        print_error(f"stopped; warning: {warning}" if warning else "stopped")
    else:
        stop_here(home, print_error)


def stop_here(given: Path | None, log_info: Callable[[str], None] = lambda _: None) -> None:
    """Stop each running stack on this machine, even if stopping the other one fails."""
    from qualia_core.state import flags
    from qualia_core.state.home import Home

    homes = [home for home in Home.candidates(given) if home.path.is_dir()]
    running = list(filter(_may_be_running, homes))
    stopped, warnings, failures = [], [], []
    for home in running or homes:
        try:
            warnings.append(flags.stop(home))
            stopped.append(f"stopped the stack in {home.path}")
        except (QualiaError, OSError) as error:
            failures.append(f"the stack in {home.path} cannot be stopped: {error}")
    warnings += map(_stop_remote_drive, running)
    if failures and running and stopped:
        raise QualiaError(f"ONE STACK WAS NOT STOPPED: {'; '.join(failures + stopped)}")
    if failures or not running:
        where = Home.candidates(given)[0].path
        idle = (
            f"no stack is running in {where}, so pass --home if one is running elsewhere. "
            "The next stack here will start stopped"
            if homes
            else f"there is no home at {where}; pass --home"
        )
        raise QualiaError(f"NOTHING WAS STOPPED: {'; '.join(failures) or idle}")
    for line in stopped + [f"warning: {warning}" for warning in warnings if warning]:
        log_info(line)


def _stop_remote_drive(home: "Home") -> str:
    """If the stack's `drive` is on another computer, call its service. It may return a warning."""
    from qualia_cli.ros_call import call_stack
    from qualia_core.state.arm_view import drive_is_elsewhere
    from qualia_core.state.run import Run

    try:
        run = Run.live(home)
    except (QualiaError, OSError):
        return ""
    return str(call_stack(run, "stop")) if drive_is_elsewhere(run) else ""


def _may_be_running(home: "Home") -> bool:
    try:
        return home.live_run_id() is not None
    except OSError:
        return True


def dial(
    scale: Annotated[float | None, typer.Argument(help="From 0.25 to 4.")] = None,
    home: HomeOption = None,
) -> None:
    """Show or set the coupling scale of the running stack."""
    from qualia_cli.ros_call import call_stack

    run = live_run(home)
    if run.has("explore") or not run.has("agent"):
        scale = call_stack(run, "dial", scale)
    else:
        body = None if scale is None else json.dumps({"scale": scale})
        scale = connect(home, None).request("PUT" if body else "GET", "dial", body=body)["scale"]
    typer.echo(f"{scale:g}")


def fault(
    kind: Annotated[str, typer.Argument(help="stuck, slipping, kidnapped, loose, or none.")],
    home: HomeOption = None,
) -> None:
    """Inject a fault into the running simulator, until the next one or `none`."""
    from qualia_sim.faults import request_fault

    request_fault(live_run(home), kind)
