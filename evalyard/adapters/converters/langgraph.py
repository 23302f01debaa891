"""LangGraph's interrupts as requests for input."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from evalyard.adapters.converters.reading import plain
from evalyard.adapters.converters.turns import APPROVE, REJECT, approval
from evalyard.model.events import ActionCalled, InputRequest, InputRequested
from evalyard.runtime.fields import first, get


def interrupt_requests(
    interrupts: Iterable[Any], open_calls: list[ActionCalled]
) -> Iterator[tuple[InputRequested, str | None]]:
    """Each request, with the id of the tool call that it holds up, where that can be told."""
    for interrupt in interrupts:
        interrupt_id, value = get(interrupt, "id"), plain(get(interrupt, "value"))
        if get(value, "action_requests"):
            yield from _reviews(interrupt_id, value, open_calls)
            continue
        prompt = value if isinstance(value, str) else first(value, "question", "prompt", "message")
        prompt = prompt if isinstance(prompt, str) else json.dumps(value, ensure_ascii=False)
        if call := _held_up(value, open_calls):
            yield approval(interrupt_id, call.name, call.input, prompt), call.call_id
        else:
            request = InputRequest(id=interrupt_id, prompt=prompt, input=value)
            yield InputRequested(request=request), None


def _reviews(
    interrupt_id: str, value: Any, open_calls: list[ActionCalled]
) -> Iterator[tuple[InputRequested, str | None]]:
    """`HumanInTheLoopMiddleware` asks about several calls in one interrupt."""
    allowed = {one["action_name"]: one["allowed_decisions"] for one in value["review_configs"]}
    unclaimed = list(open_calls)
    for index, action in enumerate(value["action_requests"]):
        name, given = action["name"], action["args"]
        call = next((one for one in unclaimed if (one.name, one.input) == (name, given)), None)
        unclaimed = [one for one in unclaimed if one is not call]
        options = allowed.get(name, (APPROVE, REJECT))
        request = approval(
            f"{interrupt_id}:{index}", name, given, action.get("description"), options
        )
        yield request, call.call_id if call else None


def _held_up(value: Any, open_calls: list[ActionCalled]) -> ActionCalled | None:
    """The call that the value names, or the only one that is open."""
    name = first(value, "action", "tool", "name")
    candidates = [call for call in open_calls if call.name == name] or open_calls
    if len(candidates) > 1:
        candidates = [call for call in candidates if call.input == first(value, "args", "input")]
    return candidates[0] if len(candidates) == 1 else None
