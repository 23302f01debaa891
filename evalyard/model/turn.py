"""What goes to an agent and what comes back."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, Self

from pydantic import model_validator

from evalyard.model.base import InputModel
from evalyard.model.errors import AuthoringError
from evalyard.model.events import Event, InputRequest
from evalyard.model.usage import Usage

TurnStatus = Literal["completed", "failed", "waiting"]


class InputFile(InputModel):
    filename: str | None = None
    mime_type: str
    data_base64: str

    @property
    def data_url(self) -> str:
        return f"data:{self.mime_type};base64,{self.data_base64}"


class InputResponse(InputModel):
    request_id: str
    option_id: str | None = None
    text: str | None = None

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if (self.option_id is None) == (self.text is None):
            raise ValueError("give exactly one of option_id and text")
        return self


class TurnInput(InputModel):
    """`responses` is present only on a turn that answers the agent's requests."""

    text: str
    files: tuple[InputFile, ...] | None = None
    responses: tuple[InputResponse, ...] | None = None


class Turn(InputModel):
    """One response of an agent. It lists only its own events, in the order they occurred.

    `events_complete=True` promises that they are everything the agent did.
    """

    status: TurnStatus = "completed"
    events: tuple[Event, ...] = ()
    data: Any = None
    usage: Usage | None = None
    events_complete: bool | None = None


@dataclass(frozen=True)
class Answer:
    """An answer to one particular request: an offered option, or free text."""

    request: InputRequest
    _: KW_ONLY
    option_id: str | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        if (self.option_id is None) == (self.text is None):
            raise AuthoringError("Answer takes exactly one of option_id= and text=.")
