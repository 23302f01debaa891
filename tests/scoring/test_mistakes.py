"""A mistake never passes, and its message names the place and the mend."""

import re

import pytest

import evalyard
from evalyard import expect
from evalyard.authoring.runner import AdapterFailure
from evalyard.model.errors import AuthoringError, UsageError
from evalyard.testing import HttpError, scripted_agent
from tests.scoring.harness import attempt, say


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("t.message_includes('')", "Is a dataset cell blank"),
        ("includes(re.compile(''))", "empty string"),
        ("excludes(None)", "a string or a compiled pattern"),
        ("t.called_tool(['a', 'b'])", "one name"),
        ("t.called_tool('a', status='complete')", "Did you mean 'completed'"),
        ("t.called_tool('a', count=-1)", "0 or more"),
        ("t.tool_order('abc')", "a list of tool names"),
        ("t.tool_order([])", "a list of tool names"),
        ("t.not_event('action.call')", "Did you mean 'action.called'"),
        ("t.event_order(['mesage'])", "Did you mean 'message'"),
        ("t.max_cost(float('nan'))", "0 or more"),
        ("t.succeeded().at_least(70)", "from 0 to 1"),
        ("equals(1).gate(-1)", "from 0 to 1"),
        ("bool(t.succeeded())", "no truth value"),
        ("bool(equals(1))", "t.check"),
        ("t.check(1, 1)", "Wrap it in equals"),
        ("t.check(1, is_true)", r"Call it: is_true\("),
        ("t.check(1, bool)", "satisfies"),
        ("t.check(equals(1), 1)", "a value first"),
        ("matches('^a')", "For a regex"),
        ("matches({'name': 'Ada'})", "anything would pass"),
        ("matches({'type': 'text'})", "JSON Schema is invalid"),
        ("t.skip(' ')", "a reason"),
        ("t.send(7)", "a string, or a message"),
        ("t.send({'txt': 'hi'})", "Did you mean 'text'"),
        ("t.send_file('missing.png')", "start at the project root"),
        ("t.judge.closed_qa('')", "the criteria"),
        ("t.judge.rubric('Clear?', scale=1)", "from 2 to 101"),
        ("t.sandbox.exec('ls')", "the agent 'scripted' is remote"),
    ],
)
async def test_a_misuse_of_t(call, message):
    async def test(t):
        eval(call, {**vars(expect), "re": re, "t": t})

    with pytest.raises(AuthoringError, match=message):
        await attempt(test)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (None, "it is None, not a Turn"),
        ({"event": []}, "Did you mean 'events'"),
        ({"status": "done"}, "the field 'status' is 'done'"),
        ({"status": "waiting"}, "no input.requested event"),
        ({"events": [say("a"), {"type": "tool_call"}]}, "event 1: the field 'type' is 'tool_call'"),
        ({"events": [{"text": "a"}]}, "event 0: the field 'type' is required"),
        ({"events": [say(None)]}, r"event 0 \(message\): the field 'text' is None"),
        ({"events": [{"type": "action.called", "name": "a"}]}, "'call_id' is required"),
        ({"usage": {"input_tokens": -1}}, "usage.input_tokens"),
    ],
)
async def test_a_malformed_turn(reply, message):
    async def test(t):
        await t.send("hi")

    with pytest.raises(AdapterFailure, match=f"'scripted' returned a malformed turn: .*{message}"):
        await attempt(test, [reply])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("define_eval(tag=['a'])(test)", "Did you mean 'tags'"),
        ("define_eval(tags='smoke')(test)", "tags is 'smoke'"),
        ("define_eval(timeout='60')(test)", "timeout is '60'"),
        ("define_eval(judge={'modle': 'a'})(test)", "Did you mean 'model'"),
        ("define_eval(rows='cases.csv')(test)", "load_rows"),
        ("define_eval(rows=[1])(test)", r"async def test\(t, row\)"),
        ("define_eval(key='id')(test)", "needs rows="),
        ("define_eval(lambda t: None)", "async def"),
        ("define_experiment(agent=test)", "@define_agent"),
        ("define_experiment(model='a')", "'agent' is required"),
        ("define_experiment(agent)", "only keywords"),
        ("define_experiment(agent=agent, run=3)", "Did you mean 'runs'"),
        ("define_experiment(agent=agent, runs=0)", "runs is 0"),
        ("define_experiment(agent=agent, model=['a', 'b'])", "model is"),
        ("define_experiment(agent=agent, min_pass_rate=80)", "min_pass_rate is 80"),
        ("define_experiment(agent=agent, evals='orders')", "evals is 'orders'"),
        ("define_experiment(agent=agent, flags={'a': {1}})", "flags"),
        ("define_config(pricing={'a': {'input_per_mtok': 1}})", "output_per_mtok"),
        ("define_config(sandbox='docker')", r"local_sandbox\(\)"),
        ("define_agent(revison='1')(send)", "Did you mean 'revision'"),
        ("define_agent(test)", r"send\(input, ctx\)"),
        ("define_agent('helpdesk')", "callable"),
    ],
)
def test_a_wrong_definition(call, message):
    async def test(t): ...
    async def send(input, ctx): ...

    names = {name: getattr(evalyard, name) for name in evalyard.__all__}
    with pytest.raises(UsageError, match=message):
        eval(call, {**names, "test": test, "send": send, "agent": scripted_agent([])})


TRAPS = """
    import asyncio

    from evalyard import define_eval
    from evalyard.expect import equals
    from helpers import verify

    async def talk(t):
        await t.send("hi")

    @define_eval(judge={"api_key_env": "UNSET_KEY"})
    async def no_key(t):
        (await t.send("hi")).judge.autoevals.closed_qa("Polite?", model="chatty")

    @define_eval(rows=range(40))
    async def refused_key(t, row):
        (await t.send("hi")).judge.autoevals.closed_qa("Polite?", model="refusing")

    @define_eval
    async def unparsable(t):
        (await t.send("hi")).judge.autoevals.closed_qa("Polite?", model="chatty")

    @define_eval
    async def unknown_cost(t):
        (await t.send("hi")).max_cost(100)

    @define_eval
    async def text_only(t):
        (await t.send("hi")).not_called_tool("refund")

    @define_eval
    async def checks_nothing(t):
        await t.send("hi")

    @define_eval
    async def forgets_send(t):
        reply = t.send("hi")
        t.check(1, equals(1))

    @define_eval
    async def forgets_require(t):
        t.check(1, equals(1))
        t.require(1, equals(2))

    @define_eval
    async def forgets_helper(t):
        talk(t)
        t.check(1, equals(1))

    @define_eval
    async def forgets_task(t):
        asyncio.create_task(talk(t))
        t.check(1, equals(1))

    @define_eval
    async def forgets_then_reads(t):
        t.send("hi").succeeded()

    @define_eval
    async def asserts_handle(t):
        assert t.succeeded()

    @define_eval
    async def asserts_blank(t):
        assert "" in t.reply

    @define_eval
    async def assert_holds(t):
        await t.send("hi")
        assert "Hello" in t.reply

    @define_eval
    async def assert_fails(t):
        await t.send("hi")
        assert t.reply == "Bye.", "not a farewell"

    @define_eval
    async def assert_in_helper(t):
        verify(1)
"""
SAYS = {
    "no_key": ("errored", "the judge has no key: set UNSET_KEY"),
    "refused_key/0000": ("errored", "refused the key"),
    "unparsable": ("errored", "the judge's reply could not be parsed"),
    "unknown_cost": ("errored", "turn 1 has an unknown cost"),
    "text_only": ("errored", "events_complete=True"),
    "checks_nothing": ("errored", "The eval checked nothing"),
    "forgets_send": ("errored", "evals/traps_eval.py:36: send was never awaited"),
    "forgets_require": ("errored", "evals/traps_eval.py:42: this call was never awaited"),
    "forgets_helper": ("errored", "Put `await` before it: talk(t)"),
    "forgets_task": ("errored", "never awaited"),
    "forgets_then_reads": ("errored", "send was never awaited"),
    "asserts_handle": ("errored", "no truth value"),
    "asserts_blank": ("errored", "Is a dataset cell blank?"),
    "assert_fails": ("failed", "not a farewell: 'Hello.' == 'Bye.' is false"),
    "assert_in_helper": ("failed", "helpers.py:2  assert n > 1"),
}


def test_what_must_not_pass_says_why_through_the_command(project, serve):
    model = serve(lambda request: HttpError(401) if request.model == "refusing" else "Sure.")
    project.write(
        {
            "evalyard_config.py": """
                from evalyard import define_config
                config = define_config(max_concurrency=2)
            """,
            "experiments/text.py": """
                from evalyard import define_experiment
                from evalyard.testing import scripted_agent
                experiment = define_experiment(agent=scripted_agent(["Hello."]))
            """,
            "helpers.py": "def verify(n):\n    assert n > 1\n",
            "evals/traps_eval.py": TRAPS,
        }
    )
    printed = project.cli("run", code=1).stdout
    attempts = {row["eval_id"].removeprefix("traps/"): row for row in project.rows("attempts")}
    assert [name for name, row in attempts.items() if row["outcome"] == "passed"] == [
        "assert_holds"
    ]
    for name, (outcome, why) in SAYS.items():
        assert attempts[name]["outcome"] == outcome, name
        assert why in printed, name
        assert why in (attempts[name]["error"] or why), name
    assert attempts["refused_key/0039"]["stop_reason"] == "halted"
    assert sum(request.model == "refusing" for request in model.requests) <= 2
    assert "python -O" in project.cli("run", code=2, env={"PYTHONOPTIMIZE": "1"}).stderr


def test_a_credential_in_the_wrong_field_is_shown_whole_so_that_it_can_be_masked():
    key = "sk-" + "0123456789" * 17
    with pytest.raises(UsageError, match=key):
        evalyard.define_config(judge=key)
