"""Puts questions to judges, through autoevals."""

import asyncio
import copy
import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from evalyard.gateway.attempt import AttemptGateway, standalone_gateway
from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import total_usage
from evalyard.runtime.threads import in_thread
from evalyard.scoring.cost import Prices
from evalyard.scoring.display import as_text
from evalyard.scoring.grade import Grade, Question, scored
from evalyard.scoring.judge_client import JudgeClient, JudgeError, JudgeUnusable, Line

if TYPE_CHECKING:
    from types import ModuleType

_PROBE_SECONDS = 20


class Judges:
    """One per run. It remembers which judges cannot work.

    `new_gateway` gives the gateway for a question that belongs to no attempt's try.
    """

    def __init__(
        self, prices: Prices, new_gateway: Callable[[], AttemptGateway] = standalone_gateway
    ) -> None:
        self._prices = prices
        self._new_gateway = new_gateway
        self._client = JudgeClient()
        self._probes: dict[JudgeSettings, asyncio.Task[Grade]] = {}
        self._autoevals: ModuleType | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        for probe in self._probes.values():
            probe.cancel()

    async def probe(self, settings: JudgeSettings) -> str | None:
        """Why this judge cannot work, found with one small request. A passing fault is not that."""
        if settings not in self._probes:
            brief = settings.model_copy(update={"timeout": min(settings.timeout, _PROBE_SECONDS)})
            question = _multiple_choice("Is 1 + 1 equal to 2?", ("Y", "N"))
            self._probes[settings] = asyncio.create_task(self.ask(brief, question))
        grade = await asyncio.shield(self._probes[settings])
        return grade.detail if grade.judge_unusable else None

    async def choose(
        self, settings: JudgeSettings, prompt: str, choices: Sequence[str]
    ) -> tuple[str | None, str, float | None]:
        """The judge's choice, its reason and the cost. With no choice, the reason says why."""
        grade = await self.ask(settings, _multiple_choice(prompt, choices))
        if grade.score is None:
            return None, grade.detail, grade.cost_usd
        return choices[round(grade.score * len(choices))], grade.rationale or "", grade.cost_usd

    async def ask(
        self, settings: JudgeSettings, question: Question, gateway: AttemptGateway | None = None
    ) -> Grade:
        """Never raises: whatever goes wrong gives a grade with no score, and the reason."""
        line = Line(self._client, gateway or self._new_gateway(), settings, question.model)
        try:
            # autoevals keeps its client in a context variable, which a task confines.
            grade = await asyncio.create_task(self._score(question, line))
        except JudgeError as error:
            unusable = isinstance(error, JudgeUnusable)
            grade = Grade(None, str(error), infra=True, judge_unusable=unusable)
        except Exception as error:
            what = "the judge's reply could not be parsed" if line.answered else "the scorer raised"
            grade = Grade(None, f"{what}: {type(error).__name__}: {error}", infra=line.answered)
        usage = total_usage(line.usages) if line.usages else None
        cost = self._prices.cost(usage, line.model)
        evidence = as_text(question.output)
        return grade._replace(
            evidence=evidence, presumed=question.presumed, usage=usage, cost_usd=cost
        )

    async def _score(self, question: Question, line: Line) -> Grade:
        if self._autoevals is None:
            self._autoevals = await in_thread(_import_autoevals)
        scorer = copy.copy(question.scorer(self._autoevals))
        line.attach(scorer, self._autoevals)
        try:
            with line.gateway.scope() as scope:
                async with scope.clock.timeout(line.settings.timeout):
                    result = await scorer.eval_async(question.output, **question.arguments)
        except TimeoutError:
            raise JudgeError(f"the judge timed out after {line.settings.timeout:g} s") from None
        if result.score is None:
            raise JudgeError("the judge gave a null score")
        grade = scored(result.score, "")
        if rationale := result.metadata.get("rationale"):
            return grade._replace(detail=as_text(rationale), rationale=as_text(rationale))
        return grade


def _import_autoevals() -> "ModuleType":
    importlib.import_module("openai")  # Else autoevals imports it later, on the event loop.
    return importlib.import_module("autoevals")


def _multiple_choice(prompt: str, choices: Sequence[str]) -> Question:
    """A question whose score is the position of the choice, as a share of their number."""
    scores = {choice: position / len(choices) for position, choice in enumerate(choices)}

    def scorer(autoevals: Any) -> Any:
        return autoevals.LLMClassifier("choice", "{{output}}", scores)

    return Question(scorer, prompt, {})
