"""`define_agent(gateway=True)` with the real SDKs, against providers on loopback."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest

from evalyard import AgentError, define_agent
from evalyard.authoring.signals import AdapterFailure
from evalyard.testing import HttpError, ModelReply, ScriptedModel, ToolUse
from tests.gateway.kit import provider, sse
from tests.scoring.harness import attempt

KEY = "dummy-key-for-the-scripted-model"
LIMITED = HttpError(429, retry_after=0.01)


def track(order: int) -> str:
    """Says when an order arrives."""
    return f"day {order}"


def user(text):
    return [{"role": "user", "content": text}]


async def with_pydantic_ai(url, text):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key=KEY))
    return (await Agent(model, tools=[track]).run(text)).output


async def with_openai_agents(url, text):
    import agents
    import openai

    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(base_url=url, api_key=KEY))
    agent = agents.Agent("shop", model=model, tools=[agents.function_tool(track)])
    config = agents.RunConfig(tracing_disabled=True)
    result = agents.Runner.run_streamed(agent, text, run_config=config)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def with_blocking_anthropic(url, text):
    """It blocks the event loop, on which the gateway must therefore not depend."""
    import anthropic

    client, messages = anthropic.Anthropic(base_url=url, api_key=KEY), user(text)
    while True:
        with client.messages.stream(model="m", max_tokens=9, messages=messages) as stream:
            content = stream.get_final_message().content
        calls = [block for block in content if block.type == "tool_use"]
        if not calls:
            return content[-1].text
        result = {"type": "tool_result"}
        results = [result | {"tool_use_id": c.id, "content": track(**c.input)} for c in calls]
        messages += [{"role": "assistant", "content": content}, *user(results)]


async def with_gemini_over_httpx(url, text):
    contents = [{"role": "user", "parts": [{"text": text}]}]
    async with httpx.AsyncClient() as client:
        while True:
            answer = await client.post(
                f"{url}/models/m:generateContent", json={"contents": contents}
            )
            content = answer.json()["candidates"][0]["content"]
            calls = [part["functionCall"] for part in content["parts"] if "functionCall" in part]
            if not calls:
                return content["parts"][-1]["text"]
            results = [{"name": call["name"], "response": track(**call["args"])} for call in calls]
            parts = [{"functionResponse": result} for result in results]
            contents += [content, {"role": "user", "parts": parts}]


def agent_of(reply):
    async def send(input, ctx):
        return await reply(input.text)

    return define_agent(send, gateway=True)


def says(text):
    async def test(t):
        await t.send(text)

    return test


@pytest.mark.parametrize(
    "sdk", [with_pydantic_ai, with_openai_agents, with_blocking_anthropic, with_gemini_over_httpx]
)
async def test_usage_and_tool_calls_need_no_converter(sdk):
    async def test(t):
        await t.send("Where are 7 and 8?")
        t.called_tool("track")
        t.not_called_tool("refund")
        assert t.reply == "Soon."

    both = ModelReply("Let me look.", [ToolUse("track", {"order": n}) for n in (7, 8)])
    with ScriptedModel([both, LIMITED, "Soon."]) as model:
        done = await attempt(test, agent_of(partial(sdk, model.url)))
    assert done.outcome == "passed"
    assert [(call.input, call.output, call.status) for call in done.tool_calls] == [
        ({"order": 7}, "day 7", "completed"),
        ({"order": 8}, "day 8", "completed"),
    ]
    assert (done.usage.requests, done.usage.input_tokens) == (2, 200)
    assert KEY in str(model.requests[0].headers) or sdk is with_gemini_over_httpx


@pytest.mark.parametrize(
    ("sdk", "outcome"),
    [
        (with_pydantic_ai, "errored"),
        (with_openai_agents, "errored"),
        (with_blocking_anthropic, "passed"),
    ],
)
async def test_a_format_that_cannot_say_that_a_tool_failed_proves_no_success(sdk, outcome):
    async def test(t):
        await t.send("Where is 7?")
        t.no_failed_actions()

    with ScriptedModel([ModelReply("", [ToolUse("track", {"order": 7})]), "Soon."]) as model:
        done = await attempt(test, agent_of(partial(sdk, model.url)))
    assert done.outcome == outcome
    assert ("whether track failed" in (done.assertions[0].detail or "")) == (outcome == "errored")


def in_bare_thread(function):
    answers = []
    thread = threading.Thread(target=lambda: answers.append(function()))
    thread.start()
    thread.join()
    return answers[0]


async def test_calls_from_threads_and_pools_go_to_their_own_attempts():
    import openai

    def bill(request):
        from evalyard import Usage

        return ModelReply("Ok.", usage=Usage(input_tokens=int(request.text), output_tokens=1))

    with ScriptedModel(bill) as model, ThreadPoolExecutor(2) as pool:
        client = openai.OpenAI(base_url=model.url, api_key=KEY)

        def ask(text):
            stream = client.chat.completions.create(model="m", messages=user(text), stream=True)
            return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

        async def reply(text):
            await asyncio.get_running_loop().run_in_executor(pool, ask, text)
            return await asyncio.to_thread(in_bare_thread, partial(ask, text))

        numbers = range(1, 9)
        done = await asyncio.gather(*(attempt(says(str(n)), agent_of(reply)) for n in numbers))
    assert [one.usage.input_tokens for one in done] == [2 * n for n in numbers]


@pytest.mark.parametrize("side_by_side", [False, True])
async def test_a_shared_worker_never_charges_one_attempt_for_another(side_by_side):
    import openai

    jobs, tasks = asyncio.Queue(), []

    async def work(text, answer):
        try:
            await client.chat.completions.create(model="m", messages=user(text))
            answer.set_result("Ok.")
        except openai.OpenAIError:
            answer.set_result("Sorry.")

    async def worker():
        while job := await jobs.get():
            tasks.append(asyncio.create_task(work(*job)))
            if not side_by_side:
                await tasks[-1]

    async def reply(text):
        if not tasks:
            tasks.append(asyncio.create_task(worker()))
        jobs.put_nowait((text, answer := asyncio.Future()))
        return await answer

    with ScriptedModel(lambda request: "Ok.") as model:
        client = openai.AsyncOpenAI(base_url=model.url, api_key=KEY)
        attempts = (attempt(says(text), agent_of(reply)) for text in ("one", "two", "three"))
        first, *others = await asyncio.gather(*attempts, return_exceptions=True)
    tasks[0].cancel()
    assert all("could not be tied to its attempt" in str(error) for error in others)
    assert isinstance(first, AdapterFailure) or first.usage.requests == 1
    assert [request.text for request in model.requests] in ([], ["one"])


async def test_a_provider_that_fails_in_mid_stream_is_not_the_agents_fault():
    import anthropic

    start = {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 5}}}
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    events = [f"event: {one['type']}\n{sse(one)[0]}" for one in (start, block, error)]

    async def reply(text):
        client = anthropic.AsyncAnthropic(base_url=served.url, api_key=KEY)
        asked = {"model": "m", "max_tokens": 9, "messages": user(text), "stream": True}
        try:
            return str([event async for event in await client.messages.create(**asked)])
        except anthropic.APIError:
            return "Sorry, something went wrong."

    async with provider(events) as served:
        with pytest.raises(AdapterFailure, match="Overloaded") as raised:
            await attempt(says("Hi"), agent_of(reply))
    cause = raised.value.__cause__
    assert isinstance(cause, AgentError) and cause.retryable


async def test_other_requests_are_left_alone_and_prove_nothing():
    async def reply(text):
        async with httpx.AsyncClient() as client:
            return (await client.post(f"{served.url}/messages", json={"to": "Ann"})).text

    async with provider((503, "Busy")) as served:
        done = await attempt(says("Hi"), agent_of(reply))
    [record] = done.trial.turns
    assert (len(served.requests), record.turn.usage, record.turn.events_complete) == (
        1,
        None,
        False,
    )
    assert "saw no model call" in done.notices[0]


async def test_an_answer_that_was_cut_off_is_a_failed_turn():
    async def reply(text):
        async with httpx.AsyncClient() as client:
            answer = await client.post(f"{served.url}/chat/completions", json={"messages": []})
        return answer.json()["choices"][0]["message"]["content"]

    choice = {"message": {"content": "It is"}, "finish_reason": "length"}
    async with provider((200, {"choices": [choice]})) as served:
        done = await attempt(says("Hi"), agent_of(reply))
    assert done.trial.turns[0].turn.status == "failed"
