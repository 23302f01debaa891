"""However code and data are loaded, a change to them ends a pass's reuse."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.running.kit import outcomes

EXPERIMENT = """
    import functools, os, pathlib
    from evalyard import define_agent, define_experiment

    @functools.cache
    def prompt():
        return pathlib.Path("prompt.txt").read_text()

    @define_agent(revision="1")
    async def agent(input, ctx):
        return prompt() + input.text

    experiment = define_experiment(agent=agent, max_concurrency=1)
"""


def an_eval(at_import="", in_test=""):
    return f"""
        import importlib, importlib.util, os, sqlite3, sys
        from evalyard import define_eval
        {at_import}

        @define_eval(rows=range(2))
        async def test(t, row):
            {in_test}
            await t.send("hello")
            assert t.reply
    """


BY_PATH = (
    "spec = importlib.util.spec_from_file_location('m', 'by_path.py'); "
    "spec.loader.exec_module(importlib.util.module_from_spec(spec))"
)
# Each eval, and the file that bears on it alone.
WAYS = {
    "by_name": (an_eval("importlib.import_module('pack.' + 'a')"), "pack/deep.py"),
    "by_name_again": (an_eval("importlib.import_module('pack.' + 'a')"), "pack/deep.py"),
    "by_name_late": (an_eval(in_test="importlib.import_module('pack.b')"), "b.txt"),
    "by_path": (an_eval(BY_PATH), "by_path.py"),
    "late": (an_eval(in_test="import late"), "late.txt"),
    "shared": (an_eval("import memo; memo.load()"), "memo.txt"),
    "shared_again": (an_eval("import memo; memo.load()"), "memo.txt"),
    "src": (an_eval("sys.path.append('evals/../src'); import app"), "src/app/inner.py"),
    "unlisted": (an_eval("sys.path.append('lib'); import tool; sys.path.pop()"), "lib/tool.py"),
    "unlisted_too": (an_eval("import tool"), "lib/tool.py"),
    "database": (an_eval(in_test="sqlite3.connect('facts.db').close()"), None),
    "variable": (an_eval(in_test="os.environ.get('TONE')"), None),
}
FILES = {
    **{f"evals/{name}_eval.py": source for name, (source, _) in WAYS.items()},
    **{file: "" for _, file in WAYS.values() if file},
    "evals/untouched_eval.py": an_eval(in_test="open('calls.log', 'a').write('x')"),
    "evals/edited_eval.py": an_eval(in_test="open(f'{row}.md'); os.system(f'echo >{row}.md')"),
    **dict.fromkeys(["0.md", "1.md"], "Edited while the attempt that read it runs."),
    "experiments/e.py": EXPERIMENT,
    "evalyard_config.py": "import site_setup, evalyard\nconfig = evalyard.define_config()",
    "site_setup.py": "",
    "prompt.txt": "Be brief.",
    ".env": "STYLE=terse\nSERVICE_KEY=the-first-of-two",
    "pack/a.py": "from . import deep",
    "pack/b.py": "open('b' + '.txt').read()",
    "late.py": "open('late' + '.txt').read()",
    "memo.py": "import functools\nload = functools.cache(lambda: open('memo' + '.txt').read())",
    "src/app/__init__.py": "from app import inner",
    "facts.db": "",
}


def would_run(project, *arguments):
    (experiment,) = json.loads(project.cli("run", "--dry", "--json", *arguments).stdout)[
        "experiments"
    ]
    return {each["eval_id"] for each in experiment["evals"] if each["action"] == "run"}


def rows_of(names):
    return {f"{name}/000{row}" for name in names for row in range(2)}


def test_no_way_of_loading_leaves_a_stale_pass(project):
    project.write(FILES).cli("list")  # Leaves bytecode, so that the run reads no source.
    project.cli("run")
    assert would_run(project.write({".env": FILES[".env"] + "-and-another"})) == rows_of(["edited"])

    project.write({file: "# changed" for _, file in WAYS.values() if file})
    with closing(sqlite3.connect(project.root / "facts.db")) as database:
        database.execute("create table facts (text)")
    project.env["TONE"] = "curt"
    assert would_run(project) == rows_of([*WAYS, "edited"])

    for name, text in {"prompt.txt": "Ramble.", ".env": "STYLE=x", "site_setup.py": "#"}.items():
        assert would_run(project.write({name: text}), "e", "untouched") == rows_of(["untouched"])
        project.write({name: FILES[name]})


@pytest.mark.slow
def test_resume_counts_neither_reused_costs_nor_the_runs_own_writes(project):
    experiment = """
        import pathlib
        from evalyard import Turn, Usage, define_agent, define_experiment

        @define_agent(revision="1")
        async def agent(input, ctx):
            if ctx.eval_id.startswith("b"):
                memory = pathlib.Path("memory.txt")
                memory.write_text(memory.read_text() + input.text)
            said = [{"type": "message", "role": "assistant", "text": "ok"}]
            return Turn(events=said, usage=Usage(cost_usd=1.0))

        experiment = define_experiment(agent=agent, max_concurrency=1)
    """
    evals = {f"evals/{name}_eval.py": an_eval() for name in ("a", "b1", "b2")}
    project.write(evals | {"experiments/e.py": experiment, "memory.txt": ""})
    project.cli("run", "e", "a")
    project.cli("run", "--budget", 2, code=1)
    project.cli("run", "--resume", "--budget", 4)
    assert set(outcomes(project).values()) == {"passed"}
