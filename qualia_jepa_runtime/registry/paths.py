"""The paths of the model files in a home."""

from dataclasses import dataclass
from pathlib import Path

from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.files import read_model
from qualia_jepa_runtime.model.checkpoint import Candidate
from qualia_jepa_runtime.registry.records import Pointer


@dataclass(frozen=True)
class ModelFolder:
    home: Home

    @property
    def path(self) -> Path:
        return self.home.path / "models"

    @property
    def pointer_file(self) -> Path:
        return self.path / "current.json"

    @property
    def lock_file(self) -> Path:
        return self.path / "chain.lock"

    @property
    def last_word_file(self) -> Path:
        return self.path / "last_word.txt"

    def last_word(self) -> str:
        path = self.last_word_file
        return path.read_text("utf-8", "replace") if path.exists() else ""

    def candidate_file(self, sha256: str) -> Path:
        return self.path / "candidates" / f"{sha256}.safetensors"

    def plot_file(self, round_number: int) -> Path:
        return self.path / "plots" / f"round-{round_number}.png"

    def pointer(self) -> Pointer:
        return read_model(self.pointer_file, Pointer) if self.pointer_file.exists() else Pointer()

    def candidate(self, sha256: str) -> Candidate:
        try:
            return Candidate.from_bytes(self.candidate_file(sha256).read_bytes(), sha256)
        except OSError as error:
            raise QualiaError(f"cannot read the model's file: {error.strerror}") from error
