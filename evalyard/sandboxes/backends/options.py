"""What the options of the built-in backends have in common."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, StrictStr, model_validator

from evalyard.model.base import InputModel
from evalyard.model.errors import UsageError
from evalyard.runtime.digest import digest
from evalyard.runtime.secrets import remember_variables
from evalyard.sandboxes.commands import checked_env
from evalyard.sandboxes.network.hosts import checked_host
from evalyard.sandboxes.protocol import Order


def _a_name(name: str) -> str:
    checked_env({name: ""})
    return name


# Checked entry by entry, so that the message about one shows no other's value.
Variables = dict[Annotated[str, AfterValidator(_a_name)], Annotated[str, Field(pattern="^[^\0]*$")]]


class Options(InputModel):
    """A backend, which is nothing but its options."""

    env: Annotated[Variables, Field(repr=False)]
    allow_hosts: Annotated[
        tuple[Annotated[StrictStr, AfterValidator(checked_host)], ...], Field(repr=False)
    ] = ()

    @model_validator(mode="before")
    @classmethod
    def _network_unless_hosts_are_named(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("network") is None:
            return fields | {"network": not fields.get("allow_hosts")}
        if fields["network"] and fields.get("allow_hosts"):
            raise UsageError(
                "allow_hosts= opens named hosts to a sandbox with no network, "
                f"but network={fields['network']!r} opens them all. Leave one of the two out."
            )
        return fields

    def model_post_init(self, context: Any) -> None:
        remember_variables(self.env)

    def describe(self) -> str:
        hosts = f" allow_hosts={sorted(self.allow_hosts)}" if self.allow_hosts else ""
        return f"{self!r} env={digest(repr(sorted(self.env.items())))}{hosts}"

    def describe_saved(self) -> str:
        """What a saved machine is made from, besides its base image and the scripts."""
        return f"{self!r} PATH={self.env.get('PATH')}"

    def env_for(self, order: Order) -> dict[str, str]:
        """A machine that will be saved gets only `PATH`, since the rest may be credentials."""
        return {name: self.env[name] for name in self.env if name == "PATH" or not order.saving}

    def __hash__(self) -> int:
        return hash(repr(self))
