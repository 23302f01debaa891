"""Judges, on the real autoevals, against the scripted model."""

import threading

import pytest

from evalyard import AgentError, Usage
from evalyard.expect import from_autoevals
from evalyard.gateway.cost import Prices
from evalyard.model.settings import JudgeSettings
from evalyard.model.usage import Price
from evalyard.scoring.judge_client import judge_endpoint
from evalyard.scoring.judges import Judges
from evalyard.testing import HttpError, ToolUse
from tests.scoring.harness import attempt, tool, turn

JUDGE = {"model": "judge"}


def choose(choice):
    return ToolUse("select_choice", {"choice": choice, "reasons": "Because."})


async def polite(t):
    await t.send("hi")
    t.judge.autoevals.closed_qa("Polite?").gate()


@pytest.mark.parametrize("name", ["judge", "gpt-5-mini"])  # Chat completions, and Responses.
@pytest.mark.parametrize(
    ("ask", "choice", "score", "shown"),
    [
        (lambda judge: judge.autoevals.closed_qa("Is <b> & c?"), "Y", 1, "Is <b> & c?"),
        (lambda judge: judge.autoevals.closed_qa("Polite?"), "N", 0, "Polite?"),
        (lambda judge: judge.autoevals.factuality("Paris"), "B", 0.6, "Paris"),
        (lambda judge: judge.autoevals.summarizes("A long text"), "Y", 1, "A long text"),
        (lambda judge: judge.rubric("Clear?"), "4", 0.75, "1, 2, 3, 4, 5"),
        (lambda judge: judge.rubric("Clear?", scale=["bad", "ok", "good"]), "ok", 0.5, "bad, ok"),
        (lambda judge: judge.rubric("Clear?", scale={"A": 1, "B": 0.8}), "B", 0.8, "B, A"),
    ],
)
async def test_a_judge_scores_with_a_rationale_and_its_own_cost(
    serve, name, ask, choice, score, shown
):
    model = serve(
        [choose(choice)], Usage(input_tokens=10**6, output_tokens=0, cache_read_tokens=10**6)
    )

    async def test(t):
        ask((await t.send("The question")).judge)

    pricing = {name: Price(input_per_mtok=2, output_per_mtok=9, cache_read_per_mtok=1)}
    reply = 'It\'s "{{criteria}}" <now>'
    done = await attempt(test, [reply], judge={"model": name}, pricing=pricing)
    [found], [request] = done.assertions, model.requests
    assert (found.score, found.severity, found.threshold) == (score, "soft", None)
    assert (found.rationale, found.evidence, found.usage.input_tokens) == ("Because.", reply, 10**6)
    assert (done.trial.judge_cost_usd, done.cost_usd, done.scored_only) == (3, None, True)
    assert request.model == name and shown in request.text and reply in request.text


async def test_the_material_follows_the_receiver_and_judges_run_side_by_side(serve):
    together = threading.Barrier(6, timeout=60)
    model = serve(lambda request: (together.wait(), choose("Y"))[1])

    async def test(t):
        other = t.new_session()
        t.judge.closed_qa("t")
        first = await t.send("q1")
        await other.send("x1")
        other.judge.closed_qa("session")
        await other.send("x2")
        await t.send("q2")
        first.judge.closed_qa("turn", model="own")
        for on in ("", "README.md", {"city": "Zürich"}, None):
            t.judge.closed_qa("on", on=on)

    done = await attempt(test, [turn(tool("look", output=7), "a1"), "a2"], judge=JUDGE)
    call = "tool call: look()\nresult of look (completed): 7"
    assert [(one.evidence, one.score) for one in done.assertions] == [
        (f"user: q1\n{call}\nassistant: a1\nuser: q2\nassistant: a2", 1),
        (f"user: x1\n{call}\nassistant: a1", 1),
        ("a1", 1),
        *[("", 1), ("README.md", 1), ('{"city": "Zürich"}', 1), ("", 0)],
    ]
    [own] = [request for request in model.requests if request.model == "own"]
    assert "q1" in own.text and "q2" not in own.text


@pytest.mark.parametrize(
    ("step", "reason", "lasting"),
    [
        (HttpError(401), "refused the key", True),
        (HttpError(404), "has no such model", True),
        (HttpError(429, "insufficient_quota"), "has no credit", True),
        (HttpError(500, retry_after=0.001), "answered 500", False),
        ("Yes, it is polite.", "The judge said: 'Yes, it is polite.'", False),
        (choose("Maybe"), '"choice": "Maybe"', False),
        (ToolUse("select_choice", "{not json"), "could not be parsed", False),
    ],
)
async def test_a_judge_that_gives_no_score_is_unavailable(serve, step, reason, lasting):
    model = serve(lambda request: step)
    done = await attempt(polite, judge=JUDGE)
    assert (done.outcome, done.error_kind, done.assertions[0].score) == ("errored", "infra", None)
    assert reason in done.error
    assert bool(done.trial.judge_problem) is lasting
    if lasting:
        assert len({request.path for request in model.requests}) == len(model.requests)


async def test_a_judge_that_is_late_or_not_configured_is_unavailable(serve, monkeypatch):
    released = threading.Event()
    model = serve(lambda request: (released.wait(60), choose("Y"))[1])
    assert "no judge model" in (await attempt(polite)).error
    assert (
        "set OTHER_KEY" in (await attempt(polite, judge=JUDGE | {"api_key_env": "OTHER_KEY"})).error
    )
    assert model.requests == []
    late = await attempt(polite, judge=JUDGE | {"timeout": 0.05})
    released.set()
    assert "timed out after 0.05 s" in late.error


async def test_any_autoevals_scorer_is_a_matcher(serve):
    import autoevals

    class Abstains(autoevals.Levenshtein):
        async def _run_eval_async(self, *args, **kwargs):
            return autoevals.Score(name="abstains", score=None)

    model = serve(lambda request: choose("Yes"))

    async def test(t):
        t.check("abcd", from_autoevals(autoevals.Levenshtein, expected="abcx"))
        t.check("new", from_autoevals(autoevals.Battle(), instructions="Win", expected="old"))
        t.check("x", from_autoevals(Abstains))

    done = await attempt(test, judge=JUDGE)
    assert [one.score for one in done.assertions] == [0.75, 1, None]
    assert [request.model for request in model.requests] == ["judge"]
    assert "null score" in done.error


async def test_with_only_a_key_every_request_is_for_openai(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-that-is-never-sent")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    import openai

    aimed = []

    async def note(client, endpoint, request):
        aimed.append((endpoint.url(request.path), endpoint.key_header()["authorization"][7:]))
        raise AgentError("not sent")

    def no_network(*args, **kwargs):
        pytest.fail(f"something reached for the network: {args}")

    monkeypatch.setattr("evalyard.gateway.client.Client.send", note)
    # Any client that autoevals made for itself would come through these.
    monkeypatch.setattr(openai.AsyncOpenAI, "request", no_network)
    monkeypatch.setattr(openai.OpenAI, "request", no_network)
    monkeypatch.setattr("socket.getaddrinfo", no_network)
    monkeypatch.setattr("socket.socket.connect", no_network)
    for name in ("gpt-4o", "gpt-5-mini"):
        assert "not sent" in (await attempt(polite, judge={"model": name})).error
    assert aimed == [
        (f"https://api.openai.com/v1/{path}", "dummy-key-that-is-never-sent")
        for path in ("chat/completions", "responses")
    ]


def test_the_configured_url_wins_over_the_variable(serve):
    model = serve([])
    assert judge_endpoint(JudgeSettings()).base_url == model.url
    own = JudgeSettings(base_url=f"{model.url}/own/")
    assert judge_endpoint(own).base_url == own.base_url


@pytest.mark.parametrize(("step", "problem"), [(choose("Y"), False), (HttpError(403), True)])
async def test_a_judge_is_probed_once(serve, step, problem):
    model = serve([step])
    async with Judges(Prices({}, print)) as judges:
        answers = [await judges.probe(JudgeSettings(**JUDGE)) for _ in range(2)]
    assert ([bool(answer) for answer in answers], len(model.requests)) == ([problem] * 2, 1)
