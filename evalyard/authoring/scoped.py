"""The assertions that `t`, a session and a turn share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Literal, get_args

from evalyard.authoring.handle import Handle
from evalyard.authoring.judging import Judge
from evalyard.authoring.recorder import Recorder
from evalyard.authoring.replies import EVENTS
from evalyard.model.events import Event
from evalyard.model.evidence import CallStatus
from evalyard.scoring import arguments, rules
from evalyard.scoring.arguments import Needle
from evalyard.scoring.grade import Grade, Graded, truth
from evalyard.scoring.matchers import apply
from evalyard.scoring.transcript import Scope
from evalyard.scoring.values import snapshot

SubagentStatus = Literal["completed", "failed", "pending"]


class Scoped(ABC):
    """Each assertion is a gate that scores 0 or 1. One that claims absence needs full evidence."""

    _recorder: Recorder

    @abstractmethod
    def _scope(self) -> Scope:
        """The receiver's evidence as it stands."""

    def _assert(self, name: str, rule: Callable[[Scope], Graded]) -> Handle:
        scope = self._scope()
        return self._recorder.record(name, lambda: rule(scope))

    @property
    def judge(self) -> Judge:
        """Assertions that a model grades. They are soft, with no threshold."""
        return Judge(self._recorder, self._scope)

    def succeeded(self) -> Handle:
        """There is a turn, none failed, and no session is left waiting."""
        return self._assert("succeeded", rules.succeeded)

    def parked(self) -> Handle:
        """Some session is waiting for input, and no session's latest turn failed."""
        return self._assert("parked", rules.parked)

    def message_includes(self, token: Needle) -> Handle:
        """Asserts that the assistant's messages contain some text.

        Args:
            token: A string, or a compiled pattern to search for.
        """
        arguments.needle(token, "message_includes")
        return self._assert("message_includes", lambda scope: rules.message_includes(scope, token))

    def called_tool(
        self,
        name: str,
        *,
        input: Any = None,
        status: CallStatus | None = None,
        count: int | None = None,
    ) -> Handle:
        """Asserts that a tool call meets every condition.

        Args:
            name: The tool's own name or its canonical one, such as `"shell"`.
            input: What the call's input must match. A dict lists only the keys that matter. A value
                may be a compiled pattern, a function or a matcher.
            status: How the call ended.
            count: Exactly how many calls must fit. Default: at least one.
        """
        return self._called_tool("called_tool", name, input, status, count)

    def not_called_tool(
        self, name: str, *, input: Any = None, status: CallStatus | None = None
    ) -> Handle:
        """Asserts that no tool call meets the conditions. It needs turns that list every call.

        Args:
            name: The tool's own name or its canonical one.
            input: Forbids only the calls whose input matches, as in `called_tool`.
            status: Forbids only the calls that ended in this way.
        """
        return self._called_tool("not_called_tool", name, input, status, 0)

    def loaded_skill(self, skill: str) -> Handle:
        """Asserts that the agent called `load_skill` for a skill.

        Args:
            skill: The skill's name.
        """
        input = {"skill": arguments.needle(skill, "loaded_skill")}
        return self._called_tool("loaded_skill", "load_skill", input, None, None)

    def _called_tool(
        self, caller: str, name: str, input: Any, status: str | None, count: int | None
    ) -> Handle:
        _check_call(caller, name, status, get_args(CallStatus), count)
        wanted = rules.Wanted(name, snapshot(input), status)
        return self._assert(caller, lambda scope: rules.called(scope, scope.calls, wanted, count))

    def called_subagent(
        self,
        name: str,
        *,
        status: SubagentStatus | None = None,
        remote_url: Needle | None = None,
        count: int | None = None,
    ) -> Handle:
        """Asserts that a call of a subagent meets every condition.

        Args:
            name: The subagent's name.
            status: How the call ended.
            remote_url: Its address, as an exact string or a compiled pattern.
            count: Exactly how many calls must fit. Default: at least one.
        """
        caller = "called_subagent"
        _check_call(caller, name, status, get_args(SubagentStatus), count)
        wanted = rules.Wanted(name, None, status, arguments.optional_needle(remote_url, caller))
        return self._assert(caller, lambda s: rules.called(s, s.subagents, wanted, count))

    def tool_order(self, names: Iterable[str]) -> Handle:
        """Asserts that tools were called in an order. Other calls may lie between them.

        Args:
            names: The tools' own or canonical names.
        """
        order = arguments.texts(names, "tool_order", "tool names")
        return self._assert("tool_order", lambda scope: rules.tool_order(scope, order))

    def used_no_tools(self) -> Handle:
        """There are no tool calls."""
        return self._assert("used_no_tools", lambda scope: rules.max_tool_calls(scope, 0))

    def max_tool_calls(self, n: int) -> Handle:
        """There are at most `n` tool calls."""
        arguments.count(n, "max_tool_calls")
        return self._assert("max_tool_calls", lambda scope: rules.max_tool_calls(scope, n))

    def no_failed_actions(self) -> Handle:
        """No tool or subagent call failed. A rejected or pending one is no failure."""
        return self._assert("no_failed_actions", rules.no_failed_actions)

    def event(self, type: str, *, count: int | None = None) -> Handle:
        """Asserts that an event occurs.

        Args:
            type: The event's type, such as `"compaction"`.
            count: Exactly how often. Default: at least once.
        """
        return self._event("event", type, count)

    def not_event(self, type: str) -> Handle:
        """Asserts that an event never occurs.

        Args:
            type: The event's type, such as `"error"`.
        """
        return self._event("not_event", type, 0)

    def _event(self, caller: str, type: str, count: int | None) -> Handle:
        arguments.one_of(type, EVENTS, caller, "an event type")
        if count is not None:
            arguments.count(count, f"{caller}(count=)")

        def rule(scope: Scope) -> Grade:
            grade = rules.event(scope, type, count)
            if type == "error" and grade.score:
                self._recorder.gaps.expect(scope.turns)
            return grade

        return self._assert(caller, rule)

    def event_order(self, types: Iterable[str]) -> Handle:
        """Asserts that events occur in an order. Other events may lie between them.

        Args:
            types: The events' types.
        """
        order = arguments.texts(types, "event_order", "event types")
        for type in order:
            arguments.one_of(type, EVENTS, "event_order", "event types")
        return self._assert("event_order", lambda scope: rules.event_order(scope, order))

    def events_satisfy(self, label: str, predicate: Callable[[list[Event]], Any]) -> Handle:
        """Asserts a rule of your own on the events.

        Args:
            label: The assertion's name in the results.
            predicate: Takes the list of events, and returns whether the rule holds.
        """
        arguments.text(label, "events_satisfy", "a label, then a predicate")
        arguments.function(predicate, "events_satisfy")

        def rule(scope: Scope) -> Graded:
            why_not = f"the predicate is false for the events of {scope.label}"

            def grade(held: Any) -> Grade:
                return Grade.of(truth(held), why_not, presumed=scope.has_failed_turn)

            return apply(predicate, list(scope.events), grade)

        return self._assert(label, rule)

    def max_tokens(self, n: int) -> Handle:
        """Input plus output tokens are at most `n`. Cache tokens are not counted."""
        arguments.amount(n, "max_tokens")
        return self._assert("max_tokens", lambda scope: rules.max_tokens(scope, n))

    def max_cost(self, usd: float) -> Handle:
        """The cost, billed or estimated, is at most `usd`."""
        arguments.amount(usd, "max_cost")
        return self._assert("max_cost", lambda scope: rules.max_cost(scope, usd))


def _check_call(
    caller: str, name: str, status: str | None, statuses: tuple[str, ...], count: int | None
) -> None:
    arguments.text(name, caller, "one name")
    if status is not None:
        arguments.one_of(status, statuses, caller, "a status")
    if count is not None:
        arguments.count(count, f"{caller}(count=)")
