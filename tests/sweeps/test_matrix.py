"""A matrix's cells, their ids, and the names that select them."""

import re

import pytest

import evalyard
from evalyard import define_agent, define_experiment
from evalyard.flows.deployments import serving
from evalyard.model.errors import UsageError
from evalyard.project.loading import open_project
from evalyard.project.plan import Request
from evalyard.project.planning import base_experiment, make_plan
from tests.running.kit import echo_evals

SWEEP = """
    from evalyard import define_agent, define_experiment

    @define_agent
    async def agent(input, ctx):
        return input.text

    experiment = define_experiment(agent=agent, {settings})
"""


@define_agent
async def parrot(input, ctx):
    return input.text


@define_agent
async def mute(input, ctx):
    return ""


def cells(matrix, **fields):
    return define_experiment(agent=parrot, matrix=matrix, **fields).cells()


@pytest.fixture
def swept(project):
    return project.write(
        {
            "evals/echo_eval.py": echo_evals(3),
            "experiments/plain.py": SWEEP.format(settings=""),
            "experiments/few.py": SWEEP.format(settings="evals=['echo/0000']"),
            "experiments/team/sweep.py": SWEEP.format(settings="matrix={'model': ['a', 'b']}"),
        }
    )


def test_settings_are_set_and_any_other_axis_is_a_flag():
    matrix = {
        "temperature": [0.7],
        "prompt": {"very short": "Be brief."},
        "reasoning_effort": ["low"],
        "model": ["openai/gpt-4.1"],
        "agent": [parrot, mute],
    }
    found = define_experiment(matrix=matrix, flags={"k": 1, "prompt": "old"}, runs=3).cells()
    assert list(found) == [
        f"{agent},openai-gpt-4.1,low,very-short,temperature=0.7" for agent in ("parrot", "mute")
    ]
    last = list(found.values())[-1]
    assert (last.agent, last.model, last.reasoning_effort) == (mute, "openai/gpt-4.1", "low")
    assert last.flags == {"k": 1, "prompt": "Be brief.", "temperature": 0.7}
    assert (last.runs, last.matrix) == (3, None)


def test_an_id_outlasts_reordering_and_new_values_and_holds_no_credential():
    long, key = "Answer the question.\n" * 9, "k3y-of-the-matrix-test"
    before = cells({"prompt": [long, "a b"], "model": ["x"], "api_key": [key], "n": range(2)})
    after = cells(
        {"n": [1, 0], "api_key": [key], "model": ["y", "x"], "prompt": [{"a": 1}, "a b", long]}
    )
    assert len(before) == 4 and all(after[id].flags == before[id].flags for id in before)
    assert all(re.fullmatch(r"[\w.,=-]{1,50}", id) and key not in id for id in after)


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        ({}, "Give the values of each axis"),
        ({"model": []}, "'model' is empty"),
        ({"prompt": {}}, "'prompt' is empty"),
        ({"model": "gpt"}, "Give a list"),
        ({"a": range(11), "b": range(91)}, "1,001 cells, and the most is 1,000"),
        ({"seed": range(10**12)}, "more than 1,000 cells"),
        ({"model": ["a/b", "a-b"]}, "Two values would be called 'a-b'"),
        ({"agent": [parrot, parrot]}, "a name of its own"),
        ({"model": ["a", 4]}, "the cell model=4: model is 4"),
        ({"agent": [parrot, "mute"]}, "@define_agent"),
    ],
)
def test_a_bad_matrix_is_a_clear_error(matrix, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        cells(matrix)


def test_a_cell_is_named_like_any_experiment(swept):
    both = ["team/sweep/a", "team/sweep/b"]
    with open_project(swept.root) as loaded:

        def ids(selector, **more):
            plan = make_plan(loaded, Request(selector=selector, **more))
            return [each.id for each in plan.experiments]

        assert ids(None) == ["few", "plain", *both]
        assert ids("team") == ids("team/sweep") == ids("team/sweep/") == both
        assert ids(both[1]) == ids("team", against=both[0]) == both[1:]
        assert base_experiment(loaded, "plain/fix") is None
        with pytest.raises(UsageError, match="Did you mean 'team/sweep/"):
            ids("team/sweep/c")
        with pytest.raises(UsageError, match="takes one cell of the matrix"):
            ids("plain", against="team/sweep")


def test_each_cell_is_a_deployment_and_the_schedule_goes_to_the_whole_matrix(swept):
    settings = "matrix={'n': [1, 2]}, schedule='0 2 * * *'"
    swept.write({"experiments/nightly.py": SWEEP.format(settings=settings)})
    with open_project(swept.root) as loaded:
        deployments = serving.deployments_of(make_plan(loaded, Request(selector="nightly")))
    served = {one.name: bool(one.schedules) for one in deployments}
    assert served == {"nightly-n=1": False, "nightly-n=2": False, "nightly": True}


@pytest.mark.parametrize(
    ("selector", "options", "words"),
    [
        ("plain", {"race": True}, "plain is only one"),
        (None, {"race": True}, "only one of few and plain has echo/000"),
        (None, {"race": "team"}, "Name the group first"),
        ("team", {"race": "latency_p95_s"}, "--race latency_mean_s"),
        ("team", {"race": True, "processes": 2}, "does not go with --processes"),
        ("team", {"race": True, "early_exit": True}, "does not go with --early-exit"),
    ],
)
def test_what_cannot_be_raced_is_refused_before_any_attempt(swept, selector, options, words):
    with pytest.raises(UsageError, match=words):
        evalyard.run(selector, project=swept.root, **options)
    assert not list(swept.root.glob(".evalyard/*/*"))
