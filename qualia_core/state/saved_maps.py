"""The maps that a home keeps by name."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.state.home import Home
from qualia_core.state.site import SITE_FILE, Site
from qualia_core.storage.files import expand_user, rename_durably
from qualia_core.storage.locks import folder_lock, is_flocked

_NAME = re.compile(r"\w[\w.-]{0,59}")
_DRAFT = ".draft-"


class SavedMaps:
    def __init__(self, home: Home) -> None:
        self.path = home.saved_maps

    def names(self) -> list[str]:
        found = (path.parent.name for path in self.path.glob("*/map.yaml"))
        return sorted(filter(_NAME.fullmatch, found))

    def folder(self, name: str) -> Path:
        if name not in self.names():
            raise QualiaError(f"there is no saved map {name!r}; {self._choices()}")
        return self.path / name

    def find(self, given: str) -> Path:
        """The YAML file of a saved map's name, or else of a path to a map or its folder."""
        path = self.path / given if given in self.names() else expand_user(given)
        if not given or not path.exists():
            raise QualiaError(f"{given!r} is no saved map, folder or file; {self._choices()}")
        return (path / "map.yaml" if path.is_dir() else path).absolute()

    def check(self, name: str, *, force: bool) -> None:
        """Refuse a name that `keep` could not use."""
        if not _NAME.fullmatch(name):
            raise RefusedError(
                ErrorCode.INVALID,
                f"{name!r} cannot name a map: use up to 60 letters, digits and _ . -, "
                "with no dot or dash first",
            )
        if (self.path / name).exists() and not force:
            raise RefusedError(
                ErrorCode.CONFLICT,
                f"there is already a map {name!r}: pick another name, or --force",
            )

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """A temporary folder to fill and pass to `keep`. Otherwise it is deleted."""
        self.path.mkdir(exist_ok=True)
        with scratch_folder(self.path) as scratch:
            yield scratch / "map"

    def keep(self, draft: Path, name: str, *, force: bool) -> Path | None:
        """Give a draft its name. Returns the backup of the map that it replaced, if any."""
        self.check(name, force=force)
        target, backup = self.path / name, None
        if force and target.exists():
            backups = self.path / ".replaced"
            backups.mkdir(exist_ok=True)
            prefix = f"{name}-{datetime.now(timezone.utc):%Y%m%d-%H%M%S}-"
            backup = Path(tempfile.mkdtemp(prefix=prefix, dir=backups))
            rename_durably(target, backup)
        rename_durably(draft, target)  # fails if another process has just taken the name
        return backup

    def _choices(self) -> str:
        return f"{self.path.parent} has {', '.join(self.names()) or 'none'}"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder that is deleted afterwards. If its process is killed, the next one deletes it."""
    remove_abandoned_drafts(parent)
    with ExitStack() as held:
        with folder_lock(parent):
            scratch = Path(tempfile.mkdtemp(prefix=_DRAFT, dir=parent))
            held.enter_context(folder_lock(scratch))
        held.callback(shutil.rmtree, scratch)
        (scratch / "draft").mkdir()  # its user may want to lock it too
        yield scratch / "draft"


def remove_abandoned_drafts(parent: Path) -> None:
    with suppress(OSError), folder_lock(parent):
        for draft in parent.glob(f"{_DRAFT}*"):
            with suppress(OSError), ExitStack() as held:
                held.callback(os.close, folder := os.open(draft, os.O_RDONLY))
                if not is_flocked(folder):
                    shutil.rmtree(draft)


def site_beside(map_yaml: Path) -> Site:
    """A map folder's places and zones. A YAML file of any other name has none."""
    if map_yaml.name != "map.yaml":
        return Site()
    return Site.load(map_yaml.with_name(SITE_FILE)).unanchored()
