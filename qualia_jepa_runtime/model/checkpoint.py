"""A model's file: safetensors that hold the weights, a manifest, and one digest of both."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from qualia_core.errors import QualiaError
from qualia_core.storage.files import explain
from qualia_jepa_runtime.model.features import Array
from qualia_jepa_runtime.model.network import SHAPES, Network

MAX_BYTES = 4 << 20

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Calibration(BaseModel):
    """One model's alarm thresholds, and its misfit in normal driving. See `Scores`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    held_back_above: float
    kidnapped_above: float
    usual_misfit: float
    misfit_spread: float = Field(gt=0)


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    evidence: tuple[Sha256, ...] = Field(min_length=1)
    """The files that it was trained on."""
    driving_s: float
    iterations: int
    seed: int
    calibration: Calibration


@dataclass(frozen=True, eq=False)
class Candidate:
    manifest: Manifest
    weights: Mapping[str, Array]

    def to_bytes(self) -> bytes:
        tensors: dict[str, NDArray[Any]] = dict(self.weights)
        tensors["manifest"] = np.frombuffer(self.manifest.model_dump_json().encode(), np.uint8)
        return safetensors.numpy.save(
            {**tensors, "sha256": np.frombuffer(_digest(tensors), np.uint8)}
        )

    @classmethod
    def from_bytes(cls, data: bytes, sha256: str) -> "Candidate":
        """`sha256` is the hash that the file had when it was registered."""
        if hashlib.sha256(data).hexdigest() != sha256:
            raise QualiaError("the file has changed since it was registered")
        try:
            tensors = safetensors.numpy.load(data)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise QualiaError(f"the file is truncated, or is not safetensors ({error})") from error
        if not tensors.keys() >= {"manifest", "sha256"}:
            raise QualiaError("the file has no manifest, so it is not a Qualia model")
        if tensors.pop("sha256").tobytes() != _digest(tensors):
            raise QualiaError("the weights or the manifest were altered: their digest differs")
        try:
            return cls(Manifest.model_validate_json(tensors.pop("manifest").tobytes()), tensors)
        except ValidationError as error:
            why = explain(error)
            raise QualiaError(f"the manifest is corrupt, or from a newer Qualia: {why}") from error

    def network(self) -> Network:
        found = {name: w.shape for name, w in self.weights.items() if w.dtype == np.float32}
        if found != SHAPES or len(found) != len(self.weights):
            raise QualiaError("the weights do not match this Qualia's network")
        for name, weight in sorted(self.weights.items()):
            if not np.isfinite(weight).all():
                raise QualiaError(f"{name} is not finite")
        return Network(self.weights)


def _digest(tensors: Mapping[str, NDArray[Any]]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.digest()
