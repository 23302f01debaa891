"""Bad input stops the command with one message that names the place and the mend."""

import socket

import pytest

EVAL = """
    from evalyard import define_eval

    @define_eval({})
    async def test({}):
        pass
"""
EXPERIMENT = """
    from evalyard import define_agent, define_experiment, define_sandbox_agent

    agent = define_agent(lambda input, ctx: "")
    experiment = define_experiment({})
"""
SOUND = {
    "evals/orders/late_eval.py": EVAL.format("tags=['smoke']", "t"),
    "experiments/baseline.py": EXPERIMENT.format("agent=agent"),
}


def an_eval(fields, parameters="t, row"):
    return {"evals/a_eval.py": EVAL.format(fields, parameters)}


def an_experiment(fields):
    return {"experiments/baseline.py": EXPERIMENT.format(fields)}


MISTAKES = {
    "misspelt field": (an_eval("timeot=3", "t"), [], ["evals/a_eval.py:3", "timeout"]),
    "import": ({"evals/a_eval.py": "\n\nimport absent"}, [], ["a_eval.py:1", "absent"]),
    "no eval": ({"evals/a_eval.py": "x = 1"}, [], ["evals/a_eval.py", "@define_eval"]),
    "no rows": (an_eval("rows=[]"), [], ["evals/a_eval.py", "no rows"]),
    "same id": (an_eval("rows=[1, 1], key=str"), [], ["'a/1' occurs twice"]),
    "key": (an_eval("rows=[{'name': 1}], key='nmae'"), [], ["row 1", "name"]),
    "no row": (an_eval("rows=[1]", "t"), [], ["async def test(t, row)"]),
    "type": (an_experiment("agent=agent, runs='3'"), [], ["experiments/baseline.py:4", "runs"]),
    "not a list": (an_experiment("agent=agent, evals='orders'"), [], ["['orders']"]),
    "bare agent": (an_experiment("agent=print"), [], ["@define_agent"]),
    "no sandbox": (an_experiment("agent=define_sandbox_agent(print)"), [], ["local_sandbox()"]),
    "limit's name": (an_experiment("agent=agent, limits={'openai/gpt': 5}"), [], ["'openai/gpt'"]),
    "endless rows": (an_eval("rows=iter(int, 1)"), [], ["a_eval.py:3", "2,000,000 rows"]),
    "too many": ({}, ["--runs", "1000000000"], ["1,000,000,000 attempts", "2,000,000"]),
    "filter": ({}, ["baseline", "orders/lat3"], ["'orders/lat3'", "orders/late"]),
    "selector": ({}, ["baselin"], ["'baselin'", "baseline"]),
    "tag": ({}, ["--tag", "smok"], ["smoke"]),
    "flag": ({}, ["--runs", "0"], ["runs"]),
    "hides Python's": ({"socketserver.py": ""}, [], ["socketserver.py", "another name"]),
    "hides a library": ({"yaml/__init__.py": ""}, [], ["yaml/__init__.py", "another name"]),
    "nothing to resume": ({}, ["--resume"], ["no run"]),
}


@pytest.mark.parametrize(("files", "arguments", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named(project, files, arguments, words):
    done = project.write(SOUND | files).cli("run", *arguments, code=2)
    assert [word for word in words if word not in done.stderr] == [], done.stderr
    assert done.stdout == ""
    assert "Traceback" not in done.stderr
    assert not (project.root / ".evalyard" / "results").exists()


@pytest.mark.parametrize(
    ("variable", "value", "word"),
    [
        ("EVALYARD_HOME", "/dev/null/home", "EVALYARD_HOME"),
        ("EVALYARD_SERVER_IDLE", "30m", "whole seconds"),
    ],
)
def test_a_wrong_variable_is_named(project, variable, value, word):
    env = {"EVALYARD_HOME": str(project.root / "home"), variable: value}
    done = project.write(SOUND).cli("run", code=2, env=env)
    assert word in done.stderr and "Traceback" not in done.stderr


def test_an_id_that_the_terminal_cannot_show_is_spelt_out(project):
    project.write(SOUND | {"evals/café_eval.py": EVAL.format("", "t")})
    assert "caf\\xe9" in project.cli("list", env={"PYTHONIOENCODING": "ascii"}).stdout


def test_outside_a_project_it_says_how_to_make_one(project):
    assert "evalyard init" in project.cli("list", code=2).stderr


def test_a_prefect_server_that_is_not_there_is_named(project):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/api"
        done = project.write(SOUND).cli("run", code=2, env={"PREFECT_API_URL": url})
    assert url in done.stderr and "unset PREFECT_API_URL" in done.stderr
