"""The base of settings and request models: frozen, with no unknown keys and no inf or NaN."""

from pydantic import BaseModel, ConfigDict


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
