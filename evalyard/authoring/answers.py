"""Human in the loop: finding a pending request, and pairing answers with requests."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evalyard.model.errors import AuthoringError, did_you_mean
from evalyard.model.events import InputRequest
from evalyard.model.turn import Answer, InputResponse, TurnInput
from evalyard.scoring import arguments
from evalyard.scoring.arguments import Needle
from evalyard.scoring.display import plural, show
from evalyard.scoring.input_patterns import fits
from evalyard.scoring.text_search import text_fits


@dataclass(frozen=True)
class RequestFilter:
    """`None` sets no condition."""

    texts: dict[str, Needle | None]
    input: Any
    option_ids: Sequence[str]

    def accepts(self, request: InputRequest) -> bool:
        return (
            all(text_fits(wanted, getattr(request, field)) for field, wanted in self.texts.items())
            and set(self.option_ids) <= set(_offered(request))
            and (self.input is None or fits(self.input, request.input))
        )


def why_not_one(pending: Sequence[InputRequest], fitting: Sequence[InputRequest]) -> str:
    if not pending:
        return "no request is pending"
    listed = "; ".join(map(_show_request, fitting or pending))
    if fitting:
        return f"{len(fitting)} pending requests fit, not one: {listed}"
    return f"no pending request fits; pending: {listed}"


def answering(pending: Sequence[InputRequest], answers: Sequence[str | Answer]) -> TurnInput:
    """The turn that gives these answers. Strings go to the requests that no `Answer` names."""
    if not pending:
        raise AuthoringError(
            "respond: no request is pending in this session. Only a `waiting` turn leaves any, "
            "and every send clears them."
        )
    if not answers:
        raise AuthoringError("respond needs at least one answer.")
    for answer in answers:
        if not isinstance(answer, str | Answer):
            arguments.refuse("respond", "strings or Answer(...)", answer)
    responses = [_response(answer, pending) for answer in _paired(pending, answers)]
    if len({response.request_id for response in responses}) < len(responses):
        raise AuthoringError("respond: one request is answered twice.")
    text = "\n".join(response.option_id or response.text or "" for response in responses)
    return TurnInput(text=text, responses=tuple(responses))


def _paired(pending: Sequence[InputRequest], answers: Sequence[str | Answer]) -> list[Answer]:
    strings = [answer for answer in answers if isinstance(answer, str)]
    named = [answer.request for answer in answers if isinstance(answer, Answer)]
    free = [request for request in pending if request not in named]
    if len(free) == 1 and len(strings) > 1:
        rest = [answer for answer in answers if isinstance(answer, Answer)]
        return [*rest, Answer(free[0], text="\n".join(strings))]
    if strings and len(strings) != len(free):
        raise AuthoringError(
            f"respond: {plural(len(strings), 'answer')} cannot be paired with "
            f"{plural(len(free), 'pending request')}. Give one for each, or name the request "
            "with Answer(request, ...)."
        )
    requests = iter(free)
    return [_as_answer(next(requests), one) if isinstance(one, str) else one for one in answers]


def _as_answer(request: InputRequest, text: str) -> Answer:
    return (
        Answer(request, option_id=text) if text in _offered(request) else Answer(request, text=text)
    )


def _response(answer: Answer, pending: Sequence[InputRequest]) -> InputResponse:
    request, option = answer.request, answer.option_id
    if not isinstance(request, InputRequest):
        arguments.refuse("Answer", "a request from require_input_request", request)
    if not request.id:
        raise AuthoringError(
            f"respond: the request ({_show_request(request)}) has no id, so it cannot be "
            "answered. Have the adapter give it one."
        )
    if request not in pending:
        raise AuthoringError(f"respond: the request {request.id!r} is no longer pending here.")
    if option is not None and option not in (offered := _offered(request)):
        raise AuthoringError(
            f"respond: the request {request.id!r} does not offer the option {option!r}, only "
            f"{offered or 'free text'}.{did_you_mean(str(option), offered)}"
        )
    return InputResponse(request_id=request.id, option_id=option, text=answer.text)


def _offered(request: InputRequest) -> list[str]:
    return [option.id for option in request.options or ()]


def _show_request(request: InputRequest) -> str:
    fields = {**dict(request), "options": _offered(request) or None}
    return ", ".join(f"{name}={show(value)}" for name, value in fields.items() if value is not None)
