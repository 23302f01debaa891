"""`gateway=True`: what an in-process agent did, read from its model calls."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import takewhile

from evalyard.adapters.context import AgentContext
from evalyard.adapters.converters import anthropic, gemini, responses
from evalyard.adapters.converters.chat import from_chat_completion, from_chat_messages
from evalyard.gateway import hook
from evalyard.gateway.attempt import CallScope
from evalyard.gateway.call import Call
from evalyard.gateway.errors import is_account_trouble
from evalyard.gateway.messages import Json
from evalyard.gateway.tokens import combined
from evalyard.model.errors import AgentError
from evalyard.model.events import ActionCalled, ActionResult, ErrorEvent, Event
from evalyard.model.turn import Turn
from evalyard.scoring.turns import last_error, last_message

_SAY_WHEN_A_TOOL_FAILED = ("anthropic", "gemini")
_UNANSWERED = object()
"""The key in a session's state of the tool calls that have no result yet."""


async def observe(
    send: Callable[[], Awaitable[Turn]], scope: CallScope, ctx: AgentContext, text: str
) -> Turn:
    """Runs one turn, with its model calls tied to `scope`, and adds what they show.

    If the provider failed the last call, that error is raised, whatever the agent made of it.
    """
    with hook.tied(scope, text) as tie:
        try:
            turn = await send()
            _abandon_open_calls(scope)
            _raise_trouble(tie, raised=False)
        except BaseException as error:
            _abandon_open_calls(scope)
            ctx.keep(_with_calls(ctx.take_kept() or Turn(), scope, ctx))
            if isinstance(error, Exception):
                _raise_trouble(tie, raised=True)
            raise
    turn = _with_calls(turn, scope, ctx)
    if turn.status == "completed" and (failure := _passed_on_failure(turn, scope.calls)):
        events = (*turn.events, ErrorEvent(message=failure))
        return turn.model_copy(update={"status": "failed", "events": events})
    return turn


def _passed_on_failure(turn: Turn, calls: list[Call]) -> str | None:
    """Why the model's last reply is not whole, if the agent gives it as its own answer."""
    if not calls or (last := _reply_turn(calls[-1])).status != "failed":
        return None
    return last_error(last) if last_message(last).strip() == last_message(turn).strip() else None


def _abandon_open_calls(scope: CallScope) -> None:
    for call in scope.calls:
        scope.gateway.abandon(call)


def _raise_trouble(tie: hook.Tie, *, raised: bool) -> None:
    calls = tie.scope.calls
    if tie.saw_stray and (raised or not calls):
        raise AgentError(hook.UNTIED)
    error = calls[-1].error if calls else None
    if error and (error.retryable or is_account_trouble(str(error), calls[-1].status)):
        raise error


def _with_calls(turn: Turn, scope: CallScope, ctx: AgentContext) -> Turn:
    """The agent's own turn with the usage of its calls and, unless it lists any, its tool calls."""
    calls = [call for call in scope.calls if call.error is None or call.usage]
    if not calls:
        return turn
    update: dict[str, object] = {"usage": combined(call.usage for call in calls)}
    if not any(isinstance(event, ActionCalled) for event in turn.events):
        unanswered = ctx.session.state.setdefault(_UNANSWERED, {})
        events = [event for call in scope.calls for event in _events(call, unanswered)]
        is_whole = all(call.reply and not call.fault for call in calls)
        seen = [event for event in events if event not in turn.events]
        update |= {"events": (*seen, *turn.events), "events_complete": is_whole}
    return turn.model_copy(update=update)


def _events(call: Call, unanswered: dict[str, list[str]]) -> Iterator[Event]:
    """The model's text is left out: what the agent returns is what it said.

    Calls of one reply that share an id are numbered, and take their results in order.
    """
    assert call.format is not None
    prompt = call.request.json.get(call.format.prompt_field)
    if isinstance(prompt, list) and any(unanswered.values()):
        for result in _latest_results(call.format.name, prompt):
            if ids := unanswered.get(result.call_id):
                yield result.model_copy(update={"call_id": ids.pop(0)})
    asked: dict[str, list[str]] = {}
    for event in _reply_turn(call).events:
        if isinstance(event, ActionCalled):
            ids = asked.setdefault(event.call_id, [])
            ids.append(f"{event.call_id}#{len(ids) + 1}" if ids else event.call_id)
            yield event.model_copy(update={"call_id": ids[-1]})
        elif isinstance(event, ActionResult):  # The provider ran the tool itself.
            asked.pop(event.call_id, None)
            yield event
        elif event.type in ("thinking", "compaction"):
            yield event
    unanswered.update(asked)


def _reply_turn(call: Call) -> Turn:
    if call.format is None or not call.reply or call.fault:
        return Turn()
    reply = call.reply | {"usage": None}
    match call.format.name:
        case "chat":
            return from_chat_completion(reply)
        case "responses":
            return responses.from_responses(reply)
        case "anthropic":
            return anthropic.from_anthropic_message(reply)
        case "gemini":
            return gemini.from_gemini(reply)
    return Turn()


def _latest_results(wire: str, prompt: list[Json]) -> list[ActionResult]:
    """The tools' results that follow the model's last message."""
    events: list[Event] = []
    for item in reversed(list(takewhile(_is_not_the_models, reversed(prompt)))):
        match wire:
            case "chat" if item.get("role") in ("tool", "function"):
                events += from_chat_messages([item]).events
            case "responses" if str(item.get("type")).endswith("_output"):
                events += responses.item_events(item)
            case "anthropic":
                events += anthropic.content_events(item["content"])
            case "gemini":
                events += gemini.content_events(item)
    results = [event for event in events if isinstance(event, ActionResult)]
    if wire in _SAY_WHEN_A_TOOL_FAILED:
        return results
    unsure = {"may_have_failed": True}
    return [one.model_copy(update=unsure) if one.status == "completed" else one for one in results]


def _is_not_the_models(item: object) -> bool:
    return isinstance(item, dict) and item.get("role") not in ("assistant", "model")
