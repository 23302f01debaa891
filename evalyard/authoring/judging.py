"""`t.judge`, `session.judge` and `turn.judge`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from evalyard.authoring.files import FileRef
from evalyard.authoring.handle import Handle
from evalyard.authoring.recorder import Recorder
from evalyard.model.errors import AuthoringError
from evalyard.scoring import arguments
from evalyard.scoring.display import as_text
from evalyard.scoring.grade import SCORE_ONLY, Grade, Graded, Question, Weighted
from evalyard.scoring.transcript import Scope
from evalyard.scoring.turns import last_message

_DEFAULT: Any = object()

_SUMMARY = """\
You are checking a summary against its source. Here is the data:
[BEGIN DATA]
[Source]: {{source}}
***
[Summary]: {{output}}
[END DATA]
Is this a faithful summary of the source: does it give the main points, and state nothing that \
the source does not support?"""

_RUBRIC = """\
You are grading a submitted answer to a task against a rubric. Here is the data:
[BEGIN DATA]
[Task]: {{input}}
***
[Submission]: {{output}}
***
[Rubric]: {{criteria}}
[END DATA]
How well does the submission meet the rubric? From worst to best, the grades are: {{grades}}."""


class Judge:
    """`on=` replaces the material, which is a turn's message or a session's conversation."""

    def __init__(self, recorder: Recorder, scope: Callable[[], Scope], late: bool = False) -> None:
        self._recorder = recorder
        self._scope = scope
        self._late = late

    @property
    def autoevals(self) -> Self:
        return self

    def closed_qa(self, criteria: str, on: Any = _DEFAULT, model: str | None = None) -> Handle:
        """Scores 1 if the material meets the criteria, else 0."""
        given = {"criteria": arguments.text(criteria, "closed_qa", "the criteria as text")}
        return self._ask("closed_qa", lambda autoevals: autoevals.ClosedQA(), given, on, model)

    def factuality(self, expected: str, on: Any = _DEFAULT, model: str | None = None) -> Handle:
        """Scores how far the material's facts agree with the expected answer."""
        given = {"expected": arguments.text(expected, "factuality", "the expected answer as text")}
        return self._ask("factuality", lambda autoevals: autoevals.Factuality(), given, on, model)

    def summarizes(self, source: str, on: Any = _DEFAULT, model: str | None = None) -> Handle:
        """Scores 1 if the material is a faithful summary of the source, else 0."""
        given = {"source": arguments.text(source, "summarizes", "the source as text")}
        return self._ask("summarizes", _classifier(_SUMMARY, {"Y": 1, "N": 0}), given, on, model)

    def rubric(
        self,
        criteria: str,
        on: Any = _DEFAULT,
        model: str | None = None,
        *,
        scale: int | Sequence[str] | Mapping[str, float] = 5,
    ) -> Handle:
        """Grades from 1 to `scale`, on labels from worst to best, or on labels with scores."""
        scores = _scores(scale)
        given = {
            "criteria": arguments.text(criteria, "rubric", "the criteria as text"),
            "grades": ", ".join(sorted(scores, key=scores.__getitem__)),
        }
        return self._ask("rubric", _classifier(_RUBRIC, scores), given, on, model)

    def _ask(
        self,
        name: str,
        scorer: Callable[[Any], Any],
        given: Mapping[str, str],
        on: Any,
        model: str | None,
    ) -> Handle:
        if isinstance(on, Weighted) or inspect.isawaitable(on) or inspect.isroutine(on):
            raise AuthoringError(f"{name}: on= takes the material to judge, but got {on!r}.")
        if isinstance(getattr(on, "judge", None), Judge):
            raise AuthoringError(f"{name}: use session.judge or turn.judge, not on= with them.")
        material = on if on is None or on is _DEFAULT or isinstance(on, FileRef) else as_text(on)
        so_far = self._scope()

        def grader() -> Graded:
            scope = self._scope() if self._late else so_far
            prompt = scope.turns[-1].input.text if scope.turns else ""

            def question(output: str) -> Question:
                presumed = material is not _DEFAULT or scope.has_failed_turn
                return Question(scorer, output, {**given, "input": prompt}, model, presumed)

            if material is None:
                return Grade(0.0, "on= is None, so there is nothing to judge")
            if isinstance(material, FileRef):
                return material.graded(question)
            if material is not _DEFAULT:
                return question(material)
            if not any(last_message(record.turn) for record in scope.turns):
                lacks = "assistant message" if scope.turns else "turn"
                return Grade(0.0, f"{scope.label} has no {lacks}, so there is nothing to judge")
            return question(_default_material(scope))

        return self._recorder.defer(name, grader, SCORE_ONLY)


def _default_material(scope: Scope) -> str:
    if not scope.with_prompts:
        return last_message(scope.turns[0].turn)
    return "\n".join(f"{message.role}: {message.text}" for message in scope.messages)


def _classifier(template: str, scores: Mapping[str, float]) -> Callable[[Any], Any]:
    return lambda autoevals: autoevals.LLMClassifier("judge", template, scores)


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
