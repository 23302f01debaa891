"""Shared limits and budgets."""

import asyncio
import time
import uuid

import httpx
import pytest

import evalyard
from evalyard.flows.calls import open_client
from evalyard.flows.connection import use_server
from evalyard.flows.limits import Slots
from tests.running.kit import THOROUGH, echo_evals, http_project, last_run, outcomes
from tests.support import Project, wait_for

PAID = """
    import asyncio
    from evalyard import Turn, Usage, define_agent, define_experiment
    from evalyard.adapters import Message

    @define_agent
    async def agent(input, ctx):
        await asyncio.sleep(0.1)
        return Turn(events=[Message(role="assistant", text=input.text)], usage={usage})

    experiment = define_experiment(agent=agent, max_concurrency=50, budget=1.0)
"""


@pytest.mark.slow
def test_a_short_run_gets_its_share_of_a_limit_that_a_long_one_holds(tmp_path, service, prefect):
    name = f"API@{uuid.uuid4().hex}"
    service.behave = lambda text, headers: time.sleep(0.5)
    projects = [Project(tmp_path / side) for side in "ab"]
    for project, evals in zip(projects, (250, 10), strict=True):
        http_project(project, service.url, evals, f"limits={{{name!r}: 5}}")
    first = projects[0].start("run")
    wait_for(lambda: service.most_busy == 5)
    for process in [projects[1].start("run"), first]:
        output = process.communicate()
        assert process.returncode == 0 and "did not take" not in output[0], output
    assert service.most_busy == 5
    span = "min(epoch(started_at)) as first, max(epoch(started_at)) as last"
    a, b = (project.rows("attempts", span)[0] for project in projects)
    assert a["first"] < b["first"] < b["last"] < a["last"]
    limit = f"/v2/concurrency_limits/{name}"
    assert prefect.api.get(limit).json()["active_slots"] == 0

    prefect.api.patch(limit, json={"limit": 2}).raise_for_status()
    for number, expected, said in [
        (5, 2, "is 2 in Prefect, where this experiment has 5"),
        (3, 3, "was 2 and is now 3"),
    ]:
        service.most_busy, service.behave = 0, lambda text, headers: time.sleep(2)
        done = http_project(projects[0], service.url, 6, f"limits={{{name!r}: {number}}}").cli(
            "run"
        )
        assert service.most_busy == expected
        assert f"The limit {name} {said}" in done.stdout


async def test_a_process_that_waits_asks_little_and_a_holder_hears_of_a_lower_limit(
    project, service, prefect, monkeypatch
):
    name, seconds = f"api-{uuid.uuid4().hex}", 60 if THOROUGH else 10
    prefect.post("/v2/concurrency_limits/", name=name, limit=2)
    taking = {"names": [name], "slots": 2, "lease_duration": 600}
    lease = prefect.post("/v2/concurrency_limits/increment-with-lease", **taking)["lease_id"]
    asked, send = [], httpx.AsyncClient.send

    async def counting(client, request, **options):
        asked.append(request.url.path)
        return await send(client, request, **options)

    monkeypatch.setattr(httpx.AsyncClient, "send", counting)
    monkeypatch.setenv("SERVICE", service.url)
    http_project(project, service.url, 6, f"limits={{{name!r}: 2}}")
    running = asyncio.create_task(evalyard.arun(project=project.root))
    while sum("increment" in path for path in asked) < 4 and not running.done():
        await asyncio.sleep(0.1)
    asked.clear()
    began = time.monotonic()
    await asyncio.sleep(seconds)
    calls, waited = [path for path in asked if "health" not in path], time.monotonic() - began
    assert not service.calls
    prefect.api.post("/v2/concurrency_limits/decrement-with-lease", json={"lease_id": lease})
    assert (await running).exit_code == 0
    assert 0 < len(calls) <= waited, calls

    said = []
    with use_server(by_run=True):
        async with open_client(), Slots([name], lambda: None, said.append) as slots:
            slots.want(2)
            while not slots.take():
                await asyncio.sleep(0.05)
            prefect.api.patch(f"/v2/concurrency_limits/{name}", json={"limit": 1})
            async with asyncio.timeout(90):
                while not said:
                    await asyncio.sleep(0.1)
    assert said == [f"The limit {name} has been lowered from 2 to 1."]


async def test_a_process_that_holds_every_slot_hands_half_to_one_that_comes_later(prefect):
    class Elsewhere(Slots):
        _open = set()  # noqa: RUF012

    async def take(slots, count):
        for _ in range(count):
            slots.want(100)
            while not slots.take():
                await asyncio.sleep(0.05)

    async def work(slots):
        while True:
            slots.put_back()
            await take(slots, 1)
            await asyncio.sleep(0.05)

    name = f"api-{uuid.uuid4().hex}"
    prefect.post("/v2/concurrency_limits/", name=name, limit=4)
    with use_server(by_run=True):
        async with asyncio.timeout(90), open_client(), Slots([name], lambda: None, print) as holder:
            await take(holder, 4)
            attempts = [asyncio.create_task(work(holder)) for _ in range(4)]
            async with Elsewhere([name], lambda: None, print) as waiter:
                await take(waiter, 2)
                assert prefect.api.get(f"/v2/concurrency_limits/{name}").json()["active_slots"] == 4
            for attempt in attempts:
                attempt.cancel()


@pytest.mark.parametrize("processes", [1, 2])
def test_a_budget_is_overshot_by_one_attempt_at_most(project, processes):
    experiment = PAID.format(usage="Usage(cost_usd=0.1)")
    project.write({"experiments/e.py": experiment, "evals/echo_eval.py": echo_evals(60)})
    project.cli("run", "--processes", processes, code=1)
    assert 0.999 <= project.rows("attempts", "sum(cost_usd) as spent")[0]["spent"] <= 1.201
    assert last_run(project)["status"] == "budget"
    assert set(outcomes(project).values()) == {"passed", "budget"}
    if processes == 1:
        left = list(outcomes(project).values()).count("budget")
        assert f"{left} attempts to make" in project.cli("run", "--failed", "--dry").stdout
        project.cli("run", "--resume", "--budget", 100)
        assert list(outcomes(project).values()) == ["passed"] * 60


@pytest.mark.slow
def test_a_budget_counts_each_try_as_it_ends_and_the_rows_that_resume_replaces(project):
    experiment = PAID.format(usage="Usage(cost_usd=0.1)").replace("budget=1.0", "budget=0.5")
    evals = """
        from evalyard import AgentError, define_eval

        @define_eval(rows=range(8))
        async def test(t, number):
            await t.send("paid for")
            if number:
                raise AgentError("overloaded", retryable=True)
            assert t.reply
    """
    project.write({"experiments/e.py": experiment, "evals/paid_eval.py": evals})
    for flags, cap in [((), 0.5), (("--resume", "--budget", 0.7, "--processes", 2), 0.7)]:
        project.cli("run", *flags, code=1)
        (row,) = project.rows("attempts", "sum(spent_usd) as spent")
        assert cap - 0.001 < row["spent"] < cap + 0.101
    assert "--resume" in str(project.rows("attempts", "tries"))


def test_a_budget_with_unknown_cost_halts(project):
    experiment = PAID.format(usage="None")
    project.write({"experiments/e.py": experiment, "evals/echo_eval.py": echo_evals(60)})
    assert "pricing=" in project.cli("run", code=1).stdout
    assert list(outcomes(project).values()).count("passed") == 1
