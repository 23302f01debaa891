"""What the options of the built-in backends have in common."""

from typing import Annotated

from pydantic import AfterValidator, Field

from evalyard.model.base import InputModel
from evalyard.runtime.digest import digest
from evalyard.sandboxes.commands import checked_env
from evalyard.sandboxes.protocol import Order


def _a_name(name: str) -> str:
    checked_env({name: ""})
    return name


# Checked entry by entry, so that the message about one shows no other's value.
Variables = dict[Annotated[str, AfterValidator(_a_name)], Annotated[str, Field(pattern="^[^\0]*$")]]


class Options(InputModel):
    """A backend, which is nothing but its options."""

    env: Annotated[Variables, Field(repr=False)]

    def describe(self) -> str:
        return f"{self!r} env={digest(repr(sorted(self.env.items())))}"

    def describe_saved(self) -> str:
        """What a saved machine is made from, besides its base image and the scripts."""
        return f"{self!r} PATH={self.env.get('PATH')}"

    def env_for(self, order: Order) -> dict[str, str]:
        """A machine that will be saved gets only `PATH`, since the rest may be credentials."""
        return {name: self.env[name] for name in self.env if name == "PATH" or not order.saving}

    def __hash__(self) -> int:
        return hash(repr(self))
