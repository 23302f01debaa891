"""The client that autoevals is handed. Left alone, it sends the key to a third party's gateway."""

import os
from collections.abc import Awaitable, Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from evalyard.gateway.errors import is_account_trouble
from evalyard.gateway.messages import Endpoint, Json
from evalyard.model.errors import AgentError, UsageError
from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import Usage

if TYPE_CHECKING:
    from evalyard.gateway.attempt import AttemptGateway

OPENAI_URL = "https://api.openai.com/v1"
_LASTING_REFUSALS = {401: "refused the key", 403: "refused the key", 404: "has no such model"}
_SDK_OPTIONS = ("timeout", "extra_headers", "extra_query", "extra_body")


class JudgeError(Exception):
    """The judge gave no score this time."""


class JudgeUnusable(JudgeError):
    """The judge cannot work until its settings change."""


def judge_url(settings: JudgeSettings) -> str:
    return settings.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL


class JudgeClient:
    """Sends judges' requests through the gateway, and remembers which judges cannot work."""

    def __init__(self) -> None:
        self._refusals: dict[tuple[Endpoint, str], str] = {}

    async def request(
        self, gateway: "AttemptGateway", settings: JudgeSettings, path: str, body: Json
    ) -> tuple[Json, Usage]:
        """The reply and its usage. Whatever goes wrong raises `JudgeError`."""
        endpoint, model = Endpoint(judge_url(settings), settings.api_key_env), body.get("model")
        judge = (endpoint, str(model))
        if judge in self._refusals:
            raise JudgeUnusable(self._refusals[judge])
        try:
            call = await gateway.complete(endpoint, path, body, "judge")
        except UsageError:
            raise JudgeUnusable(f"the judge has no key: set {settings.api_key_env}") from None
        except AgentError as error:
            raise JudgeError(f"the request to the judge failed: {error}") from None
        if call.error is None:
            # A request that reports no usage still counts, and makes the cost unknown.
            return call.good_reply(), call.usage or Usage(requests=1, model=model)
        refusal = _LASTING_REFUSALS.get(call.status or 0)
        if refusal is None and not is_account_trouble(str(call.error), call.status):
            raise JudgeError(f"the judge at {call.error}")
        asked = f"model {model}, key from {settings.api_key_env}"
        self._refusals[judge] = f"the judge {refusal or 'has no credit'} ({asked}): {call.error}"
        raise JudgeUnusable(self._refusals[judge])


class Line:
    """One question's requests, counted: autoevals itself reports no usage."""

    def __init__(
        self,
        client: JudgeClient,
        gateway: "AttemptGateway",
        settings: JudgeSettings,
        model: str | None,
    ) -> None:
        self.settings = settings
        self.gateway = gateway
        self.model = model or settings.model
        self.usages: list[Usage] = []
        self._client = client
        self._model_is_given = model is not None

    @property
    def answered(self) -> bool:
        return bool(self.usages)

    def attach(self, scorer: Any, autoevals: Any) -> None:
        """Makes this the client of the scorer and, in this task, of the scorers inside it."""
        sdk = SimpleNamespace(
            chat=SimpleNamespace(completions=self._resource("/chat/completions")),
            responses=self._resource("/responses"),
            embeddings=self._resource("/embeddings"),
            moderations=self._resource("/moderations"),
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

    def _resource(self, path: str) -> SimpleNamespace:
        async def create(**given: Any) -> Json:
            body = {key: value for key, value in given.items() if key not in _SDK_OPTIONS}
            body |= given.get("extra_body") or {}
            reply, usage = await self._client.request(self.gateway, self.settings, path, body)
            self.usages.append(usage)
            return reply

        return SimpleNamespace(create=create)
