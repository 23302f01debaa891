"""Puts questions to judges, through autoevals."""

import asyncio
import copy
import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from evalyard.gateway.attempt import AttemptGateway, standalone_gateway
from evalyard.gateway.cost import Prices
from evalyard.model.evidence import Judgement, Material
from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import total_usage
from evalyard.runtime.threads import in_thread
from evalyard.scoring.display import as_text
from evalyard.scoring.grade import Grade, Question, scored
from evalyard.scoring.judge_client import (
    TOO_LONG,
    JudgeClient,
    JudgeError,
    JudgeMemory,
    JudgeUnusable,
    UnlistedChoice,
)
from evalyard.scoring.judge_prompt import framed
from evalyard.scoring.material import IMAGE_TYPES, PDF, value_material
from evalyard.scoring.scorers import template_of

if TYPE_CHECKING:
    from types import ModuleType

MOST_CHARACTERS = 4_000_000
"""Of the material. It is about a million tokens."""


class Judges:
    """One per run. It remembers how each judge answers, and which cannot work.

    `new_gateway` gives the gateway for a question that belongs to no attempt's try.
    """

    def __init__(
        self, prices: Prices, new_gateway: Callable[[], AttemptGateway] = standalone_gateway
    ) -> None:
        self._prices = prices
        self._new_gateway = new_gateway
        self._memory = JudgeMemory()
        self._probes: dict[JudgeSettings, asyncio.Task[str | None]] = {}
        self._autoevals: ModuleType | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        for probe in self._probes.values():
            probe.cancel()

    async def probe(self, settings: JudgeSettings) -> str | None:
        """Finds the way in which this judge answers, with a small question, or says why not."""
        if settings not in self._probes:
            self._probes[settings] = asyncio.create_task(self._probe(settings))
        return await asyncio.shield(self._probes[settings])

    async def _probe(self, settings: JudgeSettings) -> str | None:
        question = _multiple_choice("{{output}}", "Is 1 + 1 equal to 2?", ("Y", "N"))
        client = JudgeClient(self._memory, self._new_gateway(), settings, None)
        try:
            await self._score(question, value_material(question.output), client)
        except UnlistedChoice:
            return None
        except JudgeError as error:
            return str(error)
        return None

    async def choose(
        self, settings: JudgeSettings, template: str, text: str, choices: Sequence[str]
    ) -> tuple[str | None, str, float | None]:
        """The judge's choice, its reason and the cost. With no choice, the reason says why.

        The `text` takes the place of `{{output}}` in the `template`.
        """
        grade = await self.ask(settings, _multiple_choice(template, text, choices))
        if grade.score is None:
            return None, grade.detail, grade.cost_usd
        return choices[round(grade.score * len(choices))], grade.rationale or "", grade.cost_usd

    async def ask(
        self, settings: JudgeSettings, question: Question, gateway: AttemptGateway | None = None
    ) -> Grade:
        """Never raises: whatever goes wrong gives a grade with no score, and the reason."""
        client = JudgeClient(self._memory, gateway or self._new_gateway(), settings, question.model)
        material = question.output
        if not isinstance(material, Material):
            material = value_material(material)
        try:
            # autoevals keeps its client in a context variable, which a task confines.
            grade = await asyncio.create_task(self._score(question, material, client))
        except JudgeError as error:
            unusable = isinstance(error, JudgeUnusable)
            grade = Grade(None, str(error), infra=True, judge_unusable=unusable)
        except Exception as error:
            grade = Grade(None, f"the scorer raised {type(error).__name__}: {error}")
        if grade.score is not None and client.gave_grade:
            judgement = Judgement(
                scorer=question.name,
                arguments=dict(question.arguments),
                material=material,
                model=client.model,
            )
            grade = grade._replace(judgement=judgement)
        usage = total_usage(client.usages) if client.usages else None
        cost = self._prices.cost(usage, client.model)
        return grade._replace(
            evidence=material.text, presumed=question.presumed, usage=usage, cost_usd=cost
        )

    async def _score(self, question: Question, material: Material, client: JudgeClient) -> Grade:
        if self._autoevals is None:
            self._autoevals = await in_thread(lambda: importlib.import_module("autoevals"))
        scorer = copy.copy(question.scorer(self._autoevals))
        client.attach(scorer, self._autoevals)
        if template := template_of(scorer):
            _check_it_can_be_shown(material)
            client.files = material.files
            given = framed(template, material, question.arguments)
        else:
            output = material.text if question.output is material else question.output
            given = {**question.arguments, "output": output}
        try:
            with client.gateway.scope() as scope:
                async with scope.clock.timeout(client.settings.timeout):
                    result = await scorer.eval_async(given.pop("output"), **given)
        except TimeoutError:
            raise JudgeError(f"the judge timed out after {client.settings.timeout:g} s") from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            if not client.usages:
                raise
            raise JudgeError(f"the judge's reply could not be parsed: {error!r}") from None
        if result.score is None:
            raise JudgeError("the judge gave a null score")
        grade = scored(result.score, "")
        if rationale := result.metadata.get("rationale"):
            return grade._replace(detail=as_text(rationale), rationale=as_text(rationale))
        return grade


def _check_it_can_be_shown(material: Material) -> None:
    if (size := len(material.text) + len(material.context)) > MOST_CHARACTERS:
        raise JudgeError(
            f"the material is too long for a judge: it has {size:,} characters, and the limit is "
            f"{MOST_CHARACTERS:,}. {TOO_LONG}"
        )
    for file in material.files:
        if file.mime_type not in (*IMAGE_TYPES, PDF):
            raise JudgeError(
                f"a judge cannot be shown {file.filename or 'a file'} ({file.mime_type}), only "
                "text, PDF, PNG, JPEG, GIF and WebP. Judge without it with attachments=False"
            )


def _multiple_choice(template: str, text: str, choices: Sequence[str]) -> Question:
    """A question whose score is the position of the choice, as a share of their number."""
    scores = {choice: position / len(choices) for position, choice in enumerate(choices)}

    def scorer(autoevals: Any) -> Any:
        return autoevals.LLMClassifier("choice", template, scores)

    return Question("choice", scorer, text, {})
