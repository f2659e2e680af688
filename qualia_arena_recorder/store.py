"""A home's evidence: opens, seals and deletes segments, and recovers them after a crash."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from qualia_arena_recorder.catalog import UNSETTLED, Catalog, CatalogEntry
from qualia_arena_recorder.expiries import Expiries, Link
from qualia_arena_recorder.metadata import METADATA, BagMetadata
from qualia_arena_recorder.pins import pins_path
from qualia_arena_recorder.receipts import Keys, Receipt, Seal, expiry_text, receipt_path
from qualia_arena_recorder.segment import PARTIAL, Segment, has_writer, messages_in, sha256_of
from qualia_core.errors import CorruptFileError
from qualia_core.state.home import Home
from qualia_core.state.run import Run
from qualia_core.storage.files import read_model, remove_scratch_files, rename_durably, write_model
from qualia_core.storage.locks import folder_lock

MAX_QUARANTINED = 8  # originals, once they have been salvaged
BATCH = 500  # expiries at a time


class EvidenceStore:
    """Any process may open one. A lock on the evidence folder serializes their changes."""

    def __init__(self, home: Home) -> None:
        home.evidence.mkdir(parents=True, exist_ok=True)
        self.home = home
        self.catalog = Catalog(home)
        self.keys = Keys(home.keys)
        self.expiries = Expiries(home.path / "expired", self.keys)
        self._metadata: dict[Path, BagMetadata] = {}
        self._numbers: dict[str, int] = {}
        self._has_sealed = False

    def close(self) -> None:
        self.catalog.close()

    def begin(self, run_id: str) -> Segment:
        folder = self.home.evidence / run_id
        with folder_lock(self.home.evidence):
            folder.mkdir(exist_ok=True)
            if run_id not in self._numbers:  # a run has one recorder at a time
                names = [*self.catalog.names(run_id), *(path.name for path in folder.iterdir())]
                numbers = (name.split(".")[0].rpartition("_")[2] for name in names)
                self._numbers[run_id] = max((int(n) for n in numbers if n.isdecimal()), default=-1)
            segment = Segment(folder / f"{run_id}_{self._numbers[run_id] + 1}.mcap{PARTIAL}")
            self._numbers[run_id] += 1
            return segment

    def seal(self, segment: Segment) -> None:
        with closing(segment), folder_lock(self.home.evidence):
            # The chain must not fork at a receipt that an interrupted salvage or a rebuild left.
            if self.catalog.quarantined(salvaged=False) or not self.catalog.newest():
                self.adopt_receipts()
            self._seal(segment, segment.path.with_suffix(""), salvaged=False)

    def recover(self) -> list[str]:
        """Finish whatever a crash interrupted, and return a line for each action."""
        with folder_lock(self.home.evidence):
            self._metadata.clear()
            self._numbers.clear()
            self._has_sealed = False
            added = self.adopt_receipts()
            notes = [f"added {name} to the catalog" for name in added[-MAX_QUARANTINED:]]
            if len(added) > len(notes):
                notes = [f"added {len(added):,} segments to the catalog"]
            for path in sorted(self.home.evidence.glob(f"*/*.mcap{PARTIAL}")):
                if not path.is_symlink() and not has_writer(path):
                    self.home.quarantine.mkdir(exist_ok=True)
                    shutil.move(path, self.home.quarantine / path.name)  # perhaps to another disk
            for path in sorted(self.home.quarantine.glob(f"*.mcap{PARTIAL}")):
                self.catalog.quarantine(path.name, "its recorder did not finish it")
            notes += map(self._salvage, self.catalog.quarantined(salvaged=False))
            for name in self.catalog.quarantined(salvaged=True)[:-MAX_QUARANTINED]:
                (self.home.quarantine / name).unlink(missing_ok=True)
            stale = self.catalog.unreported_runs()
            for folder in filter(Path.is_dir, self.home.evidence.iterdir()):
                remove_scratch_files(folder)
                if folder.name in stale or not (folder / METADATA).exists():
                    self._update_metadata(folder)
            self.settle_expiries()
        return notes

    def describe_bags(self) -> None:
        """For a mirror: bring `metadata.yaml` up to date in the runs that have gained segments."""
        self._metadata.clear()
        for run_id in self.catalog.unreported_runs():
            self._update_metadata(self.home.evidence / run_id)
        self.catalog.mark_reported()

    def expire(self, entries: Sequence[CatalogEntry]) -> None:
        """Delete segments. The caller holds the lock."""
        signatures = {e.path.name: self.keys.sign(expiry_text(e.receipt.digest)) for e in entries}
        self.catalog.expire(signatures)
        self._settle([replace(e, expiry_signature=signatures[e.path.name]) for e in entries])

    def settle_expiries(self) -> bool:
        """Finish some that a crash or an older Qualia left, if any. The caller holds the lock."""
        if entries := self.catalog.entries(UNSETTLED, limit=BATCH):
            self._settle(entries)
        return bool(entries)

    def has_expired(self, entry: CatalogEntry) -> bool:
        """Expiry is signed, so that a segment that retention deleted is not reported as missing."""
        text, signature = expiry_text(entry.receipt.digest), entry.expiry_signature
        return self.keys.verify_signature(text, signature) if signature else False

    def _settle(self, entries: Sequence[CatalogEntry]) -> None:
        """The note comes first: a catalog that is rebuilt from then on still has a whole chain."""
        by_folder, forged = defaultdict(list), []
        for entry in entries:
            if self.has_expired(entry):
                by_folder[entry.path.parent].append(entry)
            else:
                forged.append(entry.path.name)
        expired = [entry for entries in by_folder.values() for entry in entries]
        try:
            self.expiries.add(Link.of(entry.receipt) for entry in expired)
            for folder, entries in by_folder.items():
                self._update_metadata(folder, removed=[entry.seal for entry in entries])
        finally:  # a full disk may have no room for those until this has freed some
            for entry in expired:
                entry.path.unlink(missing_ok=True)
        for entry in expired:
            _remove(entry.path)
        for folder in by_folder:
            with suppress(OSError):  # unless it is empty
                folder.rmdir()
        self.catalog.settle([entry.path.name for entry in expired], forged)

    def _seal(self, segment: Segment, path: Path, *, salvaged: bool) -> None:
        """The signed receipt goes to disk first. From then on, recovery can do the rest."""
        newest = self.catalog.newest()
        ends = [Link.of(newest.receipt)] if newest else []
        if not (newest and self._has_sealed):  # a rebuilt catalog may end before the last note
            ends += self.expiries.links()
        last = max(ends, key=lambda link: link.last, default=None)
        seal = Seal(
            **dict(segment.finish()),
            sequence=last.last + 1 if last else 1,
            previous=last.digest if last else "",
            run_id=path.parent.name,
            name=path.name,
            salvaged=salvaged,
        )
        body = seal.model_dump_json()
        receipt = Receipt(body=body, signature=self.keys.sign(body))
        write_model(receipt_path(path), receipt)
        rename_durably(segment.path, path)
        self.catalog.add([receipt])
        self._has_sealed = True
        self._update_metadata(path.parent, added=[seal])

    def adopt_receipts(self) -> list[str]:
        """Add the receipts on disk that the catalog lacks, after a crash or a corrupt catalog.

        A segment without a receipt signed by this robot is never added.
        """
        known = {path.stem for path in self.catalog.kept_files().values()}
        found = {}
        for path in self.home.evidence.glob("*/*.receipt.json"):
            if path.name.removesuffix(".receipt.json") not in known:
                with suppress(CorruptFileError):
                    receipt = read_model(path, Receipt)
                    if self.keys.verify_signature(receipt.body, receipt.signature):
                        found[receipt.seal.sequence] = receipt
        # A mirror's notes tell what has expired on its robot, and it keeps those segments.
        added, expired = [], self.expiries.links() if found and self.keys.has_private else []
        for sequence, receipt in sorted(found.items()):
            seal = receipt.seal
            path = self.home.evidence / seal.run_id / seal.name
            if any(link.first <= sequence <= link.last for link in expired):
                _remove(path)
                continue
            for temporary in (path.with_name(path.name + PARTIAL), _salvage_path(path)):
                if temporary.exists() and sha256_of(temporary) == seal.sha256:
                    rename_durably(temporary, path)
            if self.home.is_mirror() and not path.exists():
                continue
            if not self.catalog.entries("name = ? OR sequence = ?", seal.name, sequence):
                added.append(receipt)
                self._metadata.pop(path.parent, None)
        self.catalog.add(added)
        return [receipt.seal.name for receipt in added]

    def _salvage(self, name: str) -> str:
        path = self.home.evidence / name.rpartition("_")[0] / name.removesuffix(PARTIAL)
        original, count = self.home.quarantine / name, 0
        if original.exists() and not self._was_sealed(path):
            path.parent.mkdir(exist_ok=True)
            _salvage_path(path).unlink(missing_ok=True)
            with closing(Segment(_salvage_path(path))) as segment:
                for message in messages_in(original):
                    segment.write(message)
                    count += 1
                if count:
                    self._seal(segment, path, salvaged=True)
            _salvage_path(path).unlink(missing_ok=True)
        self.catalog.mark_salvaged(name)
        return f"quarantined {name}, and salvaged {count} messages"

    def _was_sealed(self, path: Path) -> bool:
        return bool(self.catalog.entries("name = ?", path.name))

    def _update_metadata(
        self, folder: Path, added: Sequence[Seal] = (), removed: Sequence[Seal] = ()
    ) -> None:
        """In place, if this process wrote it last and it has room. Otherwise from the catalog."""
        metadata = self._metadata.pop(folder, None)
        if metadata and metadata.amend(added, removed):
            self._metadata[folder] = metadata
        elif folder.is_dir() and (spans := self.catalog.spans(folder.name)):
            counts = self.catalog.topic_counts(folder.name)
            self._metadata[folder] = BagMetadata(folder, spans, counts)
        elif self.catalog.names(folder.name):
            (folder / METADATA).unlink(missing_ok=True)
            with suppress(OSError):  # its recorder may still be writing there
                folder.rmdir()


def flush_request(run: Run) -> Path:
    """A flag that asks the recorder for all that it holds in memory. It lowers it when done."""
    return run.folder / "flush_evidence"


def _remove(segment: Path) -> None:
    for path in (segment, pins_path(segment), receipt_path(segment)):
        path.unlink(missing_ok=True)


def _salvage_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.salvage")
