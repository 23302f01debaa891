"""Turns what an adapter returned into a checked turn."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import ValidationError

from evalyard.authoring.signals import MalformedTurn
from evalyard.model.errors import did_you_mean
from evalyard.model.events import Event, Message
from evalyard.model.turn import Turn
from evalyard.scoring.display import show
from evalyard.scoring.tool_names import normalize_tool_name
from evalyard.scoring.turns import pending_requests
from evalyard.scoring.values import snapshot

EVENTS = {kind.model_fields["type"].default: kind for kind in get_args(get_args(Event)[0])}


def read_reply(reply: Any, prompt: str) -> Turn:
    """Raises `MalformedTurn`, or a `ValidationError` for `describe` to put into words."""
    if isinstance(reply, str):
        return Turn(events=(Message(role="assistant", text=reply),), events_complete=False)
    if not isinstance(reply, Turn | Mapping):
        raise MalformedTurn(f"it is {show(reply)}, not a Turn, a dict of its fields or a str.")
    turn = tidy(reply if isinstance(reply, Turn) else Turn.model_validate(dict(reply)), prompt)
    if turn.status == "waiting" and not pending_requests(turn):
        raise MalformedTurn("its status is 'waiting', but it has no input.requested event.")
    return turn


def tidy(turn: Turn, prompt: str) -> Turn:
    """Drops the prompt's echo, fills in canonical names, and copies what the adapter may reuse."""
    events = tuple(_own(event) for event in turn.events if not _is_echo(event, prompt))
    return turn.model_copy(update={"events": events, "data": snapshot(turn.data)})


def _is_echo(event: Event, prompt: str) -> bool:
    return event.type == "message" and event.role == "user" and event.text.strip() == prompt.strip()


def _own(event: Event) -> Event:
    if event.type == "action.called":
        tool = event.tool or normalize_tool_name(event.name)
        return event.model_copy(update={"tool": tool, "input": snapshot(event.input)})
    if event.type == "action.result" or event.type == "subagent.completed":
        return event.model_copy(update={"output": snapshot(event.output)})
    return snapshot(event) if event.type == "input.requested" else event


def describe(error: ValidationError) -> str:
    """The first thing wrong with a turn, naming the event's index and the field."""
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path, where, model = list(problem["loc"]), "", Turn
    if path[:1] == ["events"] and len(path) > 1:
        where, path = f"event {path[1]}", path[2:]
        if path:
            where, model = f"{where} ({path[0]})", EVENTS[path.pop(0)]
        where += ": "
    field = ".".join(map(str, path))
    match problem["type"]:
        case "extra_forbidden":
            return f"{where}unknown field {field!r}.{did_you_mean(field, model.model_fields)}"
        case "missing":
            return f"{where}the field {field!r} is required."
        case "union_tag_not_found":
            return f"{where}the field 'type' is required."
        case "union_tag_invalid":
            tag = problem["ctx"]["tag"]
            hint = did_you_mean(tag, EVENTS) or f" The types are {', '.join(EVENTS)}."
            return f"{where}the field 'type' is {tag!r}, which is no event type.{hint}"
    subject = f"the field {field!r}" if field else "it"
    return f"{where}{subject} is {show(problem['input'])}. {problem['msg']}."
