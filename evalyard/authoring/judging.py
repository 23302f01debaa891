"""`t.judge`, `session.judge` and `turn.judge`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from evalyard.authoring.files import FileRef
from evalyard.authoring.handle import Handle
from evalyard.authoring.recorder import Recorder
from evalyard.model.errors import AuthoringError
from evalyard.model.evidence import Material
from evalyard.scoring import arguments
from evalyard.scoring.grade import Grade, Graded, Question, Weighted
from evalyard.scoring.material import default_material, file_material, given_material
from evalyard.scoring.scorers import built_in, weight_of
from evalyard.scoring.transcript import Scope
from evalyard.scoring.turns import last_message
from evalyard.scoring.values import snapshot

_DEFAULT: Any = object()


class Judge:
    """Asks a model about a session's conversation or a turn's message."""

    def __init__(self, recorder: Recorder, scope: Callable[[], Scope], late: bool = False) -> None:
        self._recorder = recorder
        self._scope = scope
        self._late = late

    @property
    def autoevals(self) -> Self:
        """The same judge, so that `t.judge.autoevals.closed_qa` is `t.judge.closed_qa`."""
        return self

    def closed_qa(
        self,
        criteria: str,
        on: Any = _DEFAULT,
        model: str | None = None,
        *,
        attachments: bool = True,
    ) -> Handle:
        """Scores 1 if the material meets the criteria, else 0.

        Args:
            criteria: What must hold, in plain words.
            on: Other material to judge, such as text or `t.sandbox.file(path)`.
            model: The judge's model, in place of the configured one.
            attachments: False leaves out the conversation's images and files.
        """
        given = {"criteria": arguments.text(criteria, "closed_qa", "the criteria as text")}
        return self._ask("closed_qa", given, on, model, attachments)

    def factuality(
        self,
        expected: str,
        on: Any = _DEFAULT,
        model: str | None = None,
        *,
        attachments: bool = True,
    ) -> Handle:
        """Scores how far the facts agree with an expected answer. `.gate()` fails only a 0.

        Args:
            expected: A correct answer.
            on: Other material to judge, such as text or `t.sandbox.file(path)`.
            model: The judge's model, in place of the configured one.
            attachments: False leaves out the conversation's images and files.
        """
        given = {"expected": arguments.text(expected, "factuality", "the expected answer as text")}
        return self._ask("factuality", given, on, model, attachments)

    def summarizes(
        self,
        source: str,
        on: Any = _DEFAULT,
        model: str | None = None,
        *,
        attachments: bool = True,
    ) -> Handle:
        """Scores 1 if the material is a faithful summary, else 0.

        Args:
            source: The text that was to be summarised.
            on: Other material to judge, such as text or `t.sandbox.file(path)`.
            model: The judge's model, in place of the configured one.
            attachments: False leaves out the conversation's images and files.
        """
        given = {"source": arguments.text(source, "summarizes", "the source as text")}
        return self._ask("summarizes", given, on, model, attachments)

    def rubric(
        self,
        criteria: str,
        on: Any = _DEFAULT,
        model: str | None = None,
        *,
        scale: int | Sequence[str] | Mapping[str, float] = 5,
        attachments: bool = True,
    ) -> Handle:
        """Grades the material on a scale, and scores the grade from 0 to 1.

        Args:
            criteria: What to grade, and what each grade means.
            on: Other material to judge, such as text or `t.sandbox.file(path)`.
            model: The judge's model, in place of the configured one.
            scale: The number of grades, their labels from worst to best, or each label's score.
            attachments: False leaves out the conversation's images and files.
        """
        given = {
            "criteria": arguments.text(criteria, "rubric", "the criteria as text"),
            "scale": _scores(scale),
        }
        return self._ask("rubric", given, on, model, attachments)

    def _ask(
        self, name: str, given: Mapping[str, Any], on: Any, model: str | None, attachments: bool
    ) -> Handle:
        if isinstance(on, Weighted) or inspect.isawaitable(on) or inspect.isroutine(on):
            raise AuthoringError(f"{name}: on= takes the material to judge, but got {on!r}.")
        if isinstance(getattr(on, "judge", None), Judge):
            raise AuthoringError(f"{name}: use session.judge or turn.judge, not on= with them.")
        if on is not _DEFAULT and not isinstance(on, FileRef):
            on = snapshot(on)
        so_far = self._scope()

        def grader() -> Graded:
            scope = self._scope() if self._late else so_far

            def question(material: Material) -> Question:
                presumed = on is not _DEFAULT or scope.has_failed_turn
                return Question(name, built_in(name, given), material, given, model, presumed)

            if on is None:
                return Grade(0.0, "on= is None, so there is nothing to judge")
            if isinstance(on, FileRef):
                return on.graded_bytes(
                    lambda content: question(file_material(on.path, content, scope, attachments))
                )
            if on is not _DEFAULT:
                return question(given_material(on, scope, attachments))
            if not any(last_message(record.turn) for record in scope.turns):
                lacks = "assistant message" if scope.turns else "turn"
                return Grade(0.0, f"{scope.label} has no {lacks}, so there is nothing to judge")
            return question(default_material(scope, attachments))

        return self._recorder.defer(name, grader, weight_of(name))


def _scores(scale: int | Sequence[str] | Mapping[str, float]) -> dict[str, float]:
    caller = "rubric(scale=)"
    steps = map(str, range(1, min(scale, 102) + 1)) if isinstance(scale, int) else scale
    labels = [label.strip() for label in arguments.texts(steps, caller, "grades, or their number")]
    if not 2 <= len(set(labels)) == len(labels) <= 101:
        arguments.refuse(caller, "from 2 to 101 different grades", scale)
    if isinstance(scale, Mapping):
        scores = [arguments.threshold(score, caller) for score in scale.values()]
    else:
        scores = [step / (len(labels) - 1) for step in range(len(labels))]
    return dict(zip(labels, scores, strict=True))
