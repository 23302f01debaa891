"""One real run on a real terminal, with an agent that echoes its key in every way it can."""

import os
import pty
import re
import uuid
from contextlib import suppress
from pathlib import Path

from lxml import etree

from evalyard.results.store.schema import TABLES
from tests.running.kit import Prefect

FILES = {
    "evalyard_config.py": """
        from evalyard import define_config
        from evalyard.reporters import Json, Markdown

        class Broken:
            def on_eval_complete(self, result):
                import os
                raise RuntimeError(os.environ["SHOP_API_KEY"])

        config = define_config(reporters=[Broken(), Json("out/run.json"), Markdown("out/run.md")])
    """,
    "experiments/baseline.py": """
        import os
        from evalyard import AgentError, Turn, define_agent, define_experiment

        tried = set()

        @define_agent
        async def echo(input, ctx):
            key = os.environ["SHOP_API_KEY"]
            ctx.log(f"using {key}")
            if input.text == "refused" or (input.text == "retried" and not tried):
                tried.update({"retried"} & {input.text})
                raise AgentError(f"bad key {key}", retryable=input.text == "retried")
            return Turn(data={key: key}, events=[
                {"type": "action.called", "call_id": "1", "name": "login", "input": {"key": key}},
                {"type": "action.result", "call_id": "1", "status": "completed", "output": key},
                {"type": "message", "role": "assistant", "text": f"\\x1b]0;title\\x07\\x00 {key}"},
            ])

        experiment = define_experiment(agent=echo)
    """,
    "evals/key_eval.py": """
        import asyncio, os
        from evalyard import define_eval
        from evalyard.expect import includes

        NAMES = ["refused", "retried", "failed", "raised", "skipped", "last"]

        @define_eval(rows=[{"id": name} for name in NAMES], key="id")
        async def test(t, row):
            await t.send(row["id"])
            if row["id"] == "raised":
                raise ValueError(t.reply)
            if row["id"] == "skipped":
                t.skip(t.reply)
            while row["id"] == "last" and not os.path.exists("seen"):
                await asyncio.sleep(0.05)
            t.check(t.reply, includes("absent" if row["id"] == "failed" else "sk-"))
    """,
}


def run_on_a_terminal(project, *args, env):
    """The last eval waits until the live line has shown the others as done."""
    ours, theirs = pty.openpty()
    screen = b""
    with project.start(*args, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            with suppress(OSError):  # How Linux says that the other end has closed.
                while chunk := os.read(ours, 65536):
                    screen += chunk
                    if b"5/6 attempts" in screen:
                        (project.root / "seen").touch()
            process.wait(60)
        finally:
            process.kill()
            os.close(ours)
    return process.returncode, screen.decode()


def test_progress_is_live_and_an_echoed_key_is_nowhere(project):
    key = f"sk-{uuid.uuid4().hex}"
    env = {"SHOP_API_KEY": key, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "100"}
    arguments = ("run", "--junit", "out/run.xml", "--timeout", 200)
    code, screen = run_on_a_terminal(project.write(FILES), *arguments, env=env)

    assert code == 1, screen
    assert "\x1b[31mFAILED\x1b[0m key/failed (attempt 0)" in screen
    assert "\r\x1b[2K" in screen and "\x1b]0;" not in screen
    assert screen.rfind("\x1b[?25h") > screen.rfind("\x1b[?25l"), "the cursor stays hidden"
    text = re.sub(r"\x1b\[[\d;?]*\w", "", screen)
    assert "5/6 attempts: 1 passed, 1 failed, 2 errored, 1 skipped" in text
    assert "baseline: 2 passed, 1 failed, 2 errored, 1 skipped" in text
    assert text.count("the reporter Broken raised") == 1
    assert "Retrying key/retried" in text and "bad key [masked]" in text
    assert etree.parse(project.root / "out/run.xml").getroot().get("tests") == "6"

    files = [path for path in project.root.rglob("*") if path.is_file()]
    assert {"run.json", "run.md"} <= {path.name for path in files}
    assert [path for path in files if key.encode() in path.read_bytes()] == []
    tables = str([project.rows(table) for table in TABLES])

    (run,) = project.rows("runs")
    prefect, mine = Prefect(), {"any_": [run["flow_run_id"]]}
    related = {"id": [f"prefect.flow-run.{run['flow_run_id']}"]}
    told = [
        prefect.task_runs(run["flow_run_id"], 6),
        prefect.flow_run(run["flow_run_id"]),
        prefect.post("/artifacts/filter", flow_runs={"id": mine}),
        prefect.post("/logs/filter", logs={"flow_run_id": mine}),
        prefect.post("/events/filter", filter={"any_resource": related}),
    ]
    for place in (screen, tables, str(told)):
        assert "[masked]" in place and key[:15] not in place
    database = list(Path(os.environ["EVALYARD_HOME"], "server").rglob("*.db*"))
    assert database and not any(key.encode() in path.read_bytes() for path in database)
