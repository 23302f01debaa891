"""How each scoped assertion grades its scope, and what it says when it fails."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any, TypeVar

from evalyard.model.evidence import ToolCall, TurnRecord
from evalyard.model.usage import Usage
from evalyard.runtime.secrets import clip
from evalyard.scoring.arguments import Needle
from evalyard.scoring.calls import UNKNOWN
from evalyard.scoring.display import list_calls, plural, show, show_call
from evalyard.scoring.evidence import unverifiable, unviolated, within_limit
from evalyard.scoring.grade import PASSED, Grade
from evalyard.scoring.input_patterns import fits
from evalyard.scoring.text_search import found, text_fits
from evalyard.scoring.transcript import Scope
from evalyard.scoring.turns import last_error

T = TypeVar("T")
_MAX_COMPARED = 50


@dataclass(frozen=True)
class Wanted:
    """The conditions on a call. `None` sets none."""

    name: str
    input: Any = None
    status: str | None = None
    remote_url: Needle | None = None

    def accepts(self, call: ToolCall) -> bool:
        return (
            _is_named(call, self.name)
            and self.status in (None, call.status)
            and text_fits(self.remote_url, getattr(call, "remote_url", None))
            and (self.input is None or fits(self.input, call.input))
        )

    def lacks(self, call: ToolCall) -> str | None:
        """The part of the call that was not reported, if the call may meet the conditions."""
        if self.status not in (None, call.status):
            return None
        if call.name == UNKNOWN:
            return "a result whose call was not reported"
        if not _is_named(call, self.name) or self.input is None:
            return None
        if call.input is None:
            return f"a call of {call.name} whose input was not reported"
        if isinstance(self.input, Mapping) and isinstance(call.input, str):
            return f"a call of {call.name} whose input is text, not a dict. Is it unparsed JSON?"
        return None

    def closest(self, calls: Sequence[ToolCall]) -> str:
        """The call that looks most like this one, showing whatever has a condition on it."""
        wanted = show_call(self.name, self.input)
        call = max(
            calls[:_MAX_COMPARED],
            key=lambda call: SequenceMatcher(None, wanted, _spelt(call)).ratio(),
        )
        url = f" at {getattr(call, 'remote_url', None)}" if self.remote_url else ""
        return _spelt(call) + url + (f", which is {call.status}" if self.status else "")


def succeeded(scope: Scope) -> Grade:
    waiting = [record for record in scope.latest_turns if record.turn.status == "waiting"]
    if failure := _failure(scope, scope.turns):
        return Grade(0.0, failure)
    return Grade(0.0, f"turn {waiting[0].index + 1} is waiting for input") if waiting else PASSED


def parked(scope: Scope) -> Grade:
    if failure := _failure(scope, scope.latest_turns):
        return Grade(0.0, failure)
    waiting = any(record.turn.status == "waiting" for record in scope.latest_turns)
    return Grade.of(waiting, f"{scope.label} is not waiting for input")


def _failure(scope: Scope, records: Sequence[TurnRecord]) -> str | None:
    for record in records:
        if record.turn.status == "failed":
            return f"turn {record.index + 1} failed: {last_error(record.turn)}"
    return None if records else f"{scope.label} has no turn"


def message_includes(scope: Scope, token: Needle) -> Grade:
    said = [message.text for message in scope.messages if message.role == "assistant"]
    if not said:
        return Grade(0.0, f"there is no assistant message in {scope.label}")
    text = "\n".join(said)
    if found(token, text):
        return PASSED
    return Grade(0.0, f"{show(token)} is not in {scope.label}; the agent said {show(text)}", text)


def called(scope: Scope, calls: Sequence[ToolCall], wanted: Wanted, count: int | None) -> Grade:
    matching = [call for call in calls if wanted.accepts(call)]
    if wanted.status in ("completed", "failed"):
        unsure = [c for c in calls if c.may_have_failed and replace(wanted, status=None).accepts(c)]
        sure = sum(not call.may_have_failed for call in matching)
        if unsure and sure <= (count or 0):
            return _unknown_ending(unsure[0])
    if count == 0:
        for call in () if matching else calls:
            if part := wanted.lacks(call):
                return unverifiable(f"turn {call.turn + 1} has {part}")
        return none_of(scope, matching, "a matching call was made")
    if matching and count in (None, len(matching)):
        partial = [record for record in scope.turns if record.turn.events_complete is False]
        if count and partial:
            return unverifiable(f"turn {partial[0].index + 1} may have made calls that it omits")
        return PASSED
    named = [call for call in calls if _is_named(call, wanted.name)]
    if matching:
        detail = f"{plural(len(matching), 'matching call')} in {scope.label}, not {count}"
    elif named:
        detail = f"no matching call in {scope.label}; closest was {wanted.closest(named)}"
    else:
        detail = f"no matching call in {scope.label}; {_made(scope, calls)}"
    return Grade(0.0, detail, list_calls(named or calls))


def none_of(scope: Scope, violations: Sequence[ToolCall], complaint: str) -> Grade:
    """Grades a claim that there are no such calls, under the evidence rule."""
    if not violations:
        return unviolated(scope)
    return Grade(
        0.0, f"{complaint} in {scope.label}: {_listed(violations)}", list_calls(violations)
    )


def max_tool_calls(scope: Scope, most: int) -> Grade:
    made = len(scope.calls)
    complaint = f"{plural(made, 'tool call')} (limit {most})" if most else plural(made, "tool call")
    return none_of(scope, scope.calls if made > most else (), complaint)


def no_failed_actions(scope: Scope) -> Grade:
    failed = [call for call in (*scope.calls, *scope.subagents) if call.status == "failed"]
    if not failed and (unsure := [call for call in scope.calls if call.may_have_failed]):
        return _unknown_ending(unsure[0])
    return none_of(scope, failed, f"{plural(len(failed), 'call')} failed")


def _unknown_ending(call: ToolCall) -> Grade:
    return unverifiable(
        f"turn {call.turn + 1} does not say whether {call.name} failed. Check its `output` in "
        "`turn.tool_calls`, or have the agent return a turn that says so, such as a converter's"
    )


def tool_order(scope: Scope, names: Sequence[str]) -> Grade:
    if (gap := _break_in_order(names, scope.calls, _is_named)) is None:
        return PASSED
    detail = f"no call of {gap} in {scope.label}; {_made(scope, scope.calls)}"
    return Grade(0.0, detail, list_calls(scope.calls))


def event(scope: Scope, type: str, count: int | None) -> Grade:
    types = [event.type for event in scope.events]
    seen = sum(found == type for found in types)
    if count == seen == 0:
        return unviolated(scope)
    if seen and count in (None, seen):
        return PASSED
    expected = "" if count is None else f", not {count}"
    return Grade(
        0.0, f"{plural(seen, f'{type} event')} in {scope.label}{expected}", ", ".join(types)
    )


def event_order(scope: Scope, types: Sequence[str]) -> Grade:
    seen: list[str] = [event.type for event in scope.events]
    if (gap := _break_in_order(types, seen, str.__eq__)) is None:
        return PASSED
    listed = ", ".join(seen) or "none"
    return Grade(0.0, f"no {gap} in {scope.label}; its events are {clip(listed, 300)}", listed)


def max_tokens(scope: Scope, most: float) -> Grade:
    used = sum(tokens or 0 for tokens in _tokens(scope.usage))
    if used > most:
        return Grade(0.0, f"{scope.label} used {used:,} tokens (limit {most:,})")
    gap = "has unknown usage. Have the adapter return usage=Usage(input_tokens=, output_tokens=)"
    return within_limit(scope, lambda record: None not in _tokens(record.turn.usage), gap)


def max_cost(scope: Scope, most: float) -> Grade:
    # Rounded, so that 0.1 + 0.2 is within a limit of 0.3.
    spent = round(scope.cost_usd or 0, 12)
    if spent > most:
        return Grade(0.0, f"{scope.label} cost ${spent:g} (limit ${most:g})")
    gap = (
        "has an unknown cost. It needs Usage(cost_usd=) from the adapter, or token usage and "
        "a model with a price: see define_config(pricing=)"
    )
    return within_limit(scope, lambda record: record.cost_usd is not None, gap)


def _tokens(usage: Usage | None) -> tuple[int | None, ...]:
    return (None,) if usage is None else (usage.input_tokens, usage.output_tokens)


def _is_named(call: ToolCall, name: str) -> bool:
    return name in (call.name, call.tool)


def _break_in_order(
    names: Sequence[str], items: Sequence[T], is_named: Callable[[T, str], bool]
) -> str | None:
    """The first name that keeps the names from being a subsequence of the items."""
    rest = iter(items)
    for position, name in enumerate(names):
        if not any(is_named(item, name) for item in rest):
            return f"{name} after {names[position - 1]}" if position else name
    return None


def _spelt(call: ToolCall) -> str:
    return show_call(call.name, call.input)


def _listed(calls: Sequence[ToolCall]) -> str:
    more = f" and {len(calls) - 5} more" if len(calls) > 5 else ""
    return ", ".join(clip(_spelt(call), 120) for call in calls[:5]) + more


def _made(scope: Scope, calls: Sequence[ToolCall]) -> str:
    if calls:
        return f"the calls were {_listed(calls)}"
    if scope.turns and unviolated(scope).unverified:
        return "the adapter reported no calls"
    return "there were no calls"
