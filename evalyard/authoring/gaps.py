"""What the agent left unsaid without the test noticing. A presumed pass cannot rest on it."""

from collections.abc import Container, Iterable

from evalyard.model.evidence import TurnRecord
from evalyard.scoring.turns import is_empty, last_error, last_message

Gap = tuple[str, int]


class Gaps:
    def __init__(self) -> None:
        self.open: dict[Gap, str] = {}
        """What to say of each failed or empty turn that is not allowed, and each silent session."""
        self._allowed: set[int] = set()
        self._empty_in_sandbox: list[TurnRecord] = []

    def add_turn(self, record: TurnRecord, *, in_sandbox: bool) -> None:
        if in_sandbox and is_empty(record.turn):
            self._empty_in_sandbox.append(record)
        self.open.pop(("session", record.session), None)
        if record.turn.status == "failed":
            self.open["turn", record.index] = (
                f"turn {record.index + 1} failed ({last_error(record.turn)}). If the eval allows "
                'for that, have it call turn.allow_failure() or assert event("error")'
            )

    def message_of(self, record: TurnRecord) -> str:
        """The turn's message, which the test is reading. One with nothing in it proves nothing."""
        if is_empty(record.turn) and record.index not in self._allowed:
            self.open["turn", record.index] = (
                f"the test read the reply of turn {record.index + 1}, in which the agent said and "
                "did nothing. If the eval allows for that, have it call turn.allow_failure()"
            )
        return last_message(record.turn)

    def add_silence(self, session: int) -> None:
        self.open["session", session] = (
            f"the test read the reply of session {session + 1}, which has no turn"
        )

    def expect(self, records: Iterable[TurnRecord]) -> None:
        """The test allows for the failure of these turns."""
        for record in records:
            self._allowed.add(record.index)
            self.open.pop(("turn", record.index), None)

    def excuse_silent_work(self) -> None:
        """An agent that changed files in its sandbox has acted, even if it reported nothing."""
        self.expect(self._empty_in_sandbox)

    def first(self, among: Container[Gap] | None) -> str | None:
        return next((why for gap, why in self.open.items() if among is None or gap in among), None)
