"""What goes to an agent and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from evalyard.model.base import InputModel
from evalyard.model.errors import AuthoringError
from evalyard.model.events import Event, InputRequest
from evalyard.model.usage import Usage

TurnStatus = Literal["completed", "failed", "waiting"]


class InputFile(InputModel):
    """A file that is attached to a message.

    Args:
        filename: Its name, without a folder.
        mime_type: Such as `"image/png"`.
        data_base64: Its content, in Base64.
    """

    filename: str | None = None
    mime_type: str
    data_base64: str

    @property
    def data_url(self) -> str:
        """The file as a `data:` URL."""
        return f"data:{self.mime_type};base64,{self.data_base64}"


class InputResponse(InputModel):
    """The answer to one of an agent's requests. It has either an option or text.

    Args:
        request_id: The id of the `InputRequest`.
        option_id: The option that was selected.
        text: A free answer.
    """

    request_id: str
    option_id: str | None = None
    text: str | None = None

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if (self.option_id is None) == (self.text is None):
            raise ValueError("give exactly one of option_id and text")
        return self


class TurnInput(InputModel):
    """What an agent is sent for one turn.

    Args:
        text: The user's message.
        files: Its attachments, if it has any.
        responses: Answers to the agent's requests, only on a turn that gives some.
    """

    text: str
    files: tuple[InputFile, ...] | None = None
    responses: tuple[InputResponse, ...] | None = None


class Turn(InputModel):
    """One response of an agent.

    Args:
        status: `"failed"` if the agent gave up, and `"waiting"` if it paused for input.
        events: What it said and did in this turn alone, in order.
        data: Its structured output.
        usage: Its tokens and cost.
        events_complete: True promises that the events are everything that it did, so that
            assertions such as `not_called_tool` can pass.
    """

    status: TurnStatus = "completed"
    events: tuple[Event, ...] = ()
    data: Any = None
    usage: Usage | None = None
    events_complete: bool | None = None

    if TYPE_CHECKING:
        # Type checkers would otherwise demand a tuple, although a list and dicts are converted.
        def __init__(
            self,
            *,
            status: TurnStatus = "completed",
            events: Sequence[Event | Mapping[str, Any]] = (),
            data: Any = None,
            usage: Usage | Mapping[str, Any] | None = None,
            events_complete: bool | None = None,
        ) -> None: ...


@dataclass(frozen=True)
class Answer:
    """An answer to one particular request, for `t.respond`. It has either an option or text.

    Args:
        request: What `t.require_input_request` returned.
        option_id: The option to select.
        text: A free answer.
    """

    request: InputRequest
    _: KW_ONLY
    option_id: str | None = None
    text: str | None = None

    def __post_init__(self) -> None:
        if (self.option_id is None) == (self.text is None):
            raise AuthoringError("Answer takes exactly one of option_id= and text=.")
