"""The cache, `--dry`, `--failed` and `--watch`."""

import json
import signal

from tests.running.kit import read_until

FILES = {
    "experiments/e.py": """
        import os
        from evalyard import define_experiment, define_sandbox_agent
        from evalyard.sandboxes import local_sandbox

        @define_sandbox_agent(revision="1")
        async def agent(input, ctx):
            print("asked", ctx.eval_id, os.environ.get("WORD"), flush=True)
            return input.text

        experiment = define_experiment(agent=agent, sandbox=local_sandbox(isolated=False))
    """,
    "words.py": "WORD = 'one'",
    "data/rows.jsonl": '{"id": "a", "text": "x"}\n{"id": "b", "text": "y"}\n',
    "evals/fixture/notes.txt": "notes",
    "evals/module_eval.py": """
        from evalyard import define_eval
        from words import WORD

        @define_eval
        async def test(t):
            await t.send(WORD)
            assert t.reply != "broken"
    """,
    "evals/rows_eval.py": """
        from evalyard import define_eval
        from evalyard.datasets import load_rows

        @define_eval(rows=load_rows("data/rows.jsonl"), key="id")
        async def test(t, row):
            await t.send(row["text"])
            assert t.reply
    """,
    "evals/upload_eval.py": """
        from evalyard import define_eval

        @define_eval
        async def test(t):
            await t.sandbox.upload_directory("fixture")
            await t.send("hello")
            assert t.reply
    """,
}
EDITS = [
    ({"words.py": "WORD = 'two'"}, "module"),
    ({"data/rows.jsonl": '{"id": "a", "text": "x"}\n{"id": "b", "text": "z"}\n'}, "rows/b"),
    ({"evals/fixture/notes.txt": "other"}, "upload"),
]
CONFIG = "import evalyard\nconfig = evalyard.define_config(timeout=90)"
ALL = ["module", "rows/a", "rows/b", "upload"]


def would_run(project, *flags):
    (experiment,) = json.loads(project.cli("run", "--dry", "--json", *flags).stdout)["experiments"]
    return [each["eval_id"] for each in experiment["evals"] if each["action"] == "run"]


def asked(lines):
    return sorted(line.split()[1] for line in lines if line.startswith("asked"))


def test_an_edit_reruns_what_depends_on_it_and_nothing_else(project):
    assert "no earlier run" in project.write(FILES).cli("run", "--failed", code=2).stderr
    project.cli("run")
    cached = project.cli("run", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert asked(cached.stdout.splitlines()) == []
    assert " prefect" not in cached.stderr
    assert len(project.rows("attempts", rest="where cached_from is not null")) == 4
    for edit, affected in [*EDITS, ({"evals/fixture/more.txt": ""}, "upload")]:
        assert would_run(project.write(edit)) == [affected]
        project.write(FILES)
    (project.root / "evals/fixture/more.txt").unlink()
    assert would_run(project) == []
    assert would_run(project, "--force") == would_run(project, "--strict") == ALL

    failing = project.write({"words.py": "WORD = 'broken'"}).cli("run", code=1)
    assert asked(failing.stdout.splitlines()) == ["module"]
    assert would_run(project) == would_run(project, "--failed", "--force") == ["module"]


def test_no_reuse_of_a_pass_that_took_more_attempts_or_has_no_revision(project):
    late = FILES["experiments/e.py"].replace("input.text", "input.text * ctx.attempt")
    project.write(FILES | {"experiments/e.py": late})
    project.cli("run", "e", "rows/a", "--early-exit", "--runs", 2, "--max-concurrency", 1)
    assert would_run(project, "e", "rows/a", "--early-exit", "--runs", 2) == []
    assert would_run(project, "e", "rows/a", "--early-exit", "--runs", 1) == ["rows/a"]
    project.write({"experiments/e.py": late.replace('(revision="1")', "")})
    assert would_run(project) == ALL
    assert "states no revision" in project.cli("run", "--dry").stdout


def test_watch_reruns_what_a_save_affects_and_survives_a_broken_file(project):
    with project.write(FILES).start("run", "--watch") as process:
        try:
            assert asked(read_until(process, "Watching")) == ALL
            for edit, affected in EDITS:
                project.write(edit)
                assert asked(read_until(process, "Watching")) == [affected]
            for word in ("first", "second"):
                project.write({".env": f"WORD={word}"})
                assert asked(lines := read_until(process, "Watching")) == ALL
                assert f"asked module {word}\n" in lines
            project.write({"evalyard_config.py": CONFIG})
            assert asked(read_until(process, "Watching")) == ALL
            project.write({"words.py": "WORD = ("})
            assert "evals/module_eval.py could not be imported" in process.stderr.readline()
            project.write(EDITS[0][0])
            assert asked(read_until(process, "Watching")) == []
            project.write({"words.py": "WORD = 'broken'"})
            assert "FAILED module" in "".join(read_until(process, "Watching"))
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait() == 130
