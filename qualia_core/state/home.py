"""The one folder that holds a robot's state."""

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from qualia_core.errors import HomeInUseError, QualiaError
from qualia_core.storage.files import expand_user, remove_scratch_files, write_atomically
from qualia_core.storage.locks import hold_lock, lock_holder

Scope = Literal["read", "peer", "admin"]
SCOPES: tuple[Scope, ...] = ("read", "peer", "admin")
_WRITTEN_FOLDERS = ("expired", "maps/*", "models", "models/*", "outbox/*", "runs", "runs/*")


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def candidates(cls, given: Path | None = None) -> "tuple[Home, ...]":
        """The home that was named, or else the robot's and then that of simulations and replays."""
        path = given or Path(os.environ.get("QUALIA_HOME") or "~/.qualia")
        path = expand_user(path).absolute()
        return (cls(path),) if given else (cls(path), cls(path / "sim"))

    @classmethod
    def for_run(cls, given: Path | None, *, simulated: bool) -> "Home":
        return cls.candidates(given)[-1 if simulated else 0]

    @classmethod
    def running(cls, given: Path | None = None) -> "Home | None":
        """The home of the one stack that is running. It never guesses between two."""
        match [home for home in cls.candidates(given) if home.live_run_id()]:
            case [robot, simulation]:
                raise QualiaError(
                    f"two stacks are running: pass --home {robot.path} for the real robot, or "
                    f"--home {simulation.path} for the simulation. `qualia stop` stops both"
                )
            case [home]:
                return home
        return None

    @classmethod
    def find(cls, given: Path | None = None) -> "Home":
        """The running stack's home, or else that of the stack which ran last."""
        return cls.running(given) or max(cls.candidates(given), key=cls.last_run_ns)

    def last_run_ns(self) -> int:
        """When a stack or a node last started or ended here. 0 if none has."""
        stamps_ns = [0]
        for path in (self.path / "runs/index", *self.path.glob("runs/*/*.pid")):
            with suppress(OSError):
                stamps_ns.append(path.stat().st_mtime_ns)
        return max(stamps_ns)

    def is_used(self) -> bool:
        """Whether a stack has run here, or a model has been trained."""
        return any((self.path / name).is_dir() for name in ("runs", "models"))

    def existing(self) -> "Home":
        if not self.path.is_dir():
            raise QualiaError(f"there is no home at {self.path}; pass --home")
        return self

    @property
    def journal(self) -> Path:
        return self.path / "journal.sqlite"

    @property
    def missions(self) -> Path:
        return self.path / "missions.sqlite"

    @property
    def catalog(self) -> Path:
        return self.path / "catalog.sqlite"

    @property
    def saved_maps(self) -> Path:
        return self.path / "saved_maps"

    @property
    def evidence(self) -> Path:
        return self.path / "evidence"

    @property
    def keys(self) -> Path:
        return self.path / "keys"

    @property
    def mirror_state(self) -> Path:
        return self.path / "mirror.json"

    def is_mirror(self) -> bool:
        """Whether it holds a copy of a robot's evidence, from `qualia evidence pull`."""
        return self.mirror_state.exists()

    @property
    def cache(self) -> Path:
        """For built messages and kernels, where the user's own cache cannot be written."""
        return self.path / "cache"

    @property
    def quarantine(self) -> Path:
        return self.path / "quarantine"

    def outbox(self, strand: str) -> Path:
        return self.path / "outbox" / strand

    def run_folder(self, run_id: str) -> Path:
        return self.path / "runs" / run_id

    def run_ids(self) -> list[str]:
        """In the order they ran. Those that the index lacks, as after damage to it, come first."""
        index = self.path / "runs" / "index"
        listed = index.read_text(errors="replace").split() if index.exists() else []
        found = {path.parent.name for path in self.path.glob("runs/*/run.json")}
        return [*sorted(found.difference(listed)), *listed]

    def prune_old_runs(self, newest: str, kept: int) -> None:
        """Remove the maps and working files of all but the last runs, and what kills have left."""
        runs = [*(run for run in self.run_ids() if run != newest), newest]
        latest = (self.path / "maps" / "latest").resolve().name
        old = {run for run in runs[:-kept] if run != latest}
        for folder in (*self.path.glob("runs/*"), *self.path.glob("maps/*")):
            if folder.name in old:
                shutil.rmtree(folder, ignore_errors=True)
        remaining = "\n".join(run for run in runs if run not in old)
        write_atomically(self.path / "runs" / "index", remaining.encode())
        for pattern in _WRITTEN_FOLDERS:
            for folder in self.path.glob(pattern):
                remove_scratch_files(folder)
        remove_scratch_files(self.path)

    def token(self, scope: Scope) -> str:
        """The secret that gives a request this scope, made when it is first needed."""
        path = self.path / "tokens" / scope
        if not path.exists() or not re.fullmatch(rb"[!-~]+", path.read_bytes().strip()):
            self.rotate_token(scope)
        return path.read_text().strip()

    def rotate_token(self, scope: Scope) -> Path:
        path = self.path / "tokens" / scope
        path.parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(path, f"{secrets.token_urlsafe(32)}\n".encode(), mode=0o600)
        return path

    @contextmanager
    def locked(self, run_id: str) -> Iterator[None]:
        """Lock the home against a second stack. The kernel unlocks it if this process dies."""
        with ExitStack() as stack:
            try:
                if self.is_mirror():
                    raise QualiaError(
                        f"{self.path} is a mirror of a robot's evidence: pass another --home"
                    )
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(hold_lock(self.path / "lock", run_id))
            except BlockingIOError:
                raise HomeInUseError(
                    f"{self.path} is locked by a running stack: stop it, or pass another --home"
                ) from None
            except OSError as error:
                raise QualiaError(
                    f"cannot use {self.path} as a home: {error.strerror}. Pass another --home"
                ) from error
            yield

    def await_orphans(self, timeout_s: float) -> None:
        """Wait for the nodes of a killed launcher, which take a moment to exit by themselves."""
        deadline_s = time.monotonic() + timeout_s
        for path in self.path.glob("runs/*/*.pid"):
            while label := lock_holder(path):
                if time.monotonic() > deadline_s:
                    pid = label.split()[0]
                    raise QualiaError(
                        f"{path.stem} of an earlier run is still running, as process {pid}"
                    )
                time.sleep(0.1)

    def live_run_id(self) -> str | None:
        return lock_holder(self.path / "lock")
