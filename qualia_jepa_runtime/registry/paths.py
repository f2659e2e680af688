"""The paths of the model files in a home."""

from pathlib import Path

from qualia_core.errors import QualiaError
from qualia_core.state.home import Home
from qualia_core.storage.files import read_model, write_atomically
from qualia_jepa_runtime.model.checkpoint import Candidate
from qualia_jepa_runtime.registry.records import Pointer

TRAINING = "training a model"
INTERRUPTED = "training was interrupted"


class ModelFolder:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.path = home.path / "models"
        self.pointer_file = self.path / "current.json"
        self.lock_file = self.path / "chain.lock"
        self.last_word_file = self.path / "last_word.txt"  # the latest status of training

    def last_word(self, *, is_improving: bool) -> str:
        """A worker that is killed, or loses power, cannot take back that it is training."""
        path = self.last_word_file
        word = path.read_text("utf-8", "replace") if path.exists() else ""
        return INTERRUPTED if word == TRAINING and not is_improving else word

    def write_last_word(self, word: str) -> None:
        write_atomically(self.last_word_file, word.encode())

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
