"""`qualia watch`: the terminal UI."""

import sys

from qualia_cli.commands.drive import stop_here
from qualia_cli.options import HomeOption, UrlOption
from qualia_core.errors import QualiaError


def watch(home: HomeOption = None, url: UrlOption = None) -> None:
    """Show the stack live in this terminal. `s` stops the robot, and `q` quits."""
    from qualia_agent.tui.app import Watch
    from qualia_agent.tui.feed import Feed
    from qualia_cli.agent_client import find_agent

    if url:
        find_agent(home, url)  # reject a malformed link now, since retrying cannot help
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise QualiaError("watch needs a terminal; over SSH, use `ssh -t`")

    feed = Feed(lambda: find_agent(home, url).options())
    Watch(feed, None if url else lambda: stop_here(home)).run(mouse=False)
