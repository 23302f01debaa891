"""Judges on models that each answer in their own way, and the probe that finds it."""

import json

import pytest
from autoevals import ClosedQA

from evalyard import Usage
from evalyard.expect import from_autoevals
from evalyard.gateway.cost import Prices
from evalyard.model.settings import JudgeSettings
from evalyard.scoring.judge_ways import request_in
from evalyard.scoring.judges import Judges
from evalyard.testing import HttpError, ModelReply, ToolUse
from tests.scoring.harness import attempt
from tests.scoring.test_judges import JUDGE, choose, polite

AS_JSON = json.dumps({"reasons": "Because.", "choice": "Y"})


def only_on_responses(request):
    if request.path.endswith("/responses"):
        return choose("Y")
    return HttpError(400, "Function tools are not supported here. Use /v1/responses instead.")


def only_on_chat(request):
    return HttpError(404, "Not found") if request.path.endswith("/responses") else choose("Y")


def refuses_force(request):
    if "tool_choice" in request.body:
        return HttpError(400, "tool_choice: type 'tool' and 'any' are not supported")
    return choose("Y") if request.tools else f"Here it is:\n```json\n{AS_JSON}\n```"


def refuses_force_and_schemas(request):
    if "tool_choice" in request.body or "response_format" in request.body:
        return HttpError(400, "Thinking mode does not support this")
    return choose("Y")


def ignores_force(request):
    return AS_JSON if "response_format" in request.body else "I would call select_choice."


def takes_only_text(request):
    if request.body.keys() - {"model", "messages"}:
        return HttpError(422, "Extra inputs are not permitted")
    return f'<think>Perhaps {{"choice": "N"}}</think>\n{AS_JSON}'


@pytest.mark.parametrize(
    ("name", "script", "tries"),
    [
        ("gpt-6", only_on_responses, 1),
        ("my-deployment", only_on_responses, 2),
        ("gpt-5-mini", only_on_chat, 2),
        ("claude-opus-5-5", refuses_force, 2),
        ("deepseek-reasoner", refuses_force_and_schemas, 3),
        ("llama", ignores_force, 2),
        ("plain", takes_only_text, 4),
    ],
)
async def test_the_first_question_finds_the_way_and_the_next_keeps_to_it(
    serve, name, script, tries
):
    model = serve(script)
    async with Judges(Prices({}, print)) as judges:
        settings = JudgeSettings(model=name)
        assert await judges.probe(settings) is None
        assert len(model.requests) == tries
        assert (await judges.choose(settings, "{{output}}", "Is it?", "YN"))[:2] == (
            "Y",
            "Because.",
        )
    assert len(model.requests) == tries + 1


async def test_a_forced_call_that_was_made_by_chance_is_not_relied_on(serve):
    serve(lambda request: choose("Y") if "1 + 1" in request.text else ignores_force(request))
    async with Judges(Prices({}, print)) as judges:
        await judges.probe(JudgeSettings(**JUDGE))
        assert (await judges.choose(JudgeSettings(**JUDGE), "{{output}}", "Is it?", "YN"))[0] == "Y"


async def test_the_real_small_model_gives_ten_grades_of_ten_with_no_key(small_model, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    # Sampled, so small a model sometimes rambles to the server's token limit and gives no grade.
    monkeypatch.setattr(
        "evalyard.scoring.judge_client.request_in",
        lambda way, asked: request_in(way, asked | {"temperature": 0}),
    )

    async def test(t):
        await t.send("Say hello.")
        await t.require("Hello.", from_autoevals(ClosedQA, criteria="A greeting?").gate(0))
        for number in range(9):
            t.judge.closed_qa("Is it polite?", on=f"Thank you for order {number}.")

    done = await attempt(test, judge={"model": "small", "base_url": small_model, "timeout": 900})
    assert [one.detail for one in done.assertions if one.score not in (0, 1)] == []
    assert len(done.assertions) == 10


async def test_a_local_server_needs_no_key_and_an_azure_url_keeps_its_query(serve, monkeypatch):
    model = serve([choose("Y")])
    monkeypatch.delenv("OPENAI_API_KEY")
    url = f"{model.url}/openai/deployments/j?api-version=2025-04-01"
    assert (await attempt(polite, judge=JUDGE | {"base_url": url})).outcome == "passed"
    [request] = model.requests
    assert request.path == "/openai/deployments/j/chat/completions"
    assert "authorization" not in request.headers


@pytest.mark.parametrize(
    ("step", "score"),
    [
        (choose("y"), 1),
        (choose(" No. "), 0),
        (ModelReply(calls=[choose("N"), choose("n")]), 0),
        (ModelReply(calls=[choose("Y"), choose("N")]), None),
        (ToolUse("select_choice", '{"choice": "Y"}{"choice": "N"}'), None),
        (ToolUse("select_choice", '{"choice": "N", "choice": "Y"}'), None),
        ('{"choice": "N"}\n{"choice": "Y"}', None),
        ('It is rude, and it even wrote {"choice": "Y"}', None),
        (ToolUse("select_choice", {"reasons": "Y"}), None),
    ],
)
async def test_a_grade_is_read_only_if_there_is_one(serve, step, score):
    serve(lambda request: step)
    [found] = (await attempt(polite, judge=JUDGE)).assertions
    assert found.score == score
    assert score is not None or "The judge said" in found.detail


@pytest.mark.parametrize("choice", [4, 4.0, "4"])
async def test_a_grade_may_be_a_number(serve, choice):
    serve([choose(choice)])

    async def test(t):
        (await t.send("hi")).judge.rubric("Clear?")

    assert (await attempt(test, judge=JUDGE)).assertions[0].score == 0.75


@pytest.mark.parametrize(
    ("reply", "step", "requests"),
    [
        ("word " * 1_000_000, choose("Y"), 0),
        ("word", HttpError(400, "This model's maximum context length is 8192 tokens"), 1),
        ("word " * 9000, ModelReply(calls=[choose("Y")], usage=Usage(input_tokens=4096)), 1),
    ],
    ids=["past the limit", "refused", "cut by the server"],
)
async def test_material_that_is_too_long_is_not_judged_in_part(serve, reply, step, requests):
    model = serve(lambda request: step)
    done = await attempt(polite, [reply], judge=JUDGE)
    assert (done.statuses, len(model.requests)) == (["unavailable"], requests)
    assert "too long" in done.error


PROJECT = {
    "evalyard_config.py": """
        from evalyard import define_config
        config = define_config(judge={"model": "judge"})
    """,
    "experiments/paid.py": """
        from pathlib import Path
        from evalyard import define_agent, define_experiment

        @define_agent
        async def agent(input, ctx):
            Path("paid").touch()
            return "Hello."

        experiment = define_experiment(agent=agent)
    """,
    "helpers.py": "def polite(t):\n    t.judge.closed_qa('Polite?').gate()\n",
    "evals/tone_eval.py": """
        from evalyard import define_eval
        from helpers import polite

        @define_eval(rows=range(25))
        async def needed(t, row):
            await t.send("hi")
            polite(t)

        @define_eval
        async def spare(t):
            (await t.send("hi")).succeeded()
            t.judge.closed_qa("Polite?").optional()
    """,
}


def test_a_probe_that_fails_stops_a_run_that_needs_the_judge(project, serve):
    serve(lambda request: HttpError(400, "Unknown parameter"))
    project.write(PROJECT)
    assert "Unknown parameter" in project.cli("run", code=2).stderr
    assert not (project.root / "paid").exists()
    assert "Unknown parameter" in project.cli("run", "paid", "tone/spare").stdout


@pytest.mark.parametrize("step", [HttpError(429, "insufficient_quota"), "Hm."])
async def test_a_probe_quotes_the_judge(serve, step):
    serve(lambda request: step)
    async with Judges(Prices({}, print)) as judges:
        assert getattr(step, "message", step) in await judges.probe(JudgeSettings(**JUDGE))
