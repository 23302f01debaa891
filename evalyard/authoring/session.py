"""One line of conversation with the agent."""

from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalyard.adapters.context import AgentContext
from evalyard.authoring.answers import RequestFilter, answering, why_not_one
from evalyard.authoring.driver import Driver, Sender, User
from evalyard.authoring.files import attachment
from evalyard.authoring.locations import SourceLocation, here
from evalyard.authoring.scoped import Scoped
from evalyard.authoring.signals import StopTest
from evalyard.authoring.turn_view import TurnView
from evalyard.model.checking import explain
from evalyard.model.errors import AuthoringError
from evalyard.model.events import Event, InputRequest
from evalyard.model.evidence import TurnRecord
from evalyard.model.turn import Answer, Turn, TurnInput
from evalyard.model.usage import Usage
from evalyard.scoring import arguments
from evalyard.scoring.arguments import Needle
from evalyard.scoring.grade import Grade
from evalyard.scoring.transcript import Scope
from evalyard.scoring.turns import pending_requests

Sending = Coroutine[Any, Any, TurnView]
_NO_TURN = Turn()


class Session(Scoped):
    """One conversation with the agent. An assertion covers its events so far."""

    def __init__(self, driver: Driver, ctx: AgentContext) -> None:
        self._driver = driver
        self._recorder = driver.recorder
        self._ctx = ctx
        self._number = next(driver.session_numbers)
        self._lock = driver.session_lock()

    def _scope(self) -> Scope:
        return self._driver.transcript.scope(self._number)

    def _latest(self) -> Turn:
        record = self._latest_record()
        return record.turn if record else _NO_TURN

    def _latest_record(self) -> TurnRecord | None:
        records = reversed(self._driver.transcript.turns)
        return next((one for one in records if one.session == self._number), None)

    @property
    def reply(self) -> str:
        """The latest turn's message, never an earlier turn's."""
        if record := self._latest_record():
            return self._recorder.gaps.message_of(record)
        self._recorder.gaps.add_silence(self._number)
        return ""

    @property
    def session_id(self) -> str | None:
        """The id that the adapter captured."""
        return self._ctx.session.id

    @property
    def events(self) -> list[Event]:
        """Everything in this session so far, the user's messages included."""
        return list(self._scope().events)

    @property
    def usage(self) -> Usage:
        """The tokens and the billed cost of this session so far."""
        return self._scope().usage

    def send(
        self, input: str | TurnInput | Mapping[str, Any], *, timeout: float | None = None
    ) -> Sending:
        """Sends one message. Await it for the agent's turn, which may be a `failed` one.

        Args:
            input: The text, or a `TurnInput` or mapping with `text` and `files`.
            timeout: Seconds after which the turn is cut short and returned.
        """
        if timeout is not None:
            arguments.amount(timeout, "send(timeout=)")
        message = _as_input(input)
        return self._tracked("send", lambda: message, timeout)

    def send_file(self, path: str | Path, text: str = "") -> Sending:
        """Sends a message with one attachment. Await it for the agent's turn.

        Args:
            path: The file, from the project root. It may hold up to 100 MiB.
            text: The message that goes with it.
        """
        message = _as_input({"text": text, "files": [attachment(path)]})
        return self._tracked("send_file", lambda: message)

    def require_input_request(
        self,
        *,
        id: Needle | None = None,
        prompt: Needle | None = None,
        display: Needle | None = None,
        action: Needle | None = None,
        input: Any = None,
        option_ids: Iterable[str] | None = None,
    ) -> InputRequest:
        """A gate: returns the one pending request that fits, or stops the test as `failed`.

        Each filter on text is an exact string or a compiled pattern.

        Args:
            id: The request's id.
            prompt: The question that it asks.
            display: Its `display` text.
            action: The tool that awaits approval.
            input: That tool's input, matched as in `called_tool`.
            option_ids: The ids of options that it must offer.
        """
        name = "require_input_request"
        texts = {"id": id, "prompt": prompt, "display": display, "action": action}
        wanted = RequestFilter(
            {field: arguments.optional_needle(text, name) for field, text in texts.items()},
            input,
            arguments.texts(option_ids, name, "option ids") if option_ids else (),
        )
        pending = pending_requests(self._latest())
        fitting: list[InputRequest] = []

        def grader() -> Grade:
            fitting[:] = [request for request in pending if wanted.accepts(request)]
            return Grade.of(len(fitting) == 1, why_not_one(pending, fitting))

        self._recorder.record(name, grader)
        if len(fitting) != 1:
            raise StopTest
        return fitting[0]

    def respond(self, *answers: str | Answer) -> Sending:
        """Answers the pending requests. Await it for the agent's next turn.

        Args:
            *answers: Strings, which pair with the requests in order, or `Answer`s, which name
                theirs. A string that is an option's id selects it, and any other is free text.
        """
        return self._answer("respond", lambda pending: answers)

    def respond_all(self, option_id: str) -> Sending:
        """Gives every pending request one answer. Await it for the agent's next turn.

        Args:
            option_id: The option to select, such as `"approve"`.
        """
        return self._answer(
            "respond_all", lambda pending: [Answer(one, option_id=option_id) for one in pending]
        )

    def converse(self, user: User, *, max_turns: int = 10) -> Coroutine[Any, Any, list[TurnView]]:
        """Lets a simulated user talk until it is done, or a turn fails or waits for input.

        Args:
            user: What `simulated_user(goal)` returns.
            max_turns: The most messages that the user may send.
        """
        if not callable(getattr(user, "next", None)):
            arguments.refuse("converse", "a user, such as simulated_user(goal)", user)
        arguments.count(max_turns, "converse(max_turns=)", least=1)
        return self._recorder.track("converse", self._converse(user, max_turns, here()))

    async def _converse(self, user: User, max_turns: int, place: SourceLocation) -> list[TurnView]:
        identity = repr((user, max_turns, len(self._scope().turns)))
        sender = Sender(self._number, self._ctx, place.loc, sha256(identity.encode()).hexdigest())
        turns: list[TurnView] = []
        while len(turns) < max_turns and (not turns or turns[-1]._turn.status == "completed"):
            text = await self._driver.hear(user, sender, opening=not turns)
            if text is None:
                break
            turns.append(await self._send(partial(TurnInput, text=text), sender))
        return turns

    def _answer(
        self, name: str, choose: Callable[[Sequence[InputRequest]], Sequence[str | Answer]]
    ) -> Sending:
        def compose() -> TurnInput:
            pending = pending_requests(self._latest())
            return answering(pending, choose(pending))

        return self._tracked(name, compose)

    def _tracked(
        self, name: str, compose: Callable[[], TurnInput], timeout: float | None = None
    ) -> Sending:
        sender = Sender(self._number, self._ctx, here().loc)
        return self._recorder.track(name, self._send(compose, sender, timeout))

    async def _send(
        self, compose: Callable[[], TurnInput], sender: Sender, timeout: float | None = None
    ) -> TurnView:
        # Composed under the lock, so that an answer is checked against what is pending by then.
        async with self._lock:
            scope = await self._driver.send(sender, compose(), timeout)
        self._recorder.gaps.add_turn(scope.turns[0], in_sandbox=self._ctx.sandbox is not None)
        return TurnView(self._recorder, scope)


def _as_input(input: Any) -> TurnInput:
    if isinstance(input, str):
        return TurnInput(text=input)
    if not isinstance(input, TurnInput | Mapping):
        arguments.refuse("send", "a string, or a message with text and files", input)
    try:
        return TurnInput.model_validate(input)
    except ValidationError as error:
        raise AuthoringError(f"send: {explain(error, TurnInput)}") from None
