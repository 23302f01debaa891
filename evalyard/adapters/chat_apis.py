"""The two OpenAI APIs that `chat_agent` speaks. Its history is always kept as chat messages."""

import re
from typing import TYPE_CHECKING, NamedTuple

from evalyard.adapters.converters.chat import from_chat_completion
from evalyard.adapters.converters.responses import from_responses
from evalyard.gateway.messages import Endpoint, Json
from evalyard.gateway.responses_api import ITEMS, points_to_responses, responses_body
from evalyard.model.errors import AgentError
from evalyard.model.turn import Turn

if TYPE_CHECKING:
    from evalyard.gateway.attempt import AttemptGateway

_REASONING_FIELDS = ("reasoning_content", "reasoning_details", "thinking_blocks", "extra_content")
_TOOLS_ONLY_ON_RESPONSES = re.compile(r"gpt-(5\.[6-9]|[6-9])")


class Step(NamedTuple):
    """One answer of the model."""

    turn: Turn
    with_calls: Json
    """Its message for the history, if its tool calls are going to be answered."""
    without_calls: Json


def starts_on_responses(endpoint: Endpoint, body: Json) -> bool:
    """Other servers offer the same models through chat completions, and may have nothing else."""
    return endpoint.shown.startswith("https://api.openai.com/") and _takes_no_tools(body)


def needs_responses(refusal: AgentError, body: Json) -> bool:
    """Whether a refusal of chat completions means that the Responses API would do."""
    message = str(refusal)
    bad_request = "answered 400" in message
    return points_to_responses(message) or (bad_request and _takes_no_tools(body))


def _takes_no_tools(body: Json) -> bool:
    return "tools" in body and bool(_TOOLS_ONLY_ON_RESPONSES.match(body.get("model", "")))


async def ask_chat(gateway: "AttemptGateway", endpoint: Endpoint, body: Json) -> Step:
    if body.get("stream"):
        body = {"stream_options": {"include_usage": True}, **body}
    call = await gateway.complete(endpoint, "/chat/completions", body, "agent")
    reply = call.good_reply()
    message = reply["choices"][0]["message"]
    whole = {key: value for key, value in message.items() if value is not None}
    reasoning = {key: whole[key] for key in _REASONING_FIELDS if key in whole}
    spoken = {"role": "assistant", "content": message.get("content") or "", **reasoning}
    turn = from_chat_completion(reply | {"usage": None})
    return Step(turn.model_copy(update={"usage": call.usage}), whole, spoken)


async def ask_responses(gateway: "AttemptGateway", endpoint: Endpoint, body: Json) -> Step:
    """Takes the same chat completions body as `ask_chat`."""
    call = await gateway.complete(endpoint, "/responses", responses_body(body), "agent")
    reply = call.good_reply()
    turn = from_responses(reply | {"usage": None})
    text = "\n".join(event.text for event in turn.events if event.type == "message")
    spoken = {"role": "assistant", "content": text}
    whole = spoken | {ITEMS: reply["output"]}
    # The API refuses a call that has no result, and reasoning that nothing follows.
    last = whole if turn.status == "completed" else spoken
    return Step(turn.model_copy(update={"usage": call.usage}), whole, last)
