"""A finished turn, as the test sees it."""

from typing import Any, Self

from evalyard.authoring.handle import Handle
from evalyard.authoring.recorder import Recorder
from evalyard.authoring.scoped import Scoped
from evalyard.authoring.signals import TurnFailed
from evalyard.model.events import Event
from evalyard.model.evidence import ToolCall
from evalyard.model.turn import TurnStatus
from evalyard.model.usage import Usage
from evalyard.scoring import matchers
from evalyard.scoring.matchers import Matcher
from evalyard.scoring.transcript import Scope
from evalyard.scoring.turns import last_error, last_message
from evalyard.scoring.values import snapshot


class TurnView(Scoped):
    """One response of the agent, as `send` returns it. Its assertions cover this turn alone."""

    def __init__(self, recorder: Recorder, scope: Scope) -> None:
        self._recorder = recorder
        self._evidence = scope
        self._turn = scope.turns[0].turn

    def _scope(self) -> Scope:
        return self._evidence

    @property
    def message(self) -> str:
        """The last assistant message that is not blank, or an empty string."""
        return self._recorder.gaps.message_of(self._evidence.turns[0])

    @property
    def data(self) -> Any:
        """The structured output."""
        return snapshot(self._turn.data)

    @property
    def status(self) -> TurnStatus:
        """`"completed"`, `"failed"` or `"waiting"`."""
        return self._turn.status

    @property
    def events(self) -> list[Event]:
        """What the agent said and did in this turn, in order."""
        return list(self._turn.events)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that this turn made, and earlier ones that it closed."""
        return list(self._evidence.calls)

    @property
    def usage(self) -> Usage | None:
        """This turn's tokens and billed cost, or `None` if the agent reported none."""
        return self._turn.usage

    def expect_ok(self) -> Self:
        """Returns the turn, unless it failed: then the attempt ends `errored`."""
        if self._turn.status == "failed":
            failure = f"{self._evidence.label.capitalize()} failed: {last_error(self._turn)}"
            self._recorder.abort(TurnFailed(failure))
        return self

    def allow_failure(self) -> Self:
        """Says that the eval allows for this turn to be failed or empty, and returns it.

        Without it, a check that such a turn alone could satisfy, such as `excludes`, cannot pass.
        """
        self._recorder.gaps.expect(self._evidence.turns)
        return self

    def output_equals(self, value: Any) -> Handle:
        """Asserts that `data` equals the `value`, under the rules of `equals`."""
        return self._output("output_equals", matchers.equals(value))

    def output_matches(self, schema: Any) -> Handle:
        """Asserts that `data` validates against the `schema`, under the rules of `matches`."""
        return self._output("output_matches", matchers.matches(schema))

    def _output(self, name: str, matcher: Matcher) -> Handle:
        return self._recorder.record(name, lambda: matcher.grade(self._turn.data))

    def __repr__(self) -> str:
        return f"<{self._evidence.label}, {self.status}: {last_message(self._turn)!r}>"
