"""`HOME/findings/`: the baseline, the findings, and the user's deferrals."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from qualia_arena_recorder.audit.deferrals import read_deferrals
from qualia_arena_recorder.audit.finding_log import FindingLog, Sighting
from qualia_arena_recorder.audit.findings import Finding, State
from qualia_arena_recorder.audit.origins import Origins
from qualia_core.errors import CorruptFileError, QualiaError
from qualia_core.state.corruption import move_corrupt_file
from qualia_core.state.home import Home
from qualia_core.storage.files import read_model, remove_scratch_files, write_atomically
from qualia_core.storage.locks import folder_lock

Stored = TypeVar("Stored", bound=BaseModel)


class FindingsFolder:
    """Trouble with these files goes into `notes`, since it must not cost an audit its verdict."""

    def __init__(self, home: Home) -> None:
        self.path = home.path / "findings"
        self.baseline, self.log = self.path / "baseline.json", self.path / "findings.json"
        self.deferrals = self.path / "deferred.yaml"
        self.notes: list[str] = []
        self.is_saved = True

    @contextmanager
    def editing(self, path: Path, model: type[Stored]) -> Iterator[Stored]:
        """One process at a time. A file that could not be read is never written over."""
        with ExitStack() as stack:
            with suppress(OSError):  # the write then fails too, and says why
                self.path.mkdir(exist_ok=True)
                stack.enter_context(folder_lock(self.path))
                remove_scratch_files(self.path)
            stored = self._read(path, model)
            before = (value := stored or model()).model_dump_json()
            yield value
            if stored and (after := value.model_dump_json()) != before:
                try:
                    write_atomically(path, after.encode())
                except OSError as error:
                    self.notes.append(f"{path} could not be written: {error.strerror}")
                    self.is_saved = False

    def listed(
        self,
        log: FindingLog,
        names: list[str],
        origins: Origins,
        today: date,
        seen: Mapping[str, Sighting] | None = None,
    ) -> tuple[Finding, ...]:
        """Those seen now come first; then by state, and the latest first."""
        deferrals, problems = read_deferrals(self.deferrals)
        self.notes += problems
        if unknown := sorted(deferrals.keys() - log.findings.keys()):
            self.notes.append(f"{self.deferrals} names no known finding: {', '.join(unknown[:10])}")
        names = sorted(names, key=lambda name: log.findings[name].latest.span.start, reverse=True)
        findings = (
            log.findings[name].as_finding(
                origins, deferrals.get(name), today, (seen or {}).get(name)
            )
            for name in names
        )
        return tuple(sorted(findings, key=lambda f: (not f.seen_here, list(State).index(f.state))))

    def _read(self, path: Path, model: type[Stored]) -> Stored | None:
        try:
            try:
                return read_or_new(path, model)
            except CorruptFileError as error:
                self.notes.append(move_corrupt_file(error))
                return model()
        except (OSError, QualiaError) as error:
            self.notes.append(f"{path.name} is left as it is, and not used: {error}")
            self.is_saved = False
            return None


def read_or_new(path: Path, model: type[Stored]) -> Stored:
    return read_model(path, model) if path.exists() else model()
