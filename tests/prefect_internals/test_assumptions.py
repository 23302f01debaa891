"""What `evalyard._prefect` assumes of Prefect, so that a new Prefect fails here by name."""

import ast
import inspect
import json
import subprocess
import sys
import uuid
from datetime import UTC, datetime

import pytest
from prefect import flow, task
from prefect.blocks.system import Secret
from prefect.context import FlowRunContext
from prefect.events import Event, emit_event
from prefect.events.worker import EventsWorker
from prefect.runner import Runner
from prefect.states import Completed, Failed

from evalyard._prefect.blocks import watching_blocks
from evalyard._prefect.events import drain_events, post_event
from evalyard._prefect.flow_engine import export_flow_run, join_flow_run, run_flow
from evalyard._prefect.runner import PatientRunner
from evalyard._prefect.spool import Spool
from evalyard._prefect.task_engine import NO_RESULT, Engine, new_task_run
from evalyard.flows.calls import open_client
from evalyard.flows.connection import use_server
from tests.support import REPOSITORY

INTERNAL = ("_internal", "server", "flow_engine", "task_engine", "events.worker", "events.related")


class Live:
    """An argument that cannot be sent anywhere."""

    def __reduce__(self):
        raise AssertionError("it was pickled")


@task(retries=1, retry_delay_seconds=500, persist_result=False)
async def shaky(tries):
    tries.count += 1
    return Failed() if tries.count == 1 else Completed(name="Passed", data=NO_RESULT)


@flow(validate_parameters=False, persist_result=False)
async def probe(live):
    async def pause(seconds):
        live.paused = seconds

    task_run = await new_task_run(shaky, "named")
    await Engine(shaky, parameters={"tries": live}, task_run=task_run, pause=pause).run()
    live.task_run, live.exported = task_run, export_flow_run()


async def test_flows_and_tasks_run_on_live_objects_and_their_events_reach_a_file(tmp_path):
    live = Live()
    live.count = 0
    began = datetime.now(UTC)
    with use_server(by_run=True):
        async with open_client(), Spool(tmp_path) as spool:
            state = await run_flow(probe, {"live": live}, shown={"live": "shown"})
            emit_event("probed", {"prefect.resource.id": "probe"})
            await spool.flush()
            with join_flow_run(live.exported):
                joined = FlowRunContext.get().flow_run
    assert state.is_completed()
    assert (joined.id, joined.parameters) == (live.task_run.flow_run_id, {"live": "shown"})
    # The retry is Prefect's, its wait is ours, and no `Pending` state is announced.
    assert 500 - (datetime.now(UTC) - began).total_seconds() <= live.paused <= 500
    assert (live.task_run.run_count, live.task_run.state.name) == (2, "Passed")
    (file,) = tmp_path.glob("*.jsonl")
    events = [json.loads(line)["event"] for line in file.read_text().splitlines()]
    states = ["Running", "AwaitingRetry", "Retrying", "Passed"]
    events = [event for event in events if "heartbeat" not in event]
    assert events == [*(f"prefect.task-run.{name}" for name in states), "probed"]


async def test_draining_the_events_leaves_a_worker_for_later_ones(tmp_path):
    with use_server(by_run=True):
        async with Spool(tmp_path):
            first = EventsWorker.instance()
            await drain_events(1)
            assert EventsWorker.instance() is not first


async def test_the_runner_uses_our_folder_and_polls_through_us():
    polls = []

    async def poll(asking):
        polls.append(await asking)
        return []

    with use_server(by_run=True):
        runner = PatientRunner(1, poll)
        assert Runner()._tmp_dir != runner._tmp_dir
        async with runner:
            await runner._scheduled_run_poller.run_once()
    assert polls == [[]] and not runner._tmp_dir.exists()


def test_deploy_makes_the_schedules_after_the_steps_and_before_it_reads_the_name():
    from prefect.cli.deploy import _core

    source = inspect.getsource(_core._run_single_deploy)
    marks = ["run_steps(build_steps", "_construct_schedules(\n        deploy_config,"]
    places = [source.index(mark) for mark in [*marks, 'name=deploy_config["name"]']]
    assert places == sorted(places)


def test_a_loaded_block_passes_our_hook_and_an_event_can_be_posted():
    seen, name = [], f"probe-{uuid.uuid4()}"
    with use_server(by_run=True):
        Secret(value="text").save(name)
        with watching_blocks(seen.append):
            assert Secret.load(name).get() == "text"
        Secret.load(name)
        Secret.delete(name)
        post_event(Event(event="probed", resource={"prefect.resource.id": name}))
    assert [block.get() for block in seen] == ["text"]


def test_the_server_has_the_sqlite_hooks_and_the_queues_that_we_use():
    """In a process of its own, since the hooks change Prefect's classes."""
    program = """
import asyncio, inspect
from prefect.events import Event
from evalyard._prefect import server

hooks = server.AioSqliteConfiguration
assert [*inspect.signature(hooks.begin_transaction).parameters][2:] == ["with_for_update"]
assert [*inspect.signature(hooks.setup_sqlite).parameters][1:] == ["conn", "record"]

async def main():
    server.Topic.by_name("events").subscribe()
    line = Event(event="probed", resource={"prefect.resource.id": "probe"}).model_dump_json()
    await server.publish_events([line.encode(), line[:20].encode()])
    assert server.waiting_events() == 1

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("package", ["flows", "tasks"])
def test_no_other_package_imports_prefects_internals(package):
    internal = tuple(f"prefect.{name}" for name in INTERNAL)
    for source in (REPOSITORY / "evalyard" / package).rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.module.startswith(internal), source
