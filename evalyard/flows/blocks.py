"""Prefect's Secret blocks as credentials. Prefect is imported only when one is asked for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from evalyard._prefect.blocks import watching_blocks
from evalyard.model.errors import UsageError
from evalyard.runtime import secrets


@contextmanager
def using_blocks() -> Iterator[None]:
    """Meanwhile a credential can be named by its block, and each block that is loaded is masked."""
    outer, secrets.read_block = secrets.read_block, cache(_read)
    try:
        with watching_blocks(_remember_secrets):
            yield
    finally:
        secrets.read_block = outer


def _read(name: str) -> str | None:
    from evalyard.flows.connection import use_server

    with use_server(by_run=True):
        import httpx
        from prefect import get_client
        from prefect.exceptions import ObjectNotFound

        try:
            with get_client(sync_client=True) as client:
                value = client.read_block_document_by_name(name, "secret").data["value"]
        except ObjectNotFound:
            return None
        except (httpx.HTTPError, RuntimeError) as error:
            raise UsageError(f"The Secret block {name} cannot be read: {error}") from None
    if isinstance(value, dict | list):
        raise UsageError(f"The Secret block {name} holds JSON, where one credential is needed.")
    with suppress(ValueError, TypeError):  # As `Secret.get` does, for text in quotes.
        value = parsed if isinstance(parsed := json.loads(value), str) else value
    return str(value)


def _remember_secrets(value: Any, *, secret: bool = False) -> None:
    """Finds a block's secret fields, also in the blocks that it holds."""
    from pydantic import BaseModel

    if hasattr(value, "get_secret_value"):
        inside = value.get_secret_value()
        if isinstance(inside, str):
            secrets.remember_password(inside.strip())
            with suppress(ValueError):
                inside = json.loads(inside)
        _remember_secrets(inside, secret=True)
    elif isinstance(value, BaseModel):
        _remember_secrets(vars(value))
    elif isinstance(value, dict | list):
        if secret and isinstance(value, dict):
            secrets.remember_variables(value)
        for item in value.values() if isinstance(value, dict) else value:
            _remember_secrets(item, secret=secret)
    elif secret and isinstance(value, str):
        secrets.remember(value)
        secrets.remember_address(value)
