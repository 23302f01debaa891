"""The client that autoevals is handed. Left alone, it sends the key to a third party's gateway."""

import os
from collections.abc import Awaitable, Callable
from operator import attrgetter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import Usage
from evalyard.runtime.secrets import clip, read_secret, remember_address
from evalyard.scoring.fields import get
from evalyard.scoring.tokens import read_usage

if TYPE_CHECKING:
    from openai import AsyncOpenAI

OPENAI_URL = "https://api.openai.com/v1"
_RETRIES = 3
_LASTING_REFUSALS = {401: "refused the key", 403: "refused the key", 404: "has no such model"}


class JudgeError(Exception):
    """The judge gave no score this time."""


class JudgeUnusable(JudgeError):
    """The judge cannot work until its settings change."""


def judge_url(settings: JudgeSettings) -> str:
    return settings.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL


class Endpoints:
    """One pooled client per URL and key."""

    def __init__(self) -> None:
        self._clients: dict[tuple[str, str], AsyncOpenAI] = {}
        self._refusals: dict[tuple[str, str, str], str] = {}

    def client(self, settings: JudgeSettings) -> "AsyncOpenAI":
        from openai import AsyncOpenAI

        url, key = judge_url(settings), read_secret(settings.api_key_env)
        if key is None:
            raise JudgeUnusable(f"the judge has no key: set {settings.api_key_env}")
        if (url, key) not in self._clients:
            remember_address(url)
            self._clients[url, key] = AsyncOpenAI(
                base_url=url, api_key=key, max_retries=_RETRIES, timeout=None
            )
        return self._clients[url, key]

    async def request(self, settings: JudgeSettings, resource: str, body: dict[str, Any]) -> Any:
        """Raises only `JudgeError`, which also keeps autoevals from retrying a 429 100 times."""
        import openai

        client = self.client(settings)
        url = client.base_url.copy_with(userinfo=b"", query=None)
        judge = (str(url), settings.api_key_env, str(body.get("model")))
        if judge in self._refusals:
            raise JudgeUnusable(self._refusals[judge])
        try:
            return await attrgetter(resource)(client).create(**body)
        except openai.APIStatusError as error:
            answer = f"HTTP {error.status_code}: {clip(error.response.text, 300)}"
            if refusal := _LASTING_REFUSALS.get(error.status_code):
                asked = f"model {judge[2]}, key from {settings.api_key_env}"
                self._refusals[judge] = f"the judge at {url} {refusal} ({asked}). {answer}"
                raise JudgeUnusable(self._refusals[judge]) from None
            raise JudgeError(f"the judge at {url} answered {answer}") from None
        except (openai.OpenAIError, ValueError) as error:
            cause = error.__cause__ or error
            raise JudgeError(f"the request to the judge at {url} failed: {cause!r}") from None

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()


class Line:
    """One question's requests, counted: autoevals itself reports no usage."""

    def __init__(self, endpoints: Endpoints, settings: JudgeSettings, model: str | None) -> None:
        self.settings = settings
        self.model = model or settings.model
        self.usages: list[Usage] = []
        self._endpoints = endpoints
        self._model_is_given = model is not None

    @property
    def answered(self) -> bool:
        return bool(self.usages)

    def attach(self, scorer: Any, autoevals: Any) -> None:
        """Makes this the client of the scorer and, in this task, of the scorers inside it."""
        sdk = SimpleNamespace(
            chat=SimpleNamespace(completions=self._resource("chat.completions")),
            responses=self._resource("responses"),
            embeddings=self._resource("embeddings"),
            moderations=self._resource("moderations"),
        )
        # Naming `embed` stops autoevals from wrapping the client in Braintrust's logger.
        client = autoevals.oai.LLMClient(openai=sdk, is_async=True, embed=sdk.embeddings.create)
        built_in = (autoevals.get_default_model(), autoevals.ragas.DEFAULT_RAGAS_MODEL)
        client.complete = self._with_model(client.complete, built_in)
        autoevals.init(client)
        scorer.client = client

    def _with_model(
        self, complete: Callable[..., Awaitable[Any]], built_in: tuple[str, ...]
    ) -> Callable[..., Awaitable[Any]]:
        async def complete_with_model(model: str, **body: Any) -> Any:
            if model not in built_in and not self._model_is_given:
                self.model = model
            if not self.model:
                raise JudgeUnusable(
                    'no judge model is configured: set define_config(judge={"model": ...})'
                )
            return await complete(model=self.model, **body)

        return complete_with_model

    def _resource(self, name: str) -> SimpleNamespace:
        async def create(**body: Any) -> Any:
            response = await self._endpoints.request(self.settings, name, body)
            self.usages.append(_usage(response, body.get("model")))
            return response

        return SimpleNamespace(create=create)


def _usage(response: Any, model: str | None) -> Usage:
    """A request that reports no usage still counts, and makes the cost unknown."""
    usage = read_usage(get(response, "usage"), model) or Usage(requests=1, model=model)
    is_embedding = get(response, "object") == "list"
    return usage.model_copy(update={"output_tokens": 0}) if is_embedding else usage
