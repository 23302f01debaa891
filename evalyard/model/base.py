"""The two kinds of model: what users hand in, and what Evalyard stores."""

from pydantic import BaseModel, ConfigDict


class InputModel(BaseModel):
    """Written by a user or an adapter, so an unknown field is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class StoredModel(BaseModel):
    """Read back from the store, where a later release may have added fields."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)
