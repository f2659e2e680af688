"""A home's evidence: opens, seals and deletes segments, and recovers them after a crash."""

import shutil
from contextlib import closing, suppress
from pathlib import Path

from qualia_arena_recorder.catalog import KEPT, Catalog, CatalogEntry
from qualia_arena_recorder.metadata import write_metadata
from qualia_arena_recorder.receipts import Keys, Receipt, Seal, receipt_path
from qualia_arena_recorder.segment import PARTIAL, Segment, has_writer, messages_in, sha256_of
from qualia_core.errors import CorruptFileError
from qualia_core.state.home import Home
from qualia_core.storage.files import read_model, rename_durably, write_model
from qualia_core.storage.locks import folder_lock

MAX_QUARANTINED = 8  # originals, once they have been salvaged


class EvidenceStore:
    """Any process may open one. A lock on the evidence folder serializes their changes."""

    def __init__(self, home: Home) -> None:
        home.evidence.mkdir(parents=True, exist_ok=True)
        self.home = home
        self.catalog = Catalog(home, check=True)
        self.keys = Keys(home.path / "keys")

    def close(self) -> None:
        self.catalog.close()

    def begin(self, run_id: str) -> Segment:
        folder = self.home.evidence / run_id
        with folder_lock(self.home.evidence):
            folder.mkdir(exist_ok=True)
            names = [*self.catalog.names(run_id), *(path.name for path in folder.iterdir())]
            numbers = (name.split(".")[0].rpartition("_")[2] for name in names)
            number = max((int(n) for n in numbers if n.isdecimal()), default=-1) + 1
            return Segment(folder / f"{run_id}_{number}.mcap{PARTIAL}")

    def seal(self, segment: Segment) -> None:
        with closing(segment), folder_lock(self.home.evidence):
            self.adopt_receipts()
            self._seal(segment, segment.path.with_suffix(""), salvaged=False)

    def recover(self) -> list[str]:
        """Finish whatever a crash interrupted, and return a line for each action."""
        with folder_lock(self.home.evidence):
            notes = [f"added {name} to the catalog" for name in self.adopt_receipts()]
            for path in sorted(self.home.evidence.glob(f"*/*.mcap{PARTIAL}")):
                if not path.is_symlink() and not has_writer(path):
                    self.home.quarantine.mkdir(exist_ok=True)
                    shutil.move(path, self.home.quarantine / path.name)  # perhaps to another disk
            for path in sorted(self.home.quarantine.glob(f"*.mcap{PARTIAL}")):
                self.catalog.quarantine(path.name, "its recorder did not finish it")
            notes += map(self._salvage, self.catalog.quarantined(salvaged=False))
            for name in self.catalog.quarantined(salvaged=True)[:-MAX_QUARANTINED]:
                (self.home.quarantine / name).unlink(missing_ok=True)
            self._clean_up()
        return notes

    def expire(self, entry: CatalogEntry) -> None:
        """Delete a segment. The caller holds the lock, and calls `update_metadata` afterwards."""
        self.catalog.expire(entry, self.keys.sign(f"expired {entry.receipt.digest}"))
        _remove(entry)

    def has_expired(self, entry: CatalogEntry) -> bool:
        """Expiry is signed, so that a segment that retention deleted is not reported as missing."""
        text, signature = f"expired {entry.receipt.digest}", entry.expiry_signature
        return self.keys.verify_signature(text, signature) if signature else False

    def _seal(self, segment: Segment, path: Path, *, salvaged: bool) -> None:
        """The signed receipt goes to disk first. From then on, recovery can do the rest."""
        last = self.catalog.newest()
        body = Seal(
            **dict(segment.finish()),
            sequence=last.seal.sequence + 1 if last else 1,
            previous=last.receipt.digest if last else "",
            run_id=path.parent.name,
            name=path.name,
            salvaged=salvaged,
        ).model_dump_json()
        receipt = Receipt(body=body, signature=self.keys.sign(body))
        write_model(receipt_path(path), receipt)
        rename_durably(segment.path, path)
        self.catalog.add(receipt)
        self.update_metadata(path.parent)

    def adopt_receipts(self) -> list[str]:
        """Add the receipts on disk that the catalog lacks, after a crash or a corrupt catalog.

        A segment without a receipt signed by this robot is never added.
        """
        known = {path.stem for path in self.catalog.kept_files().values()}
        found = []
        for path in self.home.evidence.glob("*/*.receipt.json"):
            if path.name.removesuffix(".receipt.json") not in known:
                with suppress(CorruptFileError):
                    receipt = read_model(path, Receipt)
                    if self.keys.verify_signature(receipt.body, receipt.signature):
                        found.append(receipt)
        added = []
        for receipt in sorted(found, key=lambda receipt: receipt.seal.sequence):
            seal = receipt.seal
            path = self.home.evidence / seal.run_id / seal.name
            for temporary in (path.with_name(path.name + PARTIAL), _salvage_path(path)):
                if temporary.exists() and sha256_of(temporary) == seal.sha256:
                    rename_durably(temporary, path)
            if not self.catalog.entries("name = ? OR sequence = ?", seal.name, seal.sequence):
                self.catalog.add(receipt)
                added.append(seal.name)
        return added

    def _salvage(self, name: str) -> str:
        path = self.home.evidence / name.rpartition("_")[0] / name.removesuffix(PARTIAL)
        original, count = self.home.quarantine / name, 0
        if original.exists() and not self.catalog.entries("name = ?", path.name):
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

    def _clean_up(self) -> None:
        """Finish interrupted deletions, and rewrite each folder's metadata from the catalog."""
        for folder in filter(Path.is_dir, self.home.evidence.iterdir()):
            for entry in self.catalog.entries(f"name GLOB ? AND NOT {KEPT}", f"{folder.name}_*"):
                if self.has_expired(entry):
                    _remove(entry)
            self.update_metadata(folder)

    def update_metadata(self, folder: Path) -> None:
        if spans := self.catalog.spans(folder.name):
            write_metadata(folder, spans, self.catalog.topic_counts(folder.name))
        elif self.catalog.names(folder.name):
            (folder / "metadata.yaml").unlink(missing_ok=True)
            with suppress(OSError):  # its recorder may still be writing there
                folder.rmdir()


def _remove(entry: CatalogEntry) -> None:
    entry.path.unlink(missing_ok=True)
    receipt_path(entry.path).unlink(missing_ok=True)


def _salvage_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.salvage")
