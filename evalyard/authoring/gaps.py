"""What the agent left unsaid without the test noticing. A presumed pass cannot rest on it."""

from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Self

from evalyard.model.evidence import TurnRecord
from evalyard.scoring.turns import last_error

Gap = tuple[str, int]


class Gaps:
    def __init__(self) -> None:
        self.open: dict[Gap, str] = {}
        """What to say of each failed turn that was not expected, and of each silent session."""

    def add_turn(self, record: TurnRecord) -> None:
        self.open.pop(("session", record.session), None)
        if record.turn.status == "failed":
            self.open["turn", record.index] = (
                f"turn {record.index + 1} failed ({last_error(record.turn)}). If the eval allows "
                'for that, have it test turn.status == "failed" or assert event("error")'
            )

    def add_silence(self, session: int) -> None:
        self.open["session", session] = (
            f"the test read the reply of session {session + 1}, which has no turn"
        )

    def expect(self, records: Iterable[TurnRecord]) -> None:
        """The test allows for the failure of these turns."""
        for record in records:
            self.open.pop(("turn", record.index), None)

    def first(self, among: Container[Gap] | None) -> str | None:
        return next((why for gap, why in self.open.items() if among is None or gap in among), None)

    def status_of(self, record: TurnRecord) -> str:
        if record.turn.status != "failed":
            return record.turn.status
        return _Failed.watched(partial(self.expect, [record]))


class _Failed(str):
    """`"failed"`, which sees the test ask about it. Asking whether a turn waits does not count."""

    _asked: Callable[[], None]

    @classmethod
    def watched(cls, asked: Callable[[], None]) -> Self:
        status = cls("failed")
        status._asked = asked
        return status

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and str(other) in ("failed", "completed"):
            self._asked()
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
