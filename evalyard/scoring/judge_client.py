"""Judges' requests, sent through the gateway in whichever way each model supports."""

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from evalyard.gateway.call import Call
from evalyard.gateway.errors import is_account_trouble, is_context_exceeded
from evalyard.gateway.formats import format_of
from evalyard.gateway.messages import Endpoint, Json, Request
from evalyard.gateway.responses_api import points_to_responses
from evalyard.model.errors import AgentError, UsageError
from evalyard.model.settings import JudgeSettings
from evalyard.model.turn import InputFile
from evalyard.model.usage import Usage
from evalyard.runtime.secrets import read_secret
from evalyard.scoring.display import as_text, show
from evalyard.scoring.judge_prompt import judge_messages, masked
from evalyard.scoring.judge_ways import (
    CHAT,
    Said,
    Way,
    listed_choice,
    request_in,
    said_in,
    ways,
)

if TYPE_CHECKING:
    from evalyard.gateway.attempt import AttemptGateway

OPENAI_URL = "https://api.openai.com/v1"
TOO_LONG = "Nothing was cut. Give on= a shorter text, or use a model with a longer context"
_USUAL_KEY = "OPENAI_API_KEY"
_SDK_OPTIONS = ("timeout", "extra_headers", "extra_query", "extra_body")
_NO_SUCH_PATH = (404, 405, 501)
_BAD_REQUEST = (400, 422)
_QUOTED = 300


class JudgeError(Exception):
    """The judge gave no score this time."""


class JudgeUnusable(JudgeError):
    """The judge cannot work until its settings change."""


class UnlistedChoice(JudgeError):
    """The judge answered in the right form, with a choice that was not on offer."""


def judge_endpoint(settings: JudgeSettings) -> Endpoint:
    """A server other than OpenAI's may need no key, so none is demanded unless one was named."""
    url = settings.base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
    is_keyless = (
        settings.api_key_env == _USUAL_KEY
        and not url.startswith(OPENAI_URL)
        and read_secret(_USUAL_KEY) is None
    )
    return Endpoint(url, None if is_keyless else settings.api_key_env)


class JudgeMemory:
    """What a run has found out about each endpoint and model."""

    def __init__(self) -> None:
        self.refusals: dict[tuple[Endpoint, str], str] = {}
        self.ways: dict[tuple[Endpoint, str], Way] = {}


class JudgeClient:
    """The client that autoevals is handed for one question. It counts that question's usage.

    Left alone, autoevals sends the key to a third party's gateway.
    """

    def __init__(
        self,
        memory: JudgeMemory,
        gateway: "AttemptGateway",
        settings: JudgeSettings,
        model: str | None,
    ) -> None:
        self.settings = settings
        self.gateway = gateway
        self.model = model or settings.model
        self.files: Sequence[InputFile] = ()
        self.usages: list[Usage] = []
        self.gave_grade = False
        """A model was asked for its opinion, and not only for an embedding."""
        self._memory = memory
        self._endpoint = judge_endpoint(settings)
        self._model_is_given = model is not None
        self._default_models: tuple[str, ...] = ()

    def attach(self, scorer: Any, autoevals: Any) -> None:
        """Makes this the client of the scorer and, in this task, of the scorers inside it."""
        self._default_models = (autoevals.get_default_model(), autoevals.ragas.DEFAULT_RAGAS_MODEL)
        # Its own constructor would import the OpenAI SDK, and wrap it in Braintrust's logger.
        client = object.__new__(autoevals.oai.LLMClient)
        client.is_async, client.RateLimitError = True, ()
        client.complete, client.embed, client.moderation = (
            self._complete,
            self._embed,
            self._moderate,
        )
        autoevals.init(client)
        scorer.client = client

    async def _embed(self, **given: Any) -> Json:
        return await self._plain_request("/embeddings", given)

    async def _moderate(self, **given: Any) -> Json:
        return await self._plain_request("/moderations", given)

    async def _plain_request(self, path: str, given: Json) -> Json:
        call = await self._send(path, masked(_body(given)))
        if call.error is not None:
            raise self._error(call)
        return call.good_reply()

    async def _complete(self, model: str, **given: Any) -> Json:
        """Answers as a chat completion that made the forced call, however the model was asked."""
        if model not in self._default_models and not self._model_is_given:
            self.model = model
        if not self.model:
            raise JudgeUnusable(
                'no judge model is configured: set define_config(judge={"model": ...})'
            )
        asked = {"model": self.model, **_body(given)}
        asked["messages"] = judge_messages(asked["messages"], self.files)
        said = await self._ask_in_some_way(self.model, asked)
        self.gave_grade = True
        message: Json = {"role": "assistant", "content": said.text}
        if asked.get("tools"):
            function = asked["tools"][0]["function"]
            arguments = json.dumps(_one_answer(said, function["parameters"]))
            message["tool_calls"] = [
                {"function": {"name": function["name"], "arguments": arguments}}
            ]
        return {"choices": [{"index": 0, "message": message}]}

    async def _ask_in_some_way(self, model: str, asked: Json) -> Said:
        """Tries each way until one gives an answer. Later questions start with that one."""
        known = self._memory.ways.get((self._endpoint, model))
        every = ways(model, bool(asked.get("use_responses_api")))
        left = [way for way in every if way.path == (known or every[0]).path]
        other_api = [way for way in every if way not in left]
        if recorded := self._recorded(every, asked):
            known, left, other_api = None, recorded, []
        elif known:  # A server that ignores a forced call may have made the last one by chance.
            left, other_api = [known, next(way for way in left if way != known)], []
        refused: list[Call] = []
        unreadable: Said | None = None
        while left:
            way = left.pop(0)
            call = await self._send(way.path, request_in(way, asked))
            if call.error is None:
                said = said_in(way, call.good_reply())
                if not asked.get("tools") or said.answers():
                    _check_all_was_read(asked, call.usage)
                    self._memory.ways[self._endpoint, model] = way
                    return said
                unreadable = unreadable or said
                continue
            refused.append(call)
            if way == known or not _other_way_may_work(call):
                if unreadable is None:
                    raise self._error(call)
                break
            is_chat = way.path == CHAT
            if call.status in _NO_SUCH_PATH or (is_chat and points_to_responses(str(call.error))):
                left, other_api = [one for one in left if one.path != way.path] + other_api, []
            elif not left and not is_chat:
                left, other_api = other_api, []
        if unreadable is not None:
            raise JudgeError(_could_not_parse("it holds no grade", unreadable))
        raise self._error(min(refused, key=lambda call: call.status in _NO_SUCH_PATH))

    def _recorded(self, every: list[Way], asked: Json) -> list[Way]:
        """A replay has no probe, so it asks in the ways that were recorded."""
        if (is_recorded := self.gateway.is_recorded) is None:
            return []
        requests = {way: Request.post(way.path, request_in(way, asked)) for way in every}
        return [
            way
            for way, request in requests.items()
            if is_recorded(Call(self._endpoint, request, format_of(request), "judge"))
        ]

    async def _send(self, path: str, body: Json) -> Call:
        model = body.get("model")
        if refusal := self._memory.refusals.get((self._endpoint, str(model))):
            raise JudgeUnusable(refusal)
        try:
            call = await self.gateway.complete(self._endpoint, path, body, "judge")
        except UsageError:
            raise JudgeUnusable(f"the judge has no key: set {self.settings.api_key_env}") from None
        except AgentError as error:
            raise JudgeError(f"the request to the judge failed: {error}") from None
        if call.error is None:
            # A request that reports no usage still counts, and makes the cost unknown.
            self.usages.append(call.usage or Usage(requests=1, model=model))
        return call

    def _error(self, call: Call) -> JudgeError:
        """What a refusal means. One that will not pass is remembered."""
        message = str(call.error)
        if is_context_exceeded(message):
            return JudgeError(f"the material is too long for the judge. {TOO_LONG}: {message}")
        if self.files and call.status in (*_BAD_REQUEST, 404, 500):
            return JudgeError(
                "the judge did not take the attachments. Use a model that reads them, or judge "
                f"without them with attachments=False: {message}"
            )
        if call.status in (401, 403):
            has_key = self._endpoint.api_key_env is not None
            problem = "refused the key" if has_key else f"has no key: set {_USUAL_KEY}"
        elif call.status == 404:
            problem = "has no such model"
        elif is_account_trouble(message, call.status):
            problem = "has no credit"
        else:
            return JudgeError(f"the judge at {message}")
        asked = f"model {call.model}, key from {self.settings.api_key_env}"
        refusal = f"the judge {problem} ({asked}): {message}"
        self._memory.refusals[self._endpoint, str(call.model)] = refusal
        return JudgeUnusable(refusal)


def _body(given: Json) -> Json:
    body = {key: value for key, value in given.items() if key not in _SDK_OPTIONS}
    return body | (given.get("extra_body") or {})


def _other_way_may_work(call: Call) -> bool:
    message = str(call.error)
    if is_account_trouble(message, call.status) or is_context_exceeded(message):
        return False
    # llama.cpp answers 500 when it was started without support for tools.
    refuses_tools = call.status == 500 and "tool" in message
    return call.status in (*_BAD_REQUEST, *_NO_SUCH_PATH) or refuses_tools


def _check_all_was_read(asked: Json, usage: Usage | None) -> None:
    """Some servers, such as Ollama, drop what does not fit. No word takes less than a token."""
    if usage is None:
        return
    read = sum(
        filter(None, (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens))
    )
    if read >= 1000 and (words := len(as_text(asked["messages"]).split())) > 1.2 * read:
        raise JudgeError(
            f"the material is too long for the judge: its server read {read:,} tokens of "
            f"{words:,} words. Raise its context size, or give on= a shorter text"
        )


def _one_answer(said: Said, schema: Json) -> Json:
    """The reply's answer, with its choice spelt as the scorer has it."""
    answers = said.answers()
    choices = schema.get("properties", {}).get("choice", {}).get("enum")
    if choices is None:
        if any(answer != answers[0] for answer in answers):
            raise JudgeError(_could_not_parse("it holds answers that differ", said))
        return answers[0]
    grades = [answer for answer in answers if "choice" in answer]
    chosen = {listed_choice(grade["choice"], choices) for grade in grades}
    if len(chosen) != 1:
        problem = "it holds grades that differ" if chosen else "it holds no grade"
        raise JudgeError(_could_not_parse(problem, said))
    if None in chosen:
        raise UnlistedChoice(_could_not_parse(f"its choice is none of {', '.join(choices)}", said))
    reasons = grades[-1].get("reasons") or ""
    if isinstance(reasons, list):
        reasons = "\n".join(map(as_text, reasons))
    return {"choice": chosen.pop(), "reasons": as_text(reasons)}


def _could_not_parse(problem: str, said: Said) -> str:
    quote = show(str(said), _QUOTED)
    return f"the judge's reply could not be parsed, as {problem}. The judge said: {quote}"
