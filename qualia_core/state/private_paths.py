"""Takes a home's path, which often names its user, out of text that leaves the robot."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from qualia_core.state.home import Home
from qualia_core.text import printable

_USER_FOLDER = re.compile(r"/(home|Users)/[^/]+|/root(?![^/])")


class PrivatePaths:
    """A home becomes `HOME`, a user's folder `~`, and a folder between them `HOME/..`."""

    def __init__(self, homes: Iterable[PurePath], others: Iterable[PurePath] = ()) -> None:
        """Of `others`, only the user's folder that they lie in is hidden."""
        homes = [home for home in homes if home.is_absolute() and home.name]
        names = {
            str(folder): "HOME" + "/.." * levels
            for home in homes
            for levels, folder in enumerate(home.parents, start=1)
            if folder.parent.name  # `/tmp` tells nothing, and could be a ROS namespace
        }
        names |= {m[0]: "~" for path in (*homes, *others) if (m := _USER_FOLDER.match(str(path)))}
        names |= {str(home): "HOME" for home in homes}
        self._names = {form: name for path, name in names.items() for form in _spellings(path)}
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_whole_path, longest_first)) or "(?!)")
        self.prefixes = [
            path for path in self._names if not any(map(path.startswith, {*self._names} - {path}))
        ]
        """Text that holds none of these has nothing to hide."""

    @classmethod
    def of(cls, home: Home, recorded: Iterable[PurePath] = ()) -> "PrivatePaths":
        """With any paths that the home had before, or on another computer."""
        here = home.path, Path(os.path.realpath(home.path))
        return cls([*here, *recorded], [Path(os.environ.get("HOME", "/")), Path(__file__)])

    def hide(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._names[found[0]], text)


def _spellings(text: str) -> set[str]:
    """As it is, and as JSON, an exception and a log line would quote it."""
    in_json = (json.dumps(text, ensure_ascii=is_ascii)[1:-1] for is_ascii in (True, False))
    return {text, *in_json, repr(text)[1:-1], printable(text)}


def _whole_path(path: str) -> str:
    """A home at `/data` must not match in `/imu/data` or in `/database`."""
    return (r"(?<![\w.-])" if path.count("/") == 1 else "") + re.escape(path) + r"(?![\w-])"
